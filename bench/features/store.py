"""Features on disk: immutable shards of a few images each, memory-mapped on use.

Shard n holds manifest rows 64n to 64n + 63. For each input it has the images' arrays joined along
the first axis, and `NAME.offsets`, where each image starts. A shard is written atomically, so an
interrupted extraction goes on at the first missing one and gives the same bytes.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from bench.errors import BenchError, UserError
from bench.features.extractor import Features
from bench.storage.files import check_tensor_format, tensor_metadata, write_bytes

FORMAT, VERSION = "features", 1
SHARD_IMAGES = 64


class FeatureStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._open: dict[int, Any] = {}

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return FeatureStore, (self.folder,)  # a loader process opens its own maps

    def path(self, shard: int) -> Path:
        return self.folder / f"{shard:06}.safetensors"

    def missing_shards(self, rows: Iterable[int]) -> list[int]:
        shards = sorted({row // SHARD_IMAGES for row in rows})
        return [shard for shard in shards if not self.path(shard).exists()]

    def write(self, shard: int, images: Sequence[Features]) -> None:
        arrays = {}
        for name in images[0]:
            # safetensors writes an array's memory as it lies, whatever its strides say.
            arrays[name] = np.ascontiguousarray(np.concatenate([image[name] for image in images]))
            arrays[f"{name}.offsets"] = np.cumsum([0, *(len(image[name]) for image in images)])
            if not np.isfinite(arrays[name]).all():
                raise BenchError(f"The {name} features are not finite in half precision.")
        write_bytes(self.path(shard), save(arrays, tensor_metadata(FORMAT, VERSION)))

    def read(self, name: str, row: int) -> NDArray[Any]:
        shard, index = divmod(row, SHARD_IMAGES)
        file = self._shard(shard)
        start, end = map(int, file.get_tensor(f"{name}.offsets")[index : index + 2])
        array = file.get_slice(name)
        if start == end:  # an image with no regions; safetensors cannot slice nothing
            return np.zeros((0, *array.get_shape()[1:]), file.get_tensor(name).dtype)
        return np.asarray(array[start:end])

    def _shard(self, shard: int) -> Any:
        if shard not in self._open:
            path = self.path(shard)
            try:
                file: Any = safe_open(path, "numpy")
            except (SafetensorError, FileNotFoundError) as error:
                raise UserError(
                    f"{path} is damaged ({error}). Delete it, and it is extracted again."
                ) from error
            check_tensor_format(file.metadata(), FORMAT, VERSION, path)
            self._open[shard] = file
        return self._open[shard]
