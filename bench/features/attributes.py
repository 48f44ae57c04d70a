"""Each image's attribute probabilities, from word predictors that the store keeps.

A predictor remembers the words of the images that it learned from, and a captioner would come to
trust it too much. So the training images fall into folds, and each gets the predictor that left
its fold out. All other images get the mean of the predictors.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bench.config.settings import AttributeSettings
from bench.data.manifest import Dataset
from bench.errors import UserError
from bench.features.extractor import Features, half
from bench.features.inputs import InputReader, collate, on_device
from bench.features.registry import ENCODERS, Request
from bench.features.source import Cost, NewPhotos, Sample, Source, TrainingSet
from bench.features.word_predictor import WordPredictor, attribute_words, train_predictor
from bench.launch.device import default_device
from bench.progress import say
from bench.store.files import Document, Format
from bench.store.keys import derived_seed, digest
from bench.store.revisions import revision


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
        cost = Cost(seconds=seconds_per_image * (settings.folds - 1), size=zeros.nbytes)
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


@ENCODERS.register_module("attributes")  # type: ignore[untyped-decorator]
def supply_attributes(request: Request) -> dict[str, Source]:
    """Supply attributes from a finished run's predictor, or from one that is yet to be trained."""
    settings = request.required(request.settings.attributes, "attributes")
    origin: TrainingSet | str | None = request.training
    if request.recorded:
        origin = request.recorded["attributes"]["predictor"]
    instances = request.source_of(settings.instances)
    return {"attributes": Attributes(settings, instances, origin)}
