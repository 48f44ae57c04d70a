"""Choosing a table's columns by what the file is for.

`caption` beside `prediction` is the ground truth, and beside `references` it is the prediction.
Column names are compared in lower case and without punctuation. In each list, an earlier name wins.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from bench.data.listing import known_split
from bench.data.tables.table import Table
from bench.errors import UserError, first_few

Role = Literal["dataset", "references", "predictions"]

NO_SPLIT = "none"
"""As the split column, this asks for a seeded split whatever the file says."""

_IDS = ("imageid", "cocoid", "imgid")
_FILES = ("image", "imagename", "filename", "imagefile", "imagepath", "file", "img", "path")
# These come after `id`, so that a table which has both keeps the ids that its stored runs have.
_MORE_FILES = ("imagefilename", "imgname", "imgfile", "imgpath", "filepath", "imageurl")
_FOLDERS = ("filepath", "folder", "subfolder", "directory", "dir")
_SPLITS = ("split", "set", "subset", "partition", "datasplit", "splitname", "fold", "phase")
_FLAGS = ("isrejected", "isprecanned")

_CAPTIONS = (
    *("caption", "comment", "sentence", "text", "description", "raw"),
    *("captionstr", "sentencesraw", "captiontext", "annotationscaption"),
)
_PREDICTION = re.compile(
    r"(pred|predict|predicted|prediction|gen|generated|generation|hyp|hypothesis|hypotheses"
    r"|candidate|output|modeloutput|model(?=caption))(caption|text|sentence)?s?"
    r"|caption(pred|predicted|prediction|generated)"
)
_REFERENCE = re.compile(
    r"((ref|reference|gt|groundtruth|gold|truth)|(true|actual|human|target|original)(?=caption))"
    r"(caption|text|sentence|str)?(s|[0-9]+)?"
)

_OPTIONS: dict[Role, tuple[str, str]] = {
    "dataset": (
        "--image-column (for training, data.image_column)",
        "--caption-column (for training, data.caption_column)",
    ),
    "references": ("--ref-image-column", "--ref-column"),
    "predictions": (
        "--pred-image-column (in a study's row, image_column)",
        "--pred-column (in a study's row, column)",
    ),
}


@dataclass(frozen=True)
class Wanted:
    """What a file is read for, and the columns that the user has named."""

    role: Role = "dataset"
    image: str | None = None
    caption: str | None = None
    split: str | None = None

    def is_header(self, cells: Sequence[str]) -> bool:
        """Tell whether these cells name an image column and a caption column."""
        names = [_plain(cell) for cell in cells]
        images = [_plain(self.image)] if self.image else [*_IDS, *_FILES, "id", *_MORE_FILES]
        if not set(images) & set(names):
            return False
        if self.caption:
            return _plain(self.caption) in names
        return bool(_caption_family(names) or _matching(names, _PREDICTION, _REFERENCE))


@dataclass(frozen=True)
class Columns:
    """The places of the columns that are read."""

    main: int
    """The id or the file name, whichever the image's stored id is made from."""
    given_id: int | None
    file: int | None
    folder: int | None
    captions: list[int]
    split: int | None
    flags: list[int]
    """True in any of these marks a row's captions as rejected."""
    beside_references: bool
    """Whether predictions stand beside references, so that rows may repeat them."""


def choose_columns(table: Table, wanted: Wanted, with_captions: bool = True) -> Columns:
    """Return the columns to read, or say which the table has and how to name one."""
    names = [_plain(name) for name in table.header]
    image_option, caption_option = _OPTIONS[wanted.role]
    file = _first(table, (*_FILES, *_MORE_FILES))
    if wanted.image:
        main = _named(table, wanted.image, image_option)
        # A file name beside the named ids still says where a dataset's pictures are.
        file = file if wanted.role != "predictions" else None
    else:
        main = _image_column(table, image_option)

    captions = _caption_columns(table, wanted, caption_option) if with_captions else []
    folder = _first(table, _FOLDERS)
    other_captions = set(_caption_family(names) + _matching(names, _REFERENCE)) - set(captions)
    return Columns(
        main=main,
        given_id=_id_beside_file(table, wanted) if main == file else None,
        file=file,
        folder=folder if file not in (None, folder) else None,
        captions=captions,
        split=None if wanted.role == "predictions" else _split_column(table, wanted),
        flags=[]
        if wanted.role == "predictions"
        else [n for n, x in enumerate(names) if x in _FLAGS],
        beside_references=wanted.role == "predictions" and bool(other_captions),
    )


def describe_columns(table: Table, columns: Columns, role: Role) -> str:
    """Say which columns were taken, and which were not."""
    images = [columns.main, columns.given_id, columns.folder, columns.file]
    taken = {
        "captions" if role == "dataset" else role: columns.captions,
        "images": [place for place in dict.fromkeys(images) if place is not None],
        "splits": [] if columns.split is None or role != "dataset" else [columns.split],
    }
    parts = []
    for what, places in taken.items():
        if places:
            parts.append(f"{what} from {first_few([repr(table.header[n]) for n in places])}")
    used = {*columns.flags, *(place for places in taken.values() for place in places)}
    unused = [repr(name) for n, name in enumerate(table.header) if name and n not in used]
    rest = f" Not used: {first_few(unused)}." if unused else ""
    return f"{table.source}: took the {', '.join(parts)}.{rest}"


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _first(table: Table, known: Iterable[str]) -> int | None:
    names = [_plain(name) for name in table.header]
    for name in known:
        if names.count(name) > 1:
            twice = table.header[names.index(name)]
            raise UserError(f"{table.source}: Two columns are named {twice!r}. Rename one.")
        if name in names:
            return names.index(name)
    return None


