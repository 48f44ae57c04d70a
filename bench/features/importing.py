"""Filling the feature store from the feature files that the field already has."""

import base64
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Protocol
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from bench.config.text import decoded
from bench.data.images import open_image
from bench.data.manifest import Dataset
from bench.errors import UserError, first_few
from bench.features.source import Source, key_with_ids
from bench.features.store import Features
from bench.progress import warn
from bench.readers.listing import spelled
from bench.store.revisions import revision
from bench.store.store import Store

HDF5_SUFFIXES = (".hdf5", ".h5")
_ARRAY_SUFFIXES = (".npy", ".npz")
_HDF5_KEYS = {"grid": "grids", "regions": "features", "boxes": "boxes"}
_MAX_OVERSHOOT = 1.1

ImageSize = Callable[[], tuple[int, int]]
"""Gives the width and height of the photo, for boxes that are in its pixels."""


class _FeatureFiles(Protocol):
    """A reader of one input from files in one format."""

    def names(self) -> Iterable[str]:
        """Return the images that the files hold, by the names that the files give them."""

    def read(self, image: str, size: ImageSize) -> NDArray[Any]:
        """Return one image's array [tokens, width]. Boxes are fractions of the image."""


def member_files(path: Path) -> list[Path]:
    """Return the file itself, or else a folder's files of the first format that it holds."""
    if not path.exists():
        raise UserError(
            f"The features {path} do not exist. With imported.path=null the detector makes them. "
            "`only: [cptr]` in params.yaml runs CPTR's rows alone, which need none."
        )
    candidates = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    for suffixes in (HDF5_SUFFIXES, (".tsv",), _ARRAY_SUFFIXES):
        files = [file for file in candidates if _has_suffix(file, suffixes)]
        if files:
            return files
    raise UserError(
        f"{path} is no HDF5 or TSV file, and no folder of those or of npy or npz files."
    )


def _has_suffix(file: Path, suffixes: tuple[str, ...]) -> bool:
    # Bottom-up's parts are named like karpathy_train.tsv.0, so the last two suffixes count.
    return any(suffix.lower() in suffixes for suffix in file.suffixes[-2:])


def open_features(path: Path, name: str) -> _FeatureFiles:
    """Return a reader of the input `name`, which is grid, regions or boxes."""
    files = member_files(path)
    suffix = files[0].suffix.lower()
    if suffix in HDF5_SUFFIXES:
        return _Hdf5(files, name)
    if suffix in _ARRAY_SUFFIXES:
        return _Arrays(files, name)
    return _Tsv(files, name)


def _tokens(array: NDArray[Any]) -> NDArray[Any]:
    """Return an array as [tokens, width]. A square map becomes its cells, row by row."""
    # A map whose last two axes alone are equal has its channels first.
    if array.ndim == 3 and array.shape[0] != array.shape[1] == array.shape[2]:
        array = np.moveaxis(array, 0, -1)
    if array.ndim not in (1, 2, 3) or array.dtype.kind not in "fiu":
        raise ValueError(f"expected numbers [tokens, width], found {array.dtype} {array.shape}")
    return array.reshape(-1, array.shape[-1])


def _relative(boxes: NDArray[Any], width: float, height: float) -> NDArray[Any]:
    """Return boxes [count, 4] as fractions of the image, given boxes in its pixels."""
    return np.asarray(boxes.reshape(-1, 4) / [width, height, width, height])


def _relative_to_photo(boxes: NDArray[Any], size: ImageSize) -> NDArray[Any]:
    """Return boxes as fractions of the image, where the file does not give that image's size."""
    width, height = size()
    fractions = _relative(boxes, width, height)
    if fractions.max(initial=0) > _MAX_OVERSHOOT:
        raise ValueError(
            f"its boxes reach far outside the photo of {width} x {height} pixels. The file gives "
            "no size, so the photos must have the size in which the boxes were found"
        )
    return fractions


