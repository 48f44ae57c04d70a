"""Features on disk: immutable shards of a few images each, memory-mapped on use.

Shard n holds manifest rows 64n to 64n + 63. For each input it has the images' arrays joined along
the first axis, and `NAME.offsets`, where each image starts. A shard is written atomically, so an
interrupted extraction goes on at the first missing one and gives the same bytes.
"""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

from bench.config.settings import Precision
from bench.errors import BenchError
from bench.store.files import FEATURES_FORMAT as FORMAT
from bench.store.files import open_tensors, read_tensors, write_bytes

SHARD_IMAGES = 64

Features = dict[str, NDArray[Any]]
"""One image's arrays by input name. The first axis counts tokens and may differ between images."""


class FeatureStore:
    """The shards of one set of features, which lie in one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._open: dict[int, tuple[Any, int]] = {}

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return FeatureStore, (self.folder,)  # a loader process opens its own maps

    def path(self, shard: int) -> Path:
        return self.folder / _file_name(shard)

    def missing_shards(self, rows: Iterable[int]) -> list[int]:
        # COCO has 1,927 shards, and one listing is far quicker than asking for each.
        present = set(os.listdir(self.folder)) if self.folder.is_dir() else set()
        return [shard for shard in _shards_of(rows) if _file_name(shard) not in present]

    def write(
        self, shard: int, images: Sequence[Features], precision: Precision = "float32"
    ) -> None:
        arrays = {}
        for name in images[0]:
            # safetensors writes an array's memory as it lies, whatever its strides say.
            arrays[name] = np.ascontiguousarray(np.concatenate([image[name] for image in images]))
            arrays[f"{name}.offsets"] = np.cumsum([0, *(len(image[name]) for image in images)])
            if not np.isfinite(arrays[name]).all():
                raise BenchError(f"The {name} features are not finite in half precision.")
        more = {} if precision == "float32" else {"precision": precision}
        write_bytes(self.path(shard), save(arrays, FORMAT.tensor_metadata(**more)))

    def open_shards(self, rows: Iterable[int]) -> None:
        """Map these rows' shards now, and not when they are first read.

        A shard that opens between two steps leaves a few bytes amid the step's freed tensors, and
        glibc then cannot reuse those. Over COCO's shards, that would waste over 10 GB.
        """
        for shard in _shards_of(rows):
            self._shard(shard)

    def read(self, name: str, row: int) -> NDArray[Any]:
        shard, index = divmod(row, SHARD_IMAGES)
        file, version = self._shard(shard)
        if version < FORMAT.version:  # it has to be migrated whole, which is slower
            arrays = read_tensors(self.path(shard), FORMAT, "numpy")
            start, end = arrays[f"{name}.offsets"][index : index + 2]
            return np.asarray(arrays[name][start:end])
        start, end = map(int, file.get_tensor(f"{name}.offsets")[index : index + 2])
        array = file.get_slice(name)
        if start == end:  # an image with no regions; safetensors cannot slice nothing
            return np.zeros((0, *array.get_shape()[1:]), file.get_tensor(name).dtype)
        return np.asarray(array[start:end])

    def _shard(self, shard: int) -> tuple[Any, int]:
        if shard not in self._open:
            self._open[shard] = open_tensors(self.path(shard), FORMAT, "numpy")
        return self._open[shard]


def _shards_of(rows: Iterable[int]) -> list[int]:
    return sorted({row // SHARD_IMAGES for row in rows})


def _file_name(shard: int) -> str:
    return f"{shard:06}.safetensors"
