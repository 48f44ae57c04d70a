"""Filling the feature store from a researcher's own files, one shard at a time."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from bench.data.images import open_image
from bench.data.manifest import Dataset
from bench.errors import UserError, first_few
from bench.features.extractor import Features
from bench.features.formats import FeatureFiles, member_files, open_features
from bench.features.source import Source, key_with_ids
from bench.progress import warn
from bench.store.revisions import revision
from bench.store.store import Store

INPUTS = ("grid", "regions", "boxes")


class Imported(Source):
    """One input, read from the user's feature file or folder."""

    VERB = "Importing"
    revision = "imported"

    def __init__(
        self, name: str, path: Path, max_regions: int, store: Store, unreadable: Iterable[str] = ()
    ) -> None:
        self.name = name
        self.path = path
        self.max_regions = max_regions
        self.store = store
        self.label = f"{name} from {path}"
        # A model can do without an image's regions, but not without its grid.
        self.unreadable = set() if name == "grid" else set(unreadable)

    def identity(self) -> dict[str, Any]:
        identity: dict[str, Any] = {
            "imported": self.store.checksum(self.path, member_files),
            "input": self.name,
            "most": None if self.name == "grid" else self.max_regions,
            "revision": revision(self.revision),
        }
        if self.unreadable:
            identity["unreadable"] = sorted(self.unreadable)
        return identity

    def key(self, dataset: Dataset) -> str:
        return key_with_ids(self, dataset)

    def check(self, dataset: Dataset | None) -> None:
        files = open_features(self.path, self.name)
        if dataset:
            self._names_in(files, dataset, range(len(dataset.manifest.images)))

    def _names_in(
        self, files: FeatureFiles, dataset: Dataset, rows: Iterable[int]
    ) -> dict[str, str]:
        """Return what the files call each image, by its id. Raise if they lack one of the rows."""
        names = dataset.names_in(files.names(), str(self.path))
        ids = [dataset.ids[row] for row in rows]
        absent = [image for image in ids if image not in names and image not in self.unreadable]
        if absent:
            raise UserError(
                f"{self.path} has no {self.name} for {len(absent):,} images: {first_few(absent)}. "
                "Name a file that has them, or a folder with a file for each part of the data."
            )
        return names

    def compute(self, dataset: Dataset, shards: Sequence[range]) -> Iterator[list[Features]]:
        files = open_features(self.path, self.name)
        all_rows = list(chain.from_iterable(shards))
        names = self._names_in(files, dataset, all_rows)

        # Every image must be as wide as the first one that has any token.
        read = partial(self._read, files, names, dataset)
        width = 1
        for row in all_rows:
            array = read(row)
            if len(array) > 0:
                width = array.shape[1]
                break

        for rows in shards:
            yield [{self.name: read(row, width)} for row in rows]

    def _read(
        self,
        files: FeatureFiles,
        names: dict[str, str],
        dataset: Dataset,
        row: int,
        width: int | None = None,
    ) -> NDArray[Any]:
        """Return one image's array, checked and in the precision that the store keeps.

        `names` maps each image's id to what the files call it.
        """
        image = dataset.manifest.images[row].id
        if image in self.unreadable:
            warn(f"Image {image} gets no {self.name}, as imported.unreadable declares.")
            if self.name == "boxes":
                return np.zeros((0, 4), np.float32)
            return np.zeros((0, width or 0), np.float16)

        try:
            array = files.read(names[image], lambda: open_image(dataset.photos[row]).size)
            if self.name != "grid":
                array = array[: self.max_regions]
            if width is not None and len(array) and array.shape[1] != width:
                raise ValueError(f"they are {array.shape[1]} wide, and other images' {width}")
            # NaN fails every comparison, so this refuses it too.
            if not (np.abs(array) <= np.finfo(np.float16).max).all():
                raise ValueError("they hold NaN, or numbers too large for half precision")
        except (ValueError, OSError, EOFError, BadZipFile) as error:
            message = f"Cannot import {self.label} for image {image}: {error}."
            if self.name != "grid":
                message += f" To go on without its regions, set imported.unreadable=[{image}]."
            raise UserError(message) from error

        if self.name == "boxes":
            return array.clip(0, 1).astype(np.float32)
        if len(array) == 0:
            return np.zeros((0, width or 0), np.float16)
        return array.astype(np.float16)
