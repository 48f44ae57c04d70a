"""A feature extractor in a workspace's `features/` folder, and the input that it gives a model."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from bench.data.images import open_image
from bench.data.manifest import Dataset
from bench.errors import UserError
from bench.features.source import NewPhotos, Request, Source, Supplier
from bench.features.store import Features
from bench.launch.device import default_device
from bench.store.keys import digest
from bench.store.revisions import edits
from bench.workspace.plugins import plugin_code

_REVISION = 1
_BATCH_PHOTOS = 16
_IN_OUR_BATCHES = re.compile(r"patches|cnn\d+")
"""The names under which a model finds the inputs `pixels` and `cnns`."""


class FeatureExtractor(Supplier):
    """Turns photos into an input, which a model asks for by this class's `name`."""

    is_base = True
    width: ClassVar[int]
    """How many numbers each token has."""
    weights: ClassVar[Sequence[str]] = ()
    """The files or folders that it reads, from the workspace's folder. They are in its key."""

    def load(self, weights: list[Path], device: torch.device) -> None:
        """Get ready to extract, given the paths of `weights`. Only missing features need this."""

    def extract(self, photos: list[Image.Image]) -> Iterable[Any]:
        """Return an array or tensor [tokens, width] for each RGB photo. [width] is one token."""
        raise NotImplementedError

    @classmethod
    def supply(cls, request: Request) -> dict[str, Source]:
        """Check what the class declares, and supply its features."""
        subject = f"The feature extractor {request.name}"
        if _IN_OUR_BATCHES.fullmatch(request.name):
            raise UserError(f"{subject} has the name of a built-in input. Rename it.")
        width = getattr(cls, "width", None)
        if not isinstance(width, int) or width < 1:
            raise UserError(f"{subject} needs a `width`: how many numbers each token has.")
        if isinstance(cls.weights, str | Path):
            raise UserError(f"{subject} must give its `weights` as a list.")
        if cls.extract is FeatureExtractor.extract:
            raise UserError(f"{subject} needs a method `extract`.")
        return {request.name: OwnFeatures(cls, request)}


def declared_weights(extractor: type[FeatureExtractor], root: Path) -> list[Path]:
    """Return the absolute paths of an extractor's `weights`."""
    return [root.absolute() / Path(name).expanduser() for name in extractor.weights]


def files_at(path: Path) -> list[Path]:
    """Return a file of weights itself, or all the files below a folder that are not hidden."""
    if path.is_file():
        return [path]

    files = []
    for folder, inner_folders, names in os.walk(path, followlinks=True):
        inner_folders[:] = [name for name in inner_folders if not name.startswith(".")]
        files += [Path(folder, name) for name in names if not name.startswith(".")]
    if not files:
        raise UserError(f"The feature extractor's weights {path} are missing.")
    return sorted(files)


class OwnFeatures(Source):
    """What a `FeatureExtractor` gives, checked and stored in float32."""

    VERB = "Extracting"
    revision = "extractor"

    def __init__(self, extractor: type[FeatureExtractor], request: Request) -> None:
        self.name = request.name
        self.store = request.store
        self.label = f"the feature extractor {request.name}"
        self._class = extractor
        self._code = plugin_code(extractor)
        self._weights = declared_weights(extractor, request.root)

    def identity(self) -> dict[str, Any]:
        code = [*self._code.trees.values(), *edits(*self._code.ours)]
        return {
            "extractor": digest(self.name, code),
            "weights": [self.store.checksum(path, files_at) for path in self._weights],
            "revision": _REVISION,
        }

    def fetch_weights(self) -> None:
        self.identity()  # nothing is downloaded, but it names weights that are missing

    def usual_width(self) -> int:
        return self._class.width

    def compute(self, dataset: Dataset, shards: Sequence[range]) -> Iterator[list[Features]]:
        photos = dataset.photos
        extractor = self._load_repeatable(photos[0])
        for rows in shards:
            arrays = self._extract(extractor, photos[rows.start : rows.stop])
            yield [{self.name: array} for array in arrays]

    def of_photos(self, photos: NewPhotos) -> list[NDArray[Any]]:
        return self._extract(self._for_new_photos, photos.files)

    @cached_property
    def _for_new_photos(self) -> FeatureExtractor:
        return self._load()

    def _load(self) -> FeatureExtractor:
        """Return an extractor that is ready. Torch's random generator is left as it was."""
        with torch.random.fork_rng(devices=[]):
            # Layers without pretrained weights must be the same in every process that extracts.
            torch.manual_seed(0)
            extractor = self._class()
            extractor.load(list(self._weights), default_device())
        return extractor

    def _load_repeatable(self, file: Path) -> FeatureExtractor:
        """Return an extractor, once two loads of it have given one photo the same features.

        Otherwise a resumed extraction and new photos would not fit what a model has learned.
        """
        (first,) = self._extract(self._load(), [file])
        extractor = self._load()
        (second,) = self._extract(extractor, [file])
        rounding = 1e-2 * np.abs(first).max(initial=0)  # a GPU may add in another order
        if first.shape != second.shape or not np.allclose(first, second, rtol=0, atol=rounding):
            raise UserError(
                f"The feature extractor {self.name} gave {file.name} other features the second "
                "time. Call `.eval()` on its networks, and leave nothing in it to chance."
            )
        return extractor

    def _extract(self, extractor: FeatureExtractor, files: Sequence[Path]) -> list[NDArray[Any]]:
        """Return the array of each photo."""
        arrays: list[NDArray[Any]] = []
        with ThreadPoolExecutor(torch.get_num_threads()) as pool, torch.inference_mode():
            for start in range(0, len(files), _BATCH_PHOTOS):
                batch = files[start : start + _BATCH_PHOTOS]
                result = extractor.extract(list(pool.map(open_image, batch)))
                given = list(result) if np.iterable(result) else []
                if len(given) != len(batch):
                    raise UserError(
                        f"The feature extractor {self.name} must return one array for each photo, "
                        f"but gave {len(given)} for {len(batch)}."
                    )
                arrays += map(self._checked, given, batch)
        return arrays

    def _checked(self, values: Any, file: Path) -> NDArray[np.float32]:
        """Return one photo's features as an array [tokens, width], or say what is wrong."""
        subject = f"The feature extractor {self.name} gave {file.name}"
        if isinstance(values, torch.Tensor):
            values = values.detach().to("cpu", torch.float32).numpy()
        try:
            array = np.array(values, np.float32)
        except (TypeError, ValueError) as error:
            raise UserError(f"{subject} no array of numbers: {error}") from error

        width = self._class.width
        if array.ndim not in (1, 2) or array.shape[-1] != width:
            raise UserError(
                f"{subject} the shape {list(array.shape)}. "
                f"With its `width` that must be [tokens, {width}] or [{width}]."
            )
        if not np.isfinite(array).all():
            raise UserError(f"{subject} NaN or infinity.")
        return array.reshape(-1, width)
