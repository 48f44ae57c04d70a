"""What every reader gives: images with their names and captions. No image is opened."""

import gc
import hashlib
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

from bench.config.settings import Split
from bench.doubts import Doubt
from bench.errors import UserError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm")
SEARCH_DEPTH = 2
_PASSWORD = re.compile(r"(?<=://)[^/@\s]+@")
_NUMBERED = re.compile(r"(?:COCO_[a-z]+[0-9]{4}_|coco_)?0*([0-9]+)(?:\.0)?")


class ImageName(NamedTuple):
    """What one row of a file says about its image."""

    main: str
    """The id or the file name, whichever the image's stored id is made from."""
    id: str | None
    """The id that the row gives. It is never a number that was read out of a file name."""
    file: str | None


def image_name(main: object, *, given_id: object = None, file: object = None) -> ImageName:
    """Return the name of a row that calls its image `main`, and may say more in other columns."""
    text = spelled(main)
    file_text = None if file in (None, "") else spelled(file)
    id_text = None if given_id in (None, "") else spelled(given_id)
    if is_file_name(text):
        return ImageName(text, id_text, file_text or text)
    return ImageName(text, id_text or text, None if file_text == text else file_text)


def spelled(name: object) -> str:
    """Return an id or a file name as text, with forward slashes."""
    if isinstance(name, float) and name.is_integer():
        name = int(name)
    if isinstance(name, bool) or not isinstance(name, str | Integral) or not str(name).strip():
        raise UserError(f"{name!r:.80} is not an image id: expected a whole number or a name.")
    text = without_query(str(name).strip()).replace("\\", "/").removeprefix("./")
    return text[:-2] if text.endswith(".0") and text[:-2].isdigit() else text  # pandas' 42.0


def without_query(name: str) -> str:
    """Return a name without the password and the query of a web address, which may be secret.

    Where only the query tells one picture from another, a hash stands for it.
    """
    if "?" not in name and "@" not in name:
        return name
    name = _PASSWORD.sub("", name)
    address, _, query = name.partition("?")
    if query and is_file_name(address):
        return address
    if query and "://" in address:
        return f"{address}/{hashlib.sha256(query.encode()).hexdigest()[:16]}"
    return name


def is_file_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def base_name(name: str) -> str:
    return name.rpartition("/")[2]


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if is_file_name(name) else name


def image_id(name: object) -> str:
    """Return the short form of a name: "42" for "000042" and for "val/COCO_val2014_000042.jpg".

    Different images can share a short form, so it identifies one only where no other has it.
    """
    stem = without_suffix(base_name(spelled(name)))
    numbered = _NUMBERED.fullmatch(stem)
    return numbered[1] if numbered else stem


SPLITS: tuple[Split, ...] = ("train", "val", "test")
SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_YEAR = re.compile(r"(?<=[a-z])20[0-9]{2}$")


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which would walk millions of new objects again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def known_split(name: object) -> Split | None:
    """Return the split that a name such as "Validation" or "val2014" stands for."""
    return SPLIT_NAMES.get(_YEAR.sub("", str(name).strip().lower()))


class Record(NamedTuple):
    """One row of a file: an image, and some of its captions."""

    name: ImageName
    captions: list[str]
    split: Split | None = None
    rejected: int = 0
    """The number of captions that were left out because the dataset marks them as rejected."""
    groups: tuple[str, ...] = ()
    """Its values in the column that slices go by, if one was asked for."""


@dataclass(slots=True)
class Listed:
    id: str
    """The id under which the store knows the image: the short form of its name, if unique."""
    file: str
    """The listed file name, or the id where the listing gives none."""
    given_id: str | None
    split: Split | None
    captions: list[str]
    rejected: int = 0
    groups: tuple[str, ...] = ()


@dataclass
class Listing:
    format: str
    folder: Path
    """Where to look for the images when the user names no folder."""
    images: dict[str, Listed]
    doubts: list[Doubt] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """How the files were read, such as which columns were taken."""

    @property
    def has_splits(self) -> bool:
        return any(image.split for image in self.images.values())


def gather_images(records: Iterable[Record], one_split: bool = True) -> dict[str, Listed]:
    """Join the records of each image. With `one_split`, an image in two splits is an error."""
    namesakes: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        namesakes[image_id(record.name.main)].append(record)

    images: dict[str, Listed] = {}
    for short, group in namesakes.items():
        distinct = _tell_apart(group)
        keys = [short] if len(distinct) == 1 else _relative([own[0].name.main for own in distinct])
        for key, own in zip(keys, distinct, strict=True):
            image = _joined(key, own, one_split)
            if image.id in images:
                raise UserError(
                    f"{images[image.id].file} and {image.file} both have the id {image.id}. "
                    "Give each image an id of its own."
                )
            images[image.id] = image
    return images


def _relative(names: list[str]) -> list[str]:
    """Return absolute paths from their common folder on, because an id is shown in reports."""
    if not all(name.startswith("/") for name in names):
        return names
    common = posixpath.commonpath([folder_of(name) or "/" for name in names])
    return [posixpath.relpath(name, common) for name in names]


def _tell_apart(records: list[Record]) -> list[list[Record]]:
    """Sort records whose names have one short form into images.

    42 and "000042" are one image. `cats/1` and `dogs/1` are two, and so are `1.jpg` and `01.jpg`.
    """
    names = dict.fromkeys(record.name for record in records)
    if len(names) == 1:
        return [records]

    files = {name: name.file.lower() for name in names if name.file and is_file_name(name.file)}
    stems = {without_suffix(file): file for file in files.values()}
    marks = dict(files)
    for name in names:
        if name not in files and folder_of(name.main):
            marks[name] = stems.get(name.main.lower(), folder_of(name.main))
    distinct = set(marks.values())
    if len(distinct) < 2:
        return [records]

    # `1.jpg` beside `cats/1.jpg` may be that file again, or another one.
    endings = {mark.split("/", n)[n] for mark in distinct for n in range(1, mark.count("/") + 1)}
    images: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        name = record.name
        has_own_id = name.id is not None and name in files
        if name not in marks or (marks[name] in endings and not has_own_id):
            other = next(each for each in marks if marks[each] != marks.get(name))
            raise UserError(
                f"{name.main} and {other.main} may be one image or two. "
                "Give each image one name, with its folder."
            )
        images[marks[name]].append(record)
    return list(images.values())


def _joined(key: str, records: list[Record], one_split: bool) -> Listed:
    names = [record.name for record in records]
    file = next((name.file for name in names if name.file), names[0].main)
    given_id = next((name.id for name in names if name.id is not None), None)
    splits = list(dict.fromkeys(record.split for record in records))
    if one_split and len(splits) > 1:
        raise UserError(f"The image {file} is in two splits: {splits[0]} and {splits[1]}.")
    captions = [caption for record in records for caption in record.captions]
    rejected = sum(record.rejected for record in records)
    groups = tuple(dict.fromkeys(group for record in records for group in record.groups))
    return Listed(key, file, given_id, splits[0], captions, rejected, groups)


def image_files(folder: Path, depth: int = SEARCH_DEPTH) -> Iterator[Path]:
    """Yield the images in a folder, and in the folders up to `depth` below it."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith("."):
            continue
        if is_file_name(entry.name):
            yield Path(entry.path)
        elif depth and entry.is_dir() and os.access(entry, os.R_OK | os.X_OK):
            yield from image_files(Path(entry.path), depth - 1)
