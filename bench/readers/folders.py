"""Finding the caption files and images in a dataset's folder."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from bench.config.settings import Split
from bench.errors import UserError, first_few
from bench.readers.listing import is_file_name, known_split

SEARCH_DEPTH = 2

_SPLIT = "(?P<split>train|restval|val|valid|validation|dev|test)"
_TABLE = r"\.(json|jsonl|csv|tsv)"
_FAMILIES = [  # the first family that matches any file is the dataset
    r"dataset_.*\.json",
    r"(?!.*lemma).*\.token(\.txt)?",
    rf"captions_{_SPLIT}[0-9]{{4}}\.json",
    rf"(.*[._-])?{_SPLIT}{_TABLE}",
    rf"(captions|results|metadata|annotations)({_TABLE}|\.txt)",
    rf"{_SPLIT}[._-](captions|annotations){_TABLE}",
]
# These come last, so that a packed or converted copy beside a text file is no second dataset.
_FAMILIES += [rf"{family}\.gz" for family in _FAMILIES]
_FAMILIES += [
    rf"(.*[._-])?{_SPLIT}(-[0-9]+-of-[0-9]+(-[0-9a-f]+)?)?\.(parquet|xlsx)",
    r"(captions|results|metadata|annotations)\.(parquet|xlsx)",
]
_OUTPUT = re.compile(
    "(?<![a-z])(pred|preds|predictions?|generated|outputs?)(?![a-z])", re.IGNORECASE
)
_SHARD = re.compile(r"(.*-)([0-9]{1,6})-of-([0-9]{1,6})\b")
_METADATA = rf"metadata({_TABLE}|\.parquet)"


def caption_files(folder: Path) -> dict[Path, Split | None]:
    """Return one file that holds everything, or several that each stand for a split."""
    places = [*folder.glob("[!.]*"), *folder.glob("annotations/*"), *folder.glob("data/*.parquet")]
    files = sorted(file for file in places if file.is_file())
    for family in _FAMILIES:
        found = {f: m for f in files if (m := re.fullmatch(family, f.name, re.IGNORECASE))}
        if _SPLIT in family:  # a model's output beside the dataset is no part of it
            found = {f: match for f, match in found.items() if not _OUTPUT.search(f.name)}
        if len({file.with_suffix("") for file in found}) < len(found):
            raise _several(folder, found)  # one file in two formats
        if len(found) == 1:
            return dict.fromkeys(found)
        if found and _SPLIT not in family:
            raise _several(folder, found)
        if found:
            return _of_several_splits({f: known_split(m["split"]) for f, m in found.items()})
    return _metadata_files(folder)


def unread_tables(folder: Path, files: Collection[Path]) -> list[Path]:
    """Return the further files that lie beside those named for a split, such as `eval.csv`."""
    parts = [file for file in files if re.search(rf"(?<![a-z]){_SPLIT}", _lower(file, folder))]
    others = set()
    for file in parts:
        is_in_own_folder = known_split(file.parent.name) and file.parent != folder
        pattern = f"../[!.]*/*{file.suffix}" if is_in_own_folder else f"[!.]*{file.suffix}"
        others |= {Path(os.path.normpath(other)) for other in file.parent.glob(pattern)}
    read = {Path(os.path.normpath(file)) for file in files}
    return sorted(other for other in others - read if not _OUTPUT.search(other.name))


def _lower(file: Path, folder: Path) -> str:
    return file.relative_to(folder).as_posix().lower()


def missing_shards(files: Collection[Path]) -> list[str]:
    """Return the files that names such as `train-00000-of-00004.parquet` promise in vain."""
    present = defaultdict(set)
    for file in files:
        shard = _SHARD.match(file.name)
        if shard:
            present[shard[1], shard[3]].add(int(shard[2]))
    missing = []
    for (start, total), numbers in present.items():
        first = int(int(total) in numbers)  # some count from 1
        absent = sorted(set(range(first, first + int(total))) - numbers)
        missing += [f"{start}{number:0{len(total)}}-of-{total}" for number in absent]
    return missing


def _metadata_files(folder: Path) -> dict[Path, Split | None]:
    """Return the files of Hugging Face's folders: `train/metadata.jsonl`, `val/0000.parquet`."""
    files: dict[Path, Split | None] = {}
    for part in sorted(folder.iterdir()):
        split = known_split(part.name)
        if split is None or not part.is_dir():
            continue
        found = [f for f in sorted(part.iterdir()) if re.fullmatch(_METADATA, f.name.lower())]
        if len(found) > 1:
            raise _several(part, found)
        files |= dict.fromkeys(found or sorted(part.glob("[!.]*.parquet")), split)
    return _of_several_splits(files)


def _of_several_splits(files: dict[Path, Split | None]) -> dict[Path, Split | None]:
    """Hugging Face calls all shards `train` where a dataset has no splits, or names them inside."""
    are_shards = all(file.suffix == ".parquet" for file in files)
    if len(files) == 1 or (are_shards and len(set(files.values())) == 1):
        return dict.fromkeys(files)
    return files


def _several(folder: Path, files: Iterable[Path]) -> UserError:
    names = first_few([file.name for file in files])
    return UserError(f"{folder} holds several caption files ({names}). Name one.")


def image_files(folder: Path, depth: int = SEARCH_DEPTH) -> Iterator[Path]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith("."):
            continue
        if is_file_name(entry.name):
            yield Path(entry.path)
        elif depth and entry.is_dir() and os.access(entry, os.R_OK | os.X_OK):
            yield from image_files(Path(entry.path), depth - 1)
