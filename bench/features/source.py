"""What supplies one input of a model, and the one loop that fills the feature store."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from bench.config.settings import Precision, RunSettings
from bench.data.manifest import Dataset
from bench.errors import UserError, unknown
from bench.features.store import SHARD_IMAGES, Features, FeatureStore
from bench.progress import progress_bar, say
from bench.store.keys import digest
from bench.store.revisions import PARTS, edits
from bench.store.store import Store

USUAL_WIDTHS = {"grid": 2048, "regions": 2048, "patches": 768, "boxes": 4}
_VISUAL_INPUTS = ("grid", "regions", "patches")


@dataclass(frozen=True)
class TrainingSet:
    """The only captions that an input may learn from."""

    dataset: Dataset
    rows: list[int]

    @property
    def key(self) -> list[Any]:
        return [self.dataset.key, len(self.rows)]


@dataclass(frozen=True)
class NewPhotos:
    """A few photos that belong to no dataset."""

    files: Sequence[Path]
    found: dict[object, list[Features]] = field(default_factory=dict)
    """What each extractor has found in them. One that gives several inputs sees them only once."""


class ImageCost(NamedTuple):
    """The time that one image's features take to compute, and their size in bytes."""

    seconds: float
    size: float


class Sample(NamedTuple):
    """A few images' arrays, from which the time and disk of a whole dataset are estimated."""

    arrays: list[NDArray[Any]]
    costs: dict[str, ImageCost]
    """The cost of one image, for each key that the source stores."""


