"""Each image's attribute probabilities, from word predictors that the store keeps.

A predictor remembers the words of the images that it learned from, and a captioner would come to
trust it too much. So the training images fall into folds, and each gets the predictor that left
its fold out. All other images get the mean of the predictors.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bench.config.settings import AttributeSettings
from bench.data.manifest import Dataset
from bench.device import default_device
from bench.errors import UserError
from bench.features.extractor import Features, half
from bench.features.inputs import InputReader, collate, on_device
from bench.features.source import Cost, NewPhotos, Sample, Source, TrainingSet
from bench.features.word_predictor import WordPredictor, attribute_words, train_predictor
from bench.progress import say
from bench.revisions import REVISIONS
from bench.storage.files import Document
from bench.storage.formats import Format
from bench.storage.keys import derived_seed, digest


class PredictedWords(Document):
    FORMAT = Format("attributes")

    words: list[str]
    losses: list[list[float]]
    """Of each fold's predictor, by epoch."""


class Attributes(Source):
    """One token an image. `origin` is what the predictor learns from, or else the key of the one
    that a finished run was trained with, which then serves any other dataset too."""

    VERB, name, revision, label = "Predicting", "attributes", "attributes", "attributes"

    def __init__(
        self, settings: AttributeSettings, instances: Source, origin: TrainingSet | str | None
    ) -> None:
        self.settings, self.instances, self.origin = settings, instances, origin
        self.store = instances.store

    @cached_property
    def predictor_key(self) -> str:
        if isinstance(self.origin, str):
            return self.origin
        assert self.origin is not None
        parts = [self.origin.key, self.instances.identity(), self.settings.keyed()]
        return digest("word predictor", parts, REVISIONS[self.revision])

    def identity(self) -> dict[str, Any]:
        return self.instances.identity() | {"predictor": self.predictor_key}

    def key(self, dataset: Dataset) -> str:
        parts = [dataset.key, self.instances.key(dataset), self.predictor_key]
        return digest("features", parts, REVISIONS[self.revision])

    def keys(self, dataset: Dataset) -> list[str]:
        return [*self.instances.keys(dataset), self.predictor_key, self.key(dataset)]

    def revisions(self) -> set[str]:
        return {self.revision, *self.instances.revisions()}

    def fetch_weights(self) -> None:
        self.instances.fetch_weights()

    def usual_width(self) -> int:
        return self.settings.words

    def lacking(self, dataset: Dataset, rows: Iterable[int]) -> dict[str, list[int]]:
        rows = list(rows)
        return self.instances.lacking(dataset, rows) | super().lacking(dataset, rows)

    def sample(self, dataset: Dataset, rows: range) -> Sample:
        """Zeros, and the cost of the predictors' training as if it were spread over the images."""
        assert isinstance(self.origin, TrainingSet)
        instances, settings = self.instances.sample(dataset, rows), self.settings
        references = dataset.references(self.origin.rows)
        words, count = attribute_words(references, settings.words), settings.batch_images
        reader = InputReader({"": lambda row: instances.arrays[row % len(instances.arrays)]})
        start = time.perf_counter()
        train_predictor(settings, reader, range(count), (references[:count] * count)[:count], words)
        cost = Cost((time.perf_counter() - start) / count * (settings.folds - 1), 2 * len(words))
        zeros = np.zeros((1, len(words)), np.float16)
        return Sample([zeros], instances.costs | {self.key(dataset): cost})

    def compute(self, dataset: Dataset, shards: Sequence[range]) -> Iterator[list[Features]]:
        read = self.instances.reader(dataset, (row for rows in shards for row in rows))
        for rows in shards:
            images = [dataset.manifest.images[row] for row in rows]
            folds = [self._fold(image.id) if image.split == "train" else None for image in images]
            yield [{self.name: found} for found in self._predict(list(map(read, rows)), folds)]

    def of_photos(self, photos: NewPhotos) -> list[NDArray[Any]]:
        images = self.instances.of_photos(photos)
        return self._predict(images, [None] * len(images))

    def _fold(self, image: str) -> int:
        return derived_seed("fold", image) % self.settings.folds

    def _predict(self, images: list[NDArray[Any]], folds: list[int | None]) -> list[NDArray[Any]]:
        (tokens,) = on_device(collate([{"": image} for image in images]), default_device()).values()
        if (width := tokens.values.shape[2]) != (known := len(self._predictors[0].centre)):
            raise UserError(f"The attribute predictor takes features {known} wide, not {width}.")
        each = torch.stack([-p.log_absent(tokens).expm1() for p in self._predictors], 1)
        return [
            half(image.mean(0, keepdim=True) if fold is None else image[fold, None])
            for image, fold in zip(each, folds, strict=True)
        ]

    def _weights(self, fold: int) -> Path:
        return self.store.folder("features", self.predictor_key) / f"predictor{fold}.safetensors"

    @cached_property
    def _predictors(self) -> list[WordPredictor]:
        self.store.once("features", self.predictor_key, "attributes.json", self._train)
        return [WordPredictor.load(self._weights(fold)) for fold in range(self.settings.folds)]

    def _train(self) -> PredictedWords:
        if not isinstance(self.origin, TrainingSet):
            raise UserError(
                f"The run's attribute predictor, {self._weights(0).parent}, is missing. Get it "
                "with `dvc pull`, or make it again with `bench features` and the run's settings."
            )
        dataset, rows = self.origin.dataset, self.origin.rows
        folds = {row: self._fold(dataset.manifest.images[row].id) for row in rows}
        if len(set(folds.values())) < 2:
            raise UserError(f"{len(rows)} training images are too few to learn attributes from.")
        reader = InputReader({self.instances.name: self.instances.reader(dataset, rows)})
        words, losses = attribute_words(dataset.references(rows), self.settings.words), []
        say(f"Training the predictor of {len(words):,} attributes on {len(rows):,} images.")
        for fold in range(self.settings.folds):
            rest = [row for row in rows if folds[row] != fold]
            predictor, own = train_predictor(
                self.settings, reader, rest, dataset.references(rest), words
            )
            predictor.save(self._weights(fold))
            losses.append(own)
        return PredictedWords(words=words, losses=losses)
