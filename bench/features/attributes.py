"""Each image's attribute probabilities, from word predictors that the store keeps.

A predictor is the multiple-instance model of Fang et al. (2015), linear in frozen features. A word
is in an image when at least one of its cells or regions shows it: a noisy OR.

A predictor remembers the words of the images that it learned from, and a captioner would come to
trust it too much. So the training images fall into folds, and each gets the predictor that left
its fold out. All other images get the mean of the predictors.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import save
from torch import Tensor
from torch.nn.functional import linear, logsigmoid

from bench.config.settings import AttributeSettings
from bench.data.graphs import FUNCTION_WORDS
from bench.data.manifest import Dataset
from bench.errors import BenchError, UserError
from bench.features.extraction import half
from bench.features.inputs import InputReader, collate, on_device
from bench.features.source import (
    ImageCost,
    NewPhotos,
    Request,
    Sample,
    Source,
    Supplier,
    TrainingSet,
)
from bench.features.store import Features
from bench.launch.device import default_device
from bench.layers import Tokens
from bench.progress import progress_bar, say
from bench.store.files import Document, Format, read_tensors, write_bytes
from bench.store.keys import derived_seed, digest
from bench.store.revisions import revision

_FORMAT = Format("word_predictor")
_IMAGES_FOR_SCALE = 256


class WordPredictor(NamedTuple):
    centre: Tensor
    scale: Tensor
    weight: Tensor
    bias: Tensor

    def log_absent(self, instances: Tokens) -> Tensor:
        """Return the log-probability [B, words] that no instance shows the word."""
        logits = linear((instances.values - self.centre) / self.scale, self.weight, self.bias)
        return (logsigmoid(-logits) * instances.mask[..., None]).sum(1)

    def save(self, path: Path) -> None:
        tensors = {name: tensor.detach().cpu() for name, tensor in self._asdict().items()}
        write_bytes(path, save(tensors, _FORMAT.tensor_metadata()))

    @classmethod
    def load(cls, path: Path) -> Self:
        tensors = read_tensors(path, _FORMAT, "pt")
        return cls(*(tensors[name].to(default_device()) for name in cls._fields))


def attribute_words(references: Sequence[Sequence[str]], count: int) -> list[str]:
    """Return the commonest words that are not function words."""
    counts = Counter(word for texts in references for text in texts for word in text.split())
    words = sorted(counts.keys() - FUNCTION_WORDS, key=lambda word: (-counts[word], word))
    if not words:
        raise UserError("The training captions have only function words, so no attributes.")
    return words[:count]


def train_predictor(
    settings: AttributeSettings,
    reader: InputReader,
    rows: Sequence[int],
    references: Sequence[Sequence[str]],
    words: Sequence[str],
) -> tuple[WordPredictor, list[float]]:
    """Return a predictor and each epoch's loss. It has one fixed seed, since all runs share it."""
    device, rng = default_device(), np.random.default_rng(0)
    numbers = {word: number for number, word in enumerate(words)}
    present = torch.zeros(len(rows), len(words), dtype=torch.bool)
    for image, texts in enumerate(references):
        present[image, [numbers[word] for word in " ".join(texts).split() if word in numbers]] = (
            True
        )
    present = present.to(device)

    ((sample,),) = (i.values() for i in reader.batches([rows[:_IMAGES_FOR_SCALE]], device))
    predictor = _prior(sample, present)
    optimizer = torch.optim.Adam([predictor.weight, predictor.bias], settings.lr, fused=True)
    size, losses = settings.batch_images, []
    steps = settings.epochs * len(range(0, len(rows), size))
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)
    with progress_bar("Attribute predictor", steps, "step") as bar:
        for _ in range(settings.epochs):
            batches = np.split(rng.permutation(len(rows)), range(size, len(rows), size))
            loader = reader.batches([[rows[i] for i in batch] for batch in batches], device)
            total = torch.zeros((), device=device)
            for batch, inputs in zip(batches, loader, strict=True):
                absent = predictor.log_absent(*inputs.values())
                shown = (-absent.clamp(max=-1e-7).expm1()).log()
                loss = -torch.where(present[batch.tolist()], shown, absent).mean()
                optimizer.zero_grad()
                torch.autograd.backward(loss)
                optimizer.step()
                schedule.step()
                total += loss.detach() * len(batch)
                bar.update()
            losses.append(total.item() / len(rows))
            if not np.isfinite(losses[-1]):
                raise BenchError("The attribute predictor diverged. Lower attributes.lr.")
    return predictor, losses


