"""Filling the feature store from a researcher's own files, one shard at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from bench.data.images import open_image
from bench.data.manifest import Dataset
from bench.errors import UserError, first_few
from bench.features.formats import FeatureFiles, member_files, open_features
from bench.features.store import SHARD_IMAGES, FeatureStore
from bench.progress import progress_bar, say
from bench.revisions import REVISIONS
from bench.storage.files import write_text
from bench.storage.keys import digest, file_checksum
from bench.storage.store import Store

INPUTS = ("grid", "regions", "boxes")


@dataclass(frozen=True)
class Imported:
    """One input, from a file or folder."""

    name: str
    path: Path
    max_regions: int
    store: Store

    @property
    def label(self) -> str:
        return f"{self.name} from {self.path}"

    def identity(self) -> dict[str, Any]:
        limit = None if self.name == "grid" else self.max_regions
        revision = REVISIONS["imported"]
        return {"imported": self._checksum, "input": self.name, "most": limit, "revision": revision}

    def key(self, dataset: Dataset) -> str:
        ids = [image.id for image in dataset.manifest.images]
        return digest("features", dataset.images_key, ids, self.identity())

    def ensure(self, dataset: Dataset, rows: Iterable[int]) -> FeatureStore:
        """Import whichever shards of these rows are missing."""
        key, images = self.key(dataset), dataset.manifest.images
        features = FeatureStore(self.store.folder("features", key))
        with self.store.lock("features", key):
            if not (shards := features.missing_shards(rows)):
                return features
            files = open_features(self.path, self.name)
            spans = [range(len(images))[s * SHARD_IMAGES : (s + 1) * SHARD_IMAGES] for s in shards]
            if absent := [
                images[r].id for span in spans for r in span if images[r].id not in files
            ]:
                raise UserError(
                    f"{self.path} has no {self.name} for {len(absent):,} images: "
                    f"{first_few(absent)}."
                )
            total = sum(map(len, spans))
            say(f"Importing {self.label} for {total:,} images.")
            # Every image must be as wide as the first one that has any token.
            first = (self._read(files, dataset, row) for span in spans for row in span)
            width = next((array.shape[1] for array in first if len(array)), 1)
            with progress_bar("Importing", total, "image") as bar:
                for shard, span in zip(shards, spans, strict=True):
                    arrays = [self._read(files, dataset, row, width) for row in span]
                    features.write(shard, [{self.name: array} for array in arrays])
                    bar.update(len(span))
        return features

    def _read(
        self, files: FeatureFiles, dataset: Dataset, row: int, width: int | None = None
    ) -> NDArray[Any]:
        image = dataset.manifest.images[row].id
        try:
            array = files.read(image, lambda: open_image(dataset.photos[row]).size)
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

    @cached_property
    def _checksum(self) -> str:
        """Of the content. The files are read again only when a size or a time has changed."""
        files = member_files(self.path)
        stamps = [(str(f.absolute()), (s := f.stat()).st_size, s.st_mtime_ns) for f in files]
        known = self.store.scratch("checksums") / digest(stamps)
        if not known.exists():
            say(f"Computing the checksum of {self.path}.")
            named = self.path.is_dir()  # there, a name says which image a file belongs to
            write_text(known, digest([(named and f.stem, file_checksum(f)) for f in files]))
        return known.read_text()
