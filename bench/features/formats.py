"""Reading one image at a time from the feature files that the field already has."""

import base64
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from bench.data.names import spelled
from bench.errors import UserError, first_few

HDF5_SUFFIXES = (".hdf5", ".h5")
_ARRAY_SUFFIXES = (".npy", ".npz")
_HDF5_KEYS = {"grid": "grids", "regions": "features", "boxes": "boxes"}

ImageSize = Callable[[], tuple[int, int]]
"""Gives the width and height of the photo, for boxes that are in its pixels."""


class FeatureFiles(Protocol):
    def names(self) -> Iterable[str]:
        """The images that it has, as it calls them."""

    def read(self, image: str, size: ImageSize) -> NDArray[Any]:
        """[tokens, width]. Boxes are fractions of the image."""


def member_files(path: Path) -> list[Path]:
    """The file itself, or a folder's files of one kind."""
    if not path.exists():
        raise UserError(
            f"The features {path} do not exist. With imported.path=null the detector makes them."
        )
    candidates = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    for suffixes in (HDF5_SUFFIXES, (".tsv",), _ARRAY_SUFFIXES):
        # Bottom-up's parts are named like karpathy_train.tsv.0.
        if files := [f for f in candidates if set(suffixes) & {s.lower() for s in f.suffixes[-2:]}]:
            return files
    raise UserError(
        f"{path} is no HDF5 or TSV file, and no folder of those or of npy or npz files."
    )


def open_features(path: Path, name: str) -> FeatureFiles:
    """A reader of the input `name`: grid, regions or boxes."""
    files = member_files(path)
    if files[0].suffix.lower() in HDF5_SUFFIXES:
        return _Hdf5(files, name)
    return _Arrays(files, name) if files[0].suffix.lower() in _ARRAY_SUFFIXES else _Tsv(files, name)


def _tokens(array: NDArray[Any]) -> NDArray[Any]:
    """A square map, with its channels first or last, becomes its cells row by row."""
    if array.ndim == 3 and array.shape[0] != array.shape[1] == array.shape[2]:
        array = np.moveaxis(array, 0, -1)
    if array.ndim not in (1, 2, 3) or array.dtype.kind not in "fiu":
        raise ValueError(f"expected numbers [tokens, width], found {array.dtype} {array.shape}")
    return array.reshape(-1, array.shape[-1])


def _relative(boxes: NDArray[Any], width: float, height: float) -> NDArray[Any]:
    return np.asarray(boxes.reshape(-1, 4) / [width, height, width, height])


class _Hdf5:
    """M2, RSTNet and DLCT: ID_features, ID_grids, ID_boxes and ID_size at the root."""

    def __init__(self, paths: list[Path], name: str) -> None:
        import h5py

        self._name, self._key = name, _HDF5_KEYS[name]
        try:
            self._files = [h5py.File(path, "r", locking=False) for path in paths]
        except OSError as error:
            names = first_few([str(path) for path in paths])
            raise UserError(f"Cannot open {names} as HDF5: {error}") from error

    def names(self) -> Iterable[str]:
        ending = f"_{self._key}"
        keys = (key for file in self._files for key in file if key.endswith(ending))
        return dict.fromkeys(key.removesuffix(ending) for key in keys)

    def read(self, image: str, size: ImageSize) -> NDArray[Any]:
        file = next(file for file in self._files if f"{image}_{self._key}" in file)
        array = file[f"{image}_{self._key}"][()]
        if self._name != "boxes":
            return _tokens(array)
        if f"{image}_size" not in file:
            raise ValueError(f"its boxes are in pixels, and the file has no {image}_size")
        height, width = file[f"{image}_size"][()].reshape(2)
        return _relative(array, width, height)


class _Tsv:
    """Bottom-up attention: id, width, height, count, then boxes and features as base64 float32."""

    def __init__(self, paths: list[Path], name: str) -> None:
        if name == "grid":
            raise UserError(f"{paths[0]} has regions but no grid. Set features=regions.")
        self._name = name
        self._places: dict[str, tuple[Path, int]] = {}
        for path in paths:
            with path.open("rb") as file:
                offset = 0
                for line in file:
                    if (
                        first := line[:512]
                        .partition(b"\t")[0]
                        .decode("utf-8-sig", "replace")
                        .strip()
                    ):
                        self._places.setdefault(spelled(first), (path, offset))
                    offset += len(line)

    def names(self) -> Iterable[str]:
        return self._places

    def read(self, image: str, size: ImageSize) -> NDArray[Any]:
        path, offset = self._places[image]
        with path.open("rb") as file:
            file.seek(offset)
            cells = file.readline().strip(b"\r\n").split(b"\t")
        if len(cells) != 6:
            raise ValueError(f"its row has {len(cells)} cells instead of 6")
        width, height, count = map(int, cells[1:4])
        boxes, features = (  # Python 3 writers leave b'...' around the text
            np.frombuffer(
                base64.b64decode(cell.removeprefix(b"b'").strip(b"'"), validate=True), "<f4"
            )
            for cell in cells[4:]
        )
        if len(boxes) != 4 * count:
            raise ValueError(f"its row promises {count} boxes and has {len(boxes) / 4:g}")
        if self._name == "boxes":
            return _relative(boxes, width, height)
        return features.reshape(count, -1) if count else features.reshape(0, 0)


class _Arrays:
    """A file for each image, as in ImageCaptioning.pytorch's cocobu_att and cocobu_box."""

    def __init__(self, paths: list[Path], name: str) -> None:
        self._name = name
        self._paths = {spelled(path.stem): path for path in paths}
        if len(self._paths) < len(paths):
            raise UserError(f"{paths[0].parent} has several files for one image.")

    def names(self) -> Iterable[str]:
        return self._paths

    def read(self, image: str, size: ImageSize) -> NDArray[Any]:
        loaded = np.load(self._paths[image], allow_pickle=False)
        if not isinstance(loaded, np.ndarray):
            with loaded as archive:
                wanted = ("boxes", "bbox") if self._name == "boxes" else ("feat", "features", "x")
                keys = [key for key in wanted if key in archive] or list(archive)
                if len(keys) != 1:
                    raise ValueError(f"expected one array or {wanted[0]!r}, found {list(archive)}")
                loaded = archive[keys[0]]
        array = _tokens(loaded)
        if self._name != "boxes":
            return array
        if array.shape[1] != 4:
            raise ValueError(f"its boxes have {array.shape[1]} numbers. Set imported.boxes")
        return _relative(array, *size()) if array.max(initial=0) > 1.5 else array