def _prior(sample: Tokens, present: Tensor) -> WordPredictor:
    """Return a start that gives every image each word's frequency."""
    instances = sample.values[sample.mask]
    if not len(instances):
        raise UserError("The training images have no regions to predict attributes from.")
    centre = instances.mean(0)
    scale = (instances - centre).square().mean().sqrt().clamp(min=1e-6)
    frequency = (present.sum(0) / len(present)).clamp(max=0.99)
    each = 1 - (1 - frequency) ** (len(sample.mask) / len(instances))
    weight = centre.new_zeros(len(each), len(centre))
    return WordPredictor(centre, scale, weight.requires_grad_(), each.logit(1e-7).requires_grad_())


class PredictedWords(Document):
    """The record of a trained set of predictors."""

    FORMAT = Format("attributes")

    words: list[str]
    losses: list[list[float]]
    """The training loss of each fold's predictor, by epoch."""


class Attributes(Source):
    """The probability of each attribute word, as one token for each image.

    `instances` supplies the grid cells or regions that the predictors read. `origin` is the
    training set that they learn from, or else the key of those that a finished run was trained
    with, which then serve any other dataset too.
    """

    VERB = "Predicting"
    name = "attributes"
    revision = "attributes"
    label = "attributes"

    def __init__(
        self, settings: AttributeSettings, instances: Source, origin: TrainingSet | str | None
    ) -> None:
        self.settings = settings
        self.instances = instances
        self.origin = origin
        self.store = instances.store

    @cached_property
    def predictor_key(self) -> str:
        """The key under which the store keeps the predictors of all folds."""
        if isinstance(self.origin, str):
            return self.origin
        assert self.origin is not None
        parts = [self.origin.key, self.instances.identity(), self.settings.keyed()]
        parts += self.instances.precision_in_key(self.origin.dataset)
        return digest("word predictor", parts, revision(self.revision))

    def identity(self) -> dict[str, Any]:
        return self.instances.identity() | {"predictor": self.predictor_key}

    def key(self, dataset: Dataset) -> str:
        parts = [dataset.key, self.instances.key(dataset), self.predictor_key]
        return digest("features", parts, revision(self.revision))

    def keys(self, dataset: Dataset) -> list[str]:
        return [*self.instances.keys(dataset), self.predictor_key, self.key(dataset)]

    def revisions(self) -> set[str]:
        return {self.revision, *self.instances.revisions()}

    def fetch_weights(self) -> None:
        self.instances.fetch_weights()

    def check(self, dataset: Dataset | None) -> None:
        self.instances.check(dataset)

    def usual_width(self) -> int:
        return self.settings.words

    def lacking(self, dataset: Dataset, rows: Iterable[int]) -> dict[str, list[int]]:
        rows = list(rows)
        return self.instances.lacking(dataset, rows) | super().lacking(dataset, rows)

    def sample(self, dataset: Dataset, rows: range) -> Sample:
        """Return zeros, and the cost of training the predictors spread over the images."""
        assert isinstance(self.origin, TrainingSet)
        settings = self.settings
        instances = self.instances.sample(dataset, rows)
        references = dataset.references(self.origin.rows)
        words = attribute_words(references, settings.words)

        # Time the training on one batch, which repeats the sampled images until it is full.
        count = settings.batch_images
        reader = InputReader({"": lambda row: instances.arrays[row % len(instances.arrays)]})
        batch_references = [references[row % len(references)] for row in range(count)]
        start = time.perf_counter()
        train_predictor(settings, reader, range(count), batch_references, words)
        seconds_per_image = (time.perf_counter() - start) / count

        # Every predictor but one learns from a given image.
        zeros = np.zeros((1, len(words)), np.float16)
        cost = ImageCost(seconds=seconds_per_image * (settings.folds - 1), size=zeros.nbytes)
        return Sample([zeros], instances.costs | {self.key(dataset): cost})

    def compute(self, dataset: Dataset, shards: Sequence[range]) -> Iterator[list[Features]]:
        read_instances = self.instances.reader(dataset, chain.from_iterable(shards))
        for rows in shards:
            instances = [read_instances(row) for row in rows]
            images = [dataset.manifest.images[row] for row in rows]
            folds = [self._fold(image.id) if image.split == "train" else None for image in images]
            yield [{self.name: array} for array in self._predict(instances, folds)]

    def of_photos(self, photos: NewPhotos) -> list[NDArray[Any]]:
        images = self.instances.of_photos(photos)
        return self._predict(images, [None] * len(images))

    def _fold(self, image: str) -> int:
        """Return the fold of a training image, which depends on its id alone."""
        return derived_seed("fold", image) % self.settings.folds

    def _predict(self, images: list[NDArray[Any]], folds: list[int | None]) -> list[NDArray[Any]]:
        """Return each image's probabilities [1, words], from its instances [tokens, width].

        An image with a fold gets that fold's predictor, and any other the mean of them all.
        """
        batch = collate([{"instances": image} for image in images])
        tokens = on_device(batch, default_device())["instances"]

        width = tokens.values.shape[2]
        expected = len(self._predictors[0].centre)
        if width != expected:
            raise UserError(f"The attribute predictor takes features {expected} wide, not {width}.")

        # P(present) = 1 - exp(log P(absent)), which `expm1` keeps precise for rare words.
        by_fold = [-predictor.log_absent(tokens).expm1() for predictor in self._predictors]
        probabilities = torch.stack(by_fold, 1)  # [images, folds, words]

        arrays: list[NDArray[Any]] = []
        for image, fold in zip(probabilities, folds, strict=True):
            if fold is None:
                arrays.append(half(image.mean(0, keepdim=True)))
            else:
                arrays.append(half(image[fold, None]))
        return arrays

    def _weights(self, fold: int) -> Path:
        return self.store.folder("features", self.predictor_key) / f"predictor{fold}.safetensors"

    @cached_property
    def _predictors(self) -> list[WordPredictor]:
        """The predictor of each fold. They are trained first if the store lacks them."""
        self.store.once("features", self.predictor_key, "attributes.json", self._train)
        return [WordPredictor.load(self._weights(fold)) for fold in range(self.settings.folds)]

    def _train(self) -> PredictedWords:
        """Train and save one predictor for each fold, on the images of all the other folds."""
        if not isinstance(self.origin, TrainingSet):
            raise UserError(
                f"The run's attribute predictor, {self._weights(0).parent}, is missing. Get it "
                "with `dvc pull`, or make it again with `bench features` and the run's settings."
            )
        dataset = self.origin.dataset
        rows = self.origin.rows
        folds = {row: self._fold(dataset.manifest.images[row].id) for row in rows}
        if len(set(folds.values())) < 2:
            raise UserError(f"{len(rows)} training images are too few to learn attributes from.")

        reader = InputReader({self.instances.name: self.instances.reader(dataset, rows)})
        words = attribute_words(dataset.references(rows), self.settings.words)
        say(f"Training the predictor of {len(words):,} attributes on {len(rows):,} images.")

        losses = []
        for fold in range(self.settings.folds):
            other_rows = [row for row in rows if folds[row] != fold]
            predictor, epoch_losses = train_predictor(
                self.settings, reader, other_rows, dataset.references(other_rows), words
            )
            predictor.save(self._weights(fold))
            losses.append(epoch_losses)
        return PredictedWords(words=words, losses=losses)


class AttributesInput(Supplier):
    name = "attributes"

    @classmethod
    def supply(cls, request: Request) -> dict[str, Source]:
        """Supply attributes from a finished run's predictor, or from one yet to be trained."""
        settings = request.required(request.settings.attributes, "attributes")
        origin: TrainingSet | str | None = request.training
        if request.recorded:
            origin = request.recorded["attributes"]["predictor"]
        instances = request.source_of(settings.instances)
        return {"attributes": Attributes(settings, instances, origin)}
