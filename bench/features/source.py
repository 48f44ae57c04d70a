"""What supplies one input of a model, and the one loop that fills the feature store."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.data.manifest import Dataset
from bench.errors import UserError
from bench.features.extractor import Extractor, Features
from bench.features.store import SHARD_IMAGES, FeatureStore
from bench.progress import progress_bar, say
from bench.storage.keys import digest
from bench.storage.store import Store

NewPhotos = Callable[[Extractor], list[Features]]
"""What an extractor finds in a few photos that belong to no dataset."""

USUAL_WIDTHS = {"grid": 2048, "regions": 2048, "patches": 768, "boxes": 4}
_SHOW_THE_PICTURE = ("grid", "regions", "patches")


@dataclass(frozen=True)
class TrainingSet:
    """The only captions that an input may learn from."""

    dataset: Dataset
    rows: list[int]

    @property
    def key(self) -> list[Any]:
        return [self.dataset.key, len(self.rows)]


class Cost(NamedTuple):
    """Of one image."""

    seconds: float
    size: float


class Sample(NamedTuple):
    arrays: list[NDArray[Any]]
    costs: dict[str, Cost]
    """By key."""


class Source(ABC):
    """Cheap to make: nothing is loaded until there is something to compute."""

    VERB: ClassVar[str]
    store: Store
    name: str
    """Of its array in a shard."""
    label: str
    revision: str
    """Its name in `REVISIONS`."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """All that decides the input, but for the images: revision, settings and checksums."""

    @abstractmethod
    def compute(self, dataset: Dataset, shards: Sequence[range]) -> Iterator[list[Features]]:
        """The features of each range of manifest rows."""

    def key(self, dataset: Dataset) -> str:
        return digest("features", dataset.images_key, self.identity())

    def keys(self, dataset: Dataset) -> list[str]:
        """Of all that it keeps in the store."""
        return [self.key(dataset)]

    def revisions(self) -> set[str]:
        return {self.revision}

    def fetch_weights(self) -> None:  # noqa: B027 (most sources have none)
        """Download what a machine with no network would lack."""

    def of_photos(self, photos: NewPhotos) -> list[NDArray[Any]]:
        raise UserError(f"This run reads imported {self.label}, which a new photo does not have.")

    def width(self, sample: NDArray[Any]) -> int:
        """For `Context.widths`: 1 where a token is a single number."""
        return sample.shape[-1] if sample.ndim > 1 else 1

    def usual_width(self) -> int:
        """The same at the published settings, without computing anything."""
        return USUAL_WIDTHS.get(self.name, 1)

    def lacking(self, dataset: Dataset, rows: Iterable[int]) -> dict[str, list[int]]:
        """The shards still to be made for these rows, by key, each after what it is made from."""
        key = self.key(dataset)
        shards = FeatureStore(self.store.folder("features", key)).missing_shards(rows)
        return {key: shards} if shards else {}

    def sample(self, dataset: Dataset, rows: range) -> Sample:
        """A few rows, computed and not stored. The first half pays for loading and warming up."""
        half = max(1, len(rows) // 2)
        shards = self.compute(dataset, [rows[:half], rows[-half:]])
        images, start = next(shards), time.perf_counter()
        images += next(shards)
        size = sum(array.nbytes for image in images for array in image.values()) / len(images)
        cost = Cost((time.perf_counter() - start) / half, size)
        return Sample([image[self.name] for image in images], {self.key(dataset): cost})

    def ensure(self, dataset: Dataset, rows: Iterable[int]) -> FeatureStore:
        """Compute whichever shards of these rows are missing."""
        key, rows = self.key(dataset), list(rows)
        features = FeatureStore(self.store.folder("features", key))
        if not features.missing_shards(rows):
            # An earlier version may have stored them unchecked.
            first = _rows_of(min(rows) // SHARD_IMAGES, dataset) if rows else range(0)
            arrays = (features.read(self.name, row) for row in first)
            self._refuse_constant(arrays, dataset, first, f" Then delete {features.folder}.")
            return features
        with self.store.lock("features", key):
            if shards := features.missing_shards(rows):
                spans = [_rows_of(shard, dataset) for shard in shards]
                total = sum(map(len, spans))
                say(f"{self.VERB} features of {total:,} images: {self.label}.")
                with progress_bar(self.label, total, "image") as bar:
                    for shard, images in zip(shards, self.compute(dataset, spans), strict=True):
                        if shard == shards[0]:
                            arrays = (image[self.name] for image in images)
                            self._refuse_constant(arrays, dataset, spans[0])
                        features.write(shard, images)
                        bar.update(len(images))
        return features

    def _refuse_constant(
        self, arrays: Iterator[NDArray[Any]], dataset: Dataset, rows: range, remedy: str = ""
    ) -> None:
        """A model trains on features that show no picture, and its scores look plausible."""
        images = (dataset.manifest.images[row] for row in rows)
        pictures = {image.checksum or image.id for image in images}
        if self.name not in _SHOW_THE_PICTURE or len(pictures) < 2:
            return
        first = next(arrays)
        if first.size and all(np.array_equal(first, other) for other in arrays):
            raise UserError(
                f"The {self.name} features are the same for {len(pictures)} different images "
                f"({self.label}). Check the weights or the feature file, and that transformers is "
                f"5.1 or later.{remedy}"
            )

    def reader(self, dataset: Dataset, rows: Iterable[int]) -> Callable[[int], NDArray[Any]]:
        """From one of these manifest rows to its array."""
        return partial(self.ensure(dataset, rows).read, self.name)


def _rows_of(shard: int, dataset: Dataset) -> range:
    return range(len(dataset.manifest.images))[shard * SHARD_IMAGES : (shard + 1) * SHARD_IMAGES]


def key_with_ids(source: Source, dataset: Dataset) -> str:
    """For what is looked up by an image's id, and not computed from its pixels."""
    ids = [image.id for image in dataset.manifest.images]
    return digest("features", dataset.images_key, ids, source.identity())
