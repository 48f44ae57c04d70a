"""Finding the caption files and images in a dataset's folder."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from bench.config.settings import Split
from bench.data.listing import IMAGE_SUFFIXES, split_named
from bench.errors import UserError, first_few

SEARCH_DEPTH = 2

_SPLIT = "(?P<split>train|val|valid|validation|dev|test)"
_TABLE = r"\.(json|jsonl|csv|tsv)"
_FAMILIES = [  # the first family that matches any file is the dataset
    r"dataset_.*\.json",
    r"(?!.*lemma).*\.token(\.txt)?",
    rf"captions_{_SPLIT}[0-9]{{4}}\.json",
    rf"(.*[._-])?{_SPLIT}{_TABLE}",
    rf"(captions|results|metadata|annotations)({_TABLE}|\.txt)",
]


def caption_files(folder: Path) -> dict[Path, Split | None]:
    """One file that holds everything, or several that are each named for a split."""
    files = sorted(f for f in (*folder.glob("[!.]*"), *folder.glob("annotations/*")) if f.is_file())
    for family in _FAMILIES:
        found = {f: m for f in files if (m := re.fullmatch(family, f.name, re.IGNORECASE))}
        if len(found) == 1:
            return dict.fromkeys(found)
        if found and _SPLIT not in family:
            names = first_few([file.name for file in found])
            raise UserError(f"{folder} holds several caption files ({names}). Name one.")
        if found:
            return {file: split_named(match["split"], str(file)) for file, match in found.items()}
    return {}


def image_files(folder: Path, depth: int = SEARCH_DEPTH) -> Iterator[Path]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith("."):
            continue
        if entry.name.lower().endswith(IMAGE_SUFFIXES):
            yield Path(entry.path)
        elif depth and entry.is_dir() and os.access(entry, os.R_OK | os.X_OK):
            yield from image_files(Path(entry.path), depth - 1)
