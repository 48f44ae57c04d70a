"""What every reader produces: images with their captions, before any image is opened."""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path

from bench.config.settings import Split
from bench.errors import UserError
from bench.storage.keys import digest

SPLITS: tuple[Split, ...] = ("train", "val", "test")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm")
SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    "test": "test",
}
_NUMBERED = re.compile(r"(?:COCO_[a-z]+[0-9]{4}_|coco_)?0*([0-9]+)(?:\.0)?")


@contextmanager
def collector_paused() -> Iterator[None]:
    """While millions of acyclic objects are built, which it would walk again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def image_id(name: object) -> str:
    """One spelling for 42, "000000000042" and "val2014/COCO_val2014_000000000042.jpg"."""
    if isinstance(name, float) and name.is_integer():
        name = int(name)
    if isinstance(name, bool) or not isinstance(name, str | Integral) or not str(name).strip():
        raise UserError(f"{name!r:.80} is not an image id: expected a whole number or a name.")
    text = str(name).strip().replace("\\", "/").rpartition("/")[2]
    if text.lower().endswith(IMAGE_SUFFIXES):
        text = text.rpartition(".")[0]
    return match[1] if (match := _NUMBERED.fullmatch(text)) else text


def split_named(name: object, where: str) -> Split:
    if (split := SPLIT_NAMES.get(str(name).strip().lower())) is None:
        raise UserError(f"{where}: the split {name!r} is not one of {', '.join(SPLIT_NAMES)}.")
    return split


@dataclass(slots=True)
class Listed:
    id: str
    file: str
    split: Split | None
    captions: list[str] = field(default_factory=list)


@dataclass
class Listing:
    format: str
    folder: Path
    """Where to look for the images when the user names no folder."""
    images: dict[str, Listed] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    unsplit: dict[str, list[str]] = field(default_factory=dict)
    """Captions of images that the source's split leaves out. They still serve as references."""

    def add(self, name: object, file: str, split: Split | None = None) -> Listed:
        """The entry for an image, new or listed before."""
        key = image_id(name)
        image = self.images.setdefault(key, Listed(key, file, split))
        if image.split != split:
            raise UserError(f"The image {file} is in two splits: {image.split} and {split}.")
        if image.file.lower() != file.lower() and all(
            f.lower().endswith(IMAGE_SUFFIXES) for f in (image.file, file)
        ):
            raise UserError(f"{image.file} and {file} would both have the id {key}. Rename one.")
        return image

    def assign_splits(self) -> None:
        """Split 80/10/10 by image if the source gave no split. The ids alone decide."""
        without = [image for image in self.images.values() if image.split is None]
        if not without:
            return
        if len(without) < len(self.images):
            raise UserError(f"{without[0].file} has no split, but other images do.")
        held_out = max(1, len(without) // 10) if len(without) >= 3 else 0
        for rank, image in enumerate(sorted(without, key=lambda image: digest("split", image.id))):
            image.split = "test" if rank < held_out else "val" if rank < 2 * held_out else "train"
        self.problems.append("No split was given, so the images got a seeded 80/10/10 split.")