def _named(table: Table, name: str, option: str) -> int:
    exact = table.header.count(name) == 1
    place = table.header.index(name) if exact else _first(table, [_plain(name)])
    if place is None:
        raise UserError(
            f"{table.source} has no column {name!r}, which {option} names. {_found(table)}"
        )
    return place


def _found(table: Table) -> str:
    return f"The columns found are: {first_few([f'{n!r:.60}' for n in table.header], 30)}."


def _lacking(table: Table, what: str, option: str) -> UserError:
    return UserError(
        f"{table.source} needs a header that names {what}. {_found(table)} Pick one with {option}."
    )


def _image_column(table: Table, option: str) -> int:
    place = _first(table, (*_IDS, *_FILES, "id", *_MORE_FILES))
    if place is not None:
        return place
    # pandas' index names the images only if it is more than the rows' numbers.
    index = _first(table, ["index"])
    if index is not None and not all(str(row.cells[index]).isdigit() for row in table.rows):
        return index
    raise _lacking(table, "an image column, such as image or image_id", option)


def _id_beside_file(table: Table, wanted: Wanted) -> int | None:
    """Return the column of the images' ids. Beside a file name, `id` may number the captions."""
    place = _first(table, (*_IDS, "id"))
    file = _first(table, (*_FILES, *_MORE_FILES))
    if place is None or file is None or wanted.role == "predictions":
        return None
    whole = (row.cells for row in table.rows if len(row.cells) > max(place, file))
    pairs = {(str(cells[place]), str(cells[file])) for cells in whole}
    one_to_one = len(pairs) == len(dict(pairs)) == len({name for _, name in pairs})
    return place if one_to_one else None


def _matching(names: Sequence[str], *patterns: re.Pattern[str]) -> list[int]:
    return [n for n, name in enumerate(names) if any(p.fullmatch(name) for p in patterns)]


def _caption_family(names: Sequence[str]) -> list[int]:
    """Return the columns of the first known word: caption, captions, or caption1 to caption5."""
    for word in _CAPTIONS:
        places = _matching(names, re.compile(rf"{word}(s|[0-9]+)?"))
        if places:
            return places
    return []


def _caption_columns(table: Table, wanted: Wanted, option: str) -> list[int]:
    names = [_plain(name) for name in table.header]
    if wanted.caption:
        numbered = _matching(names, re.compile(rf"{re.escape(_plain(wanted.caption))}[0-9]+"))
        if numbered and _plain(wanted.caption) not in names:
            return numbered
        return [_named(table, wanted.caption, option)]

    family = _caption_family(names)
    predictions = _matching(names, _PREDICTION)
    references = _matching(names, _REFERENCE)
    single, several = _one_and_many(table, family)
    if wanted.role == "predictions":
        places = predictions or single or family
        if len(predictions) > 1:
            found = first_few([repr(table.header[place]) for place in predictions])
            raise UserError(
                f"{table.source} has several predictions ({found}). Pick one: {option}."
            )
    elif wanted.role == "references" and "captionstr" not in names:
        # TextCaps is the exception: each of its rows repeats all of its image's references.
        places = _one_kind(table, references, option) or several or family or predictions
    else:
        places = family or _one_kind(table, references, option) or predictions
    if not places:
        raise _lacking(table, "a caption column", option)
    return places


def _one_and_many(table: Table, family: list[int]) -> tuple[list[int], list[int]]:
    """Part `caption` from `captions` where rows have both: a prediction, and its references."""
    plural = [place for place in family if _plain(table.header[place]).endswith("s")]
    single = [place for place in family if place not in plural]
    if len(single) == len(plural) == 1:
        for row in table.rows:
            if len(row.cells) > max(family) and all(row.cells[place] for place in family):
                return single, plural
    return [], []


def _one_kind(table: Table, places: list[int], option: str) -> list[int]:
    """`ref_1` and `ref_2` are read together, but `reference` and `gt` leave a choice."""
    if len({_plain(table.header[place]).rstrip("0123456789") for place in places}) > 1:
        found = first_few([repr(table.header[place]) for place in places])
        raise UserError(f"{table.source} has several kinds of references ({found}). Use {option}.")
    return places


def _split_column(table: Table, wanted: Wanted) -> int | None:
    """Return `split`, a column of a like name that has splits, or any that has nothing else."""
    if wanted.split:
        if wanted.split.lower() == NO_SPLIT:
            return None
        return _named(table, wanted.split, "--split-column (for training, data.split_column)")

    def splits(place: int) -> Iterable[bool]:
        cells = (row.cells[place] if place < len(row.cells) else "" for row in table.rows)
        return (isinstance(cell, str) and known_split(cell) is not None for cell in cells)

    for name in _SPLITS:
        place = _first(table, [name])
        if place is not None and (name == "split" or any(splits(place))):
            return place
    for place in range(len(table.header)):
        # "train" in every row may as well be a label, or a caption.
        if all(splits(place)) and len({known_split(row.cells[place]) for row in table.rows}) > 1:
            return place
    return None