class _Hdf5:
    """Reads the files of M2, RSTNet and DLCT: ID_features, ID_grids, ID_boxes and ID_size."""

    def __init__(self, paths: list[Path], name: str) -> None:
        import h5py

        self._name = name
        self._ending = f"_{_HDF5_KEYS[name]}"
        try:
            self._files = [h5py.File(path, "r", locking=False) for path in paths]
        except OSError as error:
            names = first_few([str(path) for path in paths])
            raise UserError(f"Cannot open {names} as HDF5: {error}") from error

    def names(self) -> Iterable[str]:
        images = []
        for file in self._files:
            for key in file:
                if key.endswith(self._ending):
                    images.append(key.removesuffix(self._ending))
        return dict.fromkeys(images)  # several files may hold one image

    def read(self, image: str, size: ImageSize) -> NDArray[Any]:
        key = image + self._ending
        file = next(file for file in self._files if key in file)
        array = file[key][()]
        if self._name != "boxes":
            return _tokens(array)
        if f"{image}_size" not in file:  # M2's file has none
            return _relative_to_photo(array, size)
        height, width = file[f"{image}_size"][()].reshape(2)
        return _relative(array, width, height)


class _Tsv:
    """Reads the TSV files of bottom-up attention.

    A row has an id, a width, a height and a count, then boxes and features as base64 float32.
    """

    def __init__(self, paths: list[Path], name: str) -> None:
        if name == "grid":
            raise UserError(f"{paths[0]} has regions but no grid. Set features=regions.")
        self._name = name

        # The files are too large to hold, so only the place of each image's row is kept.
        self._places: dict[str, tuple[Path, int]] = {}
        for path in paths:
            with path.open("rb") as file:
                offset = 0
                for line in file:
                    first_cell = line[:512].partition(b"\t")[0]
                    image = decoded(first_cell, str(path)).strip()
                    if image:
                        self._places.setdefault(spelled(image), (path, offset))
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
        boxes = _decode_floats(cells[4])
        features = _decode_floats(cells[5])
        if len(boxes) != 4 * count:
            raise ValueError(f"its row promises {count} boxes and has {len(boxes) / 4:g}")
        if self._name == "boxes":
            return _relative(boxes, width, height)
        return features.reshape(count, -1) if count else features.reshape(0, 0)


def _decode_floats(cell: bytes) -> NDArray[Any]:
    """Return the float32 numbers that a TSV cell holds as base64."""
    text = cell.removeprefix(b"b'").strip(b"'")  # Python 3 writers leave b'...' around it
    return np.frombuffer(base64.b64decode(text, validate=True), "<f4")


class _Arrays:
    """Reads a file for each image, as in ImageCaptioning.pytorch's cocobu_att and cocobu_box."""

    def __init__(self, paths: list[Path], name: str) -> None:
        self._name = name
        self._paths = {spelled(path.stem): path for path in paths}
        if len(self._paths) < len(paths):
            raise UserError(f"{paths[0].parent} has several files for one image.")

    def names(self) -> Iterable[str]:
        return self._paths

    def read(self, image: str, size: ImageSize) -> NDArray[Any]:
        array = _tokens(self._load(self._paths[image]))
        if self._name != "boxes":
            return array
        if array.shape[1] != 4:
            raise ValueError(f"its boxes have {array.shape[1]} numbers. Set imported.boxes")

        # The files do not say their unit. Fractions may overshoot 1 a little; more means pixels.
        if array.max(initial=0) > 1.5:
            return _relative_to_photo(array, size)
        return array

    def _load(self, path: Path) -> NDArray[Any]:
        """Return an npy file's array, or the array of an npz file that holds this input."""
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded

        wanted = ("boxes", "bbox") if self._name == "boxes" else ("feat", "features", "x")
        with loaded as archive:
            keys = [key for key in wanted if key in archive]
            if not keys:
                keys = list(archive)  # a lone array may have any name
            if len(keys) != 1:
                raise ValueError(f"expected one array or {wanted[0]!r}, found {list(archive)}")
            array: NDArray[Any] = archive[keys[0]]
        return array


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
        self, files: _FeatureFiles, dataset: Dataset, rows: Iterable[int]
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
        files: _FeatureFiles,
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
