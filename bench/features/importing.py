"""Filling the feature store from a researcher's own files, one shard at a time."""

from collections.abc import Iterator, Sequence
from functools import partial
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
from bench.revisions import REVISIONS
from bench.storage.store import Store

INPUTS = ("grid", "regions", "boxes")


class Imported(Source):
    """One input, from a file or folder."""

    VERB, revision = "Importing", "imported"

    def __init__(self, name: str, path: Path, max_regions: int, store: Store) -> None:
        self.name, self.path, self.max_regions, self.store = name, path, max_regions, store
        self.label = f"{name} from {path}"

    def identity(self) -> dict[str, Any]:
        return {
            "imported": self.store.checksum(self.path, member_files),
            "input": self.name,
            "most": None if self.name == "grid" else self.max_regions,
            "revision": REVISIONS[self.revision],
        }

    def key(self, dataset: Dataset) -> str:
        return key_with_ids(self, dataset)

    def compute(self, dataset: Dataset, shards: Sequence[range]) -> Iterator[list[Features]]:
        files, images = open_features(self.path, self.name), dataset.manifest.images
        names = dataset.names_in(files.names(), str(self.path))
        if absent := [images[r].id for rows in shards for r in rows if images[r].id not in names]:
            raise UserError(
                f"{self.path} has no {self.name} for {len(absent):,} images: {first_few(absent)}."
            )
        read = partial(self._read, files, names, dataset)
        # Every image must be as wide as the first one that has any token.
        first = (read(row) for rows in shards for row in rows)
        width = next((array.shape[1] for array in first if len(array)), 1)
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
        image = dataset.manifest.images[row].id
        try:
            array = files.read(names[image], lambda: open_image(dataset.photos[row]).size)
            array = array if self.name == "grid" else array[: self.max_regions]
            if width is not None and len(array) and array.shape[1] != width:
                raise ValueError(f"they are {array.shape[1]} wide, and other images' {width}")
            if not (np.abs(array) <= np.finfo(np.float16).max).all():
                raise ValueError("they hold NaN, or numbers too large for half precision")
        except (ValueError, OSError, EOFError, BadZipFile) as error:
            raise UserError(f"Cannot import {self.label} for image {image}: {error}.") from error
        if self.name == "boxes":
            return array.clip(0, 1).astype(np.float32)
        return array.astype(np.float16) if len(array) else np.zeros((0, width or 0), np.float16)