class Source(ABC):
    """One input of a model, as a run's settings make it. The feature store keeps its arrays.

    A source is cheap to make: it loads nothing until there is something to compute.
    """

    VERB: ClassVar[str]
    """The first word of the progress message, such as "Extracting"."""
    store: Store
    name: str
    """The name of its array in a shard."""
    label: str
    """What messages and progress bars call it."""
    revision: str
    """The name of its code. If `PARTS` lists the name, runs record its revision."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Return all that decides the input, but for the images: revision, settings, checksums."""

    @abstractmethod
    def compute(self, dataset: Dataset, shards: Sequence[range]) -> Iterator[list[Features]]:
        """Yield the features of each range of manifest rows."""

    @property
    def computer(self) -> object:
        """The object whose code computes the input."""
        return self

    def keyed(self) -> dict[str, Any]:
        """Return its identity. A source that `PARTS` does not list also gets its code's edits."""
        edited = [] if self.revision in PARTS else edits(type(self.computer).__module__)
        return self.identity() | ({"code": edited} if edited else {})

    def key(self, dataset: Dataset) -> str:
        """Return the key under which the store keeps this input for a dataset."""
        return digest("features", dataset.images_key, self.keyed())

    def keys(self, dataset: Dataset) -> list[str]:
        """Return the keys of everything that this source keeps in the store."""
        return [self.key(dataset)]

    def precision(self, dataset: Dataset) -> Precision:
        """Return the precision in which this input was computed, or will be."""
        return "float32"

    def precision_in_key(self, dataset: Dataset) -> list[Precision]:
        """Return its precision if that is part of its key, for the keys of what is made from it."""
        return []

    def revisions(self) -> set[str]:
        """Return the names in `PARTS` of the code that computes this input."""
        if self.revision in PARTS:
            return {self.revision}
        return set()

    def fetch_weights(self) -> None:  # noqa: B027 (most sources have none)
        """Download what a machine with no network would lack."""

    def check(self, dataset: Dataset | None) -> None:  # noqa: B027 (most sources read no files)
        """Raise if the user's files cannot be opened, or lack some of a dataset's images."""

    def of_photos(self, photos: NewPhotos) -> list[NDArray[Any]]:
        """Return this input for each of a few photos that belong to no dataset."""
        raise UserError(f"This run reads imported {self.label}, which a new photo does not have.")

    def width(self, sample: NDArray[Any]) -> int:
        """Return the input's entry in `Context.widths`, given one image's array."""
        if sample.ndim > 1:
            return int(sample.shape[-1])
        return 1  # each token is a single number

    def usual_width(self) -> int:
        """Return the input's width at the published settings, without computing anything."""
        return USUAL_WIDTHS.get(self.name, 1)

    def lacking(self, dataset: Dataset, rows: Iterable[int]) -> dict[str, list[int]]:
        """Return the missing shards of these rows, by key. A key follows those it is made from."""
        key = self.key(dataset)
        features = FeatureStore(self.store.folder("features", key))
        shards = features.missing_shards(rows)
        return {key: shards} if shards else {}

    def sample(self, dataset: Dataset, rows: range) -> Sample:
        """Compute a few rows without storing them, and measure what one image costs."""
        half = max(1, len(rows) // 2)
        halves = self.compute(dataset, [rows[:half], rows[-half:]])

        # The first half pays for loading and warming up, so only the second one is timed.
        images = next(halves)
        start = time.perf_counter()
        images += next(halves)
        seconds = time.perf_counter() - start

        total_bytes = 0
        for image in images:
            total_bytes += sum(array.nbytes for array in image.values())
        cost = ImageCost(seconds=seconds / half, size=total_bytes / len(images))
        arrays = [image[self.name] for image in images]
        return Sample(arrays, {self.key(dataset): cost})

    def ensure(self, dataset: Dataset, rows: Iterable[int]) -> FeatureStore:
        """Compute whichever shards of these rows are missing, and return the stored features."""
        rows = list(rows)
        key = self.key(dataset)
        features = FeatureStore(self.store.folder("features", key))

        if features.missing_shards(rows):
            with self.store.lock("features", key):
                # Another process may have computed them while this one waited for the lock.
                shards = features.missing_shards(rows)
                if shards:
                    self._fill(features, dataset, shards)
        elif rows:
            # An earlier version may have stored them unchecked.
            first_rows = _rows_of(min(rows) // SHARD_IMAGES, dataset)
            arrays = (features.read(self.name, row) for row in first_rows)
            self._refuse_constant(arrays, dataset, first_rows, f" Then delete {features.folder}.")
        return features

    def _fill(self, features: FeatureStore, dataset: Dataset, shards: Sequence[int]) -> None:
        """Compute and write these shards. The caller holds the lock."""
        shard_rows = [_rows_of(shard, dataset) for shard in shards]
        total = sum(len(rows) for rows in shard_rows)
        say(f"{self.VERB} features of {total:,} images: {self.label}.")
        precision = self.precision(dataset)

        with progress_bar(self.label, total, "image") as bar:
            computed = self.compute(dataset, shard_rows)
            for shard, images in zip(shards, computed, strict=True):
                if shard == shards[0]:
                    arrays = (image[self.name] for image in images)
                    self._refuse_constant(arrays, dataset, shard_rows[0])
                features.write(shard, images, precision)
                bar.update(len(images))

    def _refuse_constant(
        self, arrays: Iterator[NDArray[Any]], dataset: Dataset, rows: range, remedy: str = ""
    ) -> None:
        """Refuse visual features that are the same for different pictures.

        A model would train on them without an error, and its scores would look plausible.
        """
        images = [dataset.manifest.images[row] for row in rows]
        pictures = {image.checksum or image.id for image in images}
        if self.name not in _VISUAL_INPUTS or len(pictures) < 2:
            return
        first = next(arrays)
        if first.size and all(np.array_equal(first, other) for other in arrays):
            raise UserError(
                f"The {self.name} features are the same for {len(pictures)} different images "
                f"({self.label}). Check the weights or the feature file, and that transformers is "
                f"5.1 or later.{remedy}"
            )

    def reader(self, dataset: Dataset, rows: Iterable[int]) -> Callable[[int], NDArray[Any]]:
        """Return a function from one of these manifest rows to its array, computed if missing."""
        rows = list(rows)
        features = self.ensure(dataset, rows)
        features.open_shards(rows)
        return partial(features.read, self.name)


def _rows_of(shard: int, dataset: Dataset) -> range:
    """Return the manifest rows that a shard holds. The last shard may be short."""
    start = shard * SHARD_IMAGES
    stop = min(start + SHARD_IMAGES, len(dataset.manifest.images))
    return range(start, stop)


def key_with_ids(source: Source, dataset: Dataset) -> str:
    """Return the key of an input that is looked up by an image's id, not computed from pixels."""
    return digest("features", dataset.images_key, dataset.ids, source.keyed())


_Section = TypeVar("_Section")


@dataclass(frozen=True)
class Request:
    """One input that a model asks for, and what its supplier may know about the run."""

    name: str
    settings: RunSettings
    store: Store
    root: Path
    """The workspace's folder."""
    suppliers: Mapping[str, type["Supplier"]]
    training: TrainingSet | None = None
    """The images that an input may learn from. Only a run that is to be trained has them."""
    recorded: Mapping[str, Mapping[str, Any]] | None = None
    """The identities that a finished run's sources had when it was trained, by name."""

    def supplied(self) -> Mapping[str, Any]:
        """Return what the input's supplier gives."""
        if self.name not in self.suppliers:
            raise unknown("model input", self.name, self.suppliers)
        return self.suppliers[self.name].supply(self)

    def source_of(self, name: str) -> Source:
        """Return the source of another input of the same run, such as its regions."""
        source: Source = replace(self, name=name).supplied()[name]
        return source

    def required(self, section: _Section | None, section_name: str) -> _Section:
        """Return a section of the settings, or tell the user that the recipe lacks it."""
        if section is None:
            raise UserError(
                f"The input {self.name!r} needs a `{section_name}` section in the recipe."
            )
        return section


class Supplier:
    """The plug-in behind one name in a model's `inputs()`. Any file here may derive one."""

    name: ClassVar[str] = ""

    @classmethod
    def supply(cls, request: Request) -> Mapping[str, object]:
        """Return the input's sources, by the names that the model finds in its batch.

        It must load and compute nothing, because every command that plans a run calls it.
        """
        raise NotImplementedError
