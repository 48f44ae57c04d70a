"""Choosing a table's columns by what the file is for.

`caption` beside `prediction` is the ground truth, and beside `references` it is the prediction.
Column names are compared in lower case and without punctuation. In each list, an earlier name wins.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from bench.errors import UserError, first_few
from bench.readers.listing import SPLIT_NAMES, is_file_name, known_split
from bench.readers.tables.table import Table

Role = Literal["dataset", "references", "predictions"]

NO_SPLIT = "none"
"""As the split column, this asks for a seeded split whatever the file says."""

_IDS = ("imageid", "cocoid", "imgid")
_FILES = ("image", "imagename", "filename", "imagefile", "imagepath", "file", "img", "path")
# These come after `id`, so that a table which has both keeps the ids that its stored runs have.
_MORE_FILES = ("imagefilename", "imgname", "imgfile", "imgpath", "filepath", "imageurl")
_STEMS = ("filename", "imagename", "imagefile", "imagefilename", "imgname", "imgfile", "file")
_FOLDERS = ("filepath", "folder", "subfolder", "directory", "dir")
_SPLITS = (
    "split",
    "set",
    "subset",
    "partition",
    "datasplit",
    "splitname",
    "setname",
    "fold",
    "phase",
)
_FLAGS = ("isrejected", "isprecanned")

_CAPTIONS = (
    *("caption", "comment", "sentence", "text", "description", "raw"),
    *("captionstr", "sentencesraw", "captiontext", "annotationscaption"),
)
_TEXT = "(caption|cap|text|sentence|description|report|str)"
_PREDICTION = re.compile(
    r"(pred|predict|predicted|prediction|gen|generated|generation|hyp|hypothesis|hypotheses"
    rf"|candidate|output|modeloutput|response|model(?=cap)){_TEXT}?s?[0-9]*"
    r"|(predicted|generated)caption.*|caption(pred|predicted|prediction|gen|generated)"
)
_REFERENCE = re.compile(
    r"(ref|reference|gt|groundtruth|gold|truth|(true|actual|real|human|target)(?=cap))"
    rf"{_TEXT}?(s|[0-9]+)?"
)
_PROMPT = re.compile("prompt|question|instruction|query|input")
_SAMPLE_ROWS = 200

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
    guess_split: bool = True
    """False for a file whose name gives its split. Only a column called `split` overrides that."""
    separator: str | None = None
    """The text between an image's captions, where one cell holds them all."""

    def is_header(self, cells: Sequence[str]) -> bool:
        """Tell whether these cells name an image column and a caption column."""
        names = [_plain(cell) for cell in cells]
        images = [_plain(self.image)] if self.image else [*_IDS, *_FILES, "id", *_MORE_FILES]
        is_index = names[:1] == [""] and len(names) == 2 and self.image in (None, "index")
        if not set(images) & set(names) and not is_index:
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
    names_files: bool
    """Whether the column is called `filename` or the like, so that even a number in it is no id."""
    beside_references: bool
    """Whether predictions stand beside references, so that rows may repeat them."""


def choose_columns(table: Table, wanted: Wanted, with_captions: bool = True) -> Columns:
    """Return the columns to read, or say which the table has and how to name one."""
    names = [_plain(name) for name in table.header]
    image_option, caption_option = _OPTIONS[wanted.role]
    file = _file_column(table)
    if wanted.image:
        main = _named(table, wanted.image, image_option)
        # A file name beside the named ids still says where a dataset's pictures are.
        if wanted.role == "predictions" or _holds_file_names(table, main):
            file = main
    else:
        main = _image_column(table, image_option)

    captions = _caption_columns(table, wanted, caption_option) if with_captions else []
    folder = _first(table, _FOLDERS)
    is_file = main == file
    other_captions = set(_caption_family(names) + _matching(names, _REFERENCE)) - set(captions)
    return Columns(
        main=main,
        given_id=_id_beside_file(table, main) if is_file and _has_ids(wanted) else None,
        file=file,
        folder=folder if file not in (None, folder) else None,
        captions=captions,
        split=None if wanted.role == "predictions" else _split_column(table, wanted, folder),
        flags=[]
        if wanted.role == "predictions"
        else [n for n, x in enumerate(names) if x in _FLAGS],
        names_files=is_file and table.has_header and _plain(table.header[main]) in _STEMS,
        beside_references=wanted.role == "predictions" and bool(other_captions),
    )


def describe_columns(table: Table, columns: Columns, wanted: Wanted) -> str:
    """Say which columns were taken, and which were not."""
    role = wanted.role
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


def rival_columns(table: Table, columns: Columns, wanted: Wanted) -> list[str]:
    """Return the columns that may as well be the predictions as the one that was taken for them."""
    names = [_plain(name) for name in table.header]
    if wanted.caption or not table.has_header or _PREDICTION.fullmatch(names[columns.captions[0]]):
        return []
    known = [columns.main, *_caption_family(names), *_matching(names, _REFERENCE, _PROMPT)]
    return [repr(table.header[place]) for place in _other_sentences(table, known)]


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
    if name == "index" and "index" not in table.header and "" in table.header:
        name = ""  # pandas writes its index under no name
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
    for name in (*_IDS, *_FILES, "id", *_MORE_FILES):
        place = _first(table, [name])
        if place is not None and not _is_picture_without_name(table, place):
            return place
    # pandas' index names the images only if it is more than the rows' numbers.
    index = 0 if table.header[:1] == [""] else _first(table, ["index"])
    if index is not None and not all(str(row.cells[index]).isdigit() for row in table.rows):
        return index
    raise _lacking(table, "an image column, such as image or image_id", option)


def _file_column(table: Table) -> int | None:
    """Return the column that names the pictures' files, if there is one."""
    for name in (*_FILES, *_MORE_FILES):
        place = _first(table, [name])
        if place is not None and not _is_picture_without_name(table, place):
            return place
    places = range(len(table.header)) if table.has_header else range(0)
    named = [place for place in places if _holds_file_names(table, place)]
    usual = {"name", "photo", "picture", "pic"}
    return next((place for place in named if _plain(table.header[place]) in usual), None)


def _holds_file_names(table: Table, place: int) -> bool:
    cells = _sample(table, place)
    return bool(cells) and all(isinstance(cell, str) and is_file_name(cell) for cell in cells)


def _is_picture_without_name(table: Table, place: int) -> bool:
    """Hugging Face keeps a picture as bytes and a path, which may be missing or repeated."""
    cells = _sample(table, place)
    if cells and isinstance(cells[0], str):
        return cells[0].startswith("{'bytes'")  # the same, written into a CSV
    if not cells or not all(isinstance(cell, dict) for cell in cells):
        return False
    pictures = {(cell.get("path"), cell.get("bytes")) for cell in cells}
    paths = {path for path, _ in pictures}
    return None in paths or len(paths) < len(pictures)


def _has_ids(wanted: Wanted) -> bool:
    """A user who names the column of file names wants those to identify the images."""
    return wanted.role != "predictions" and not wanted.image


def _id_beside_file(table: Table, file: int) -> int | None:
    """Return the column of the images' ids. Beside a file name, `id` may number the captions."""
    place = _first(table, (*_IDS, "id"))
    if place is None:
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
    if family and _holds_sentences(table, family[0]):
        # Beside captions, a `pred` of class labels or a `reference` of catalogue numbers is none.
        predictions = [place for place in predictions if _may_hold_captions(table, place)]
        references = [place for place in references if _may_hold_captions(table, place)]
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
        places = _one_kind(table, references, option) or several or family
    else:
        places = family or _one_kind(table, references, option)
    if not places and not _other_sentences(table, predictions):
        places = predictions  # a file of predictions alone may serve as references
    if not places:
        raise _lacking(table, "a caption column", option)
    return places


def _sample(table: Table, place: int) -> list[Any]:
    rows = table.rows[:_SAMPLE_ROWS]
    return [row.cells[place] for row in rows if place < len(row.cells) and row.cells[place]]


def _is_sentence(cell: Any) -> bool:
    if isinstance(cell, list):
        return any(map(_is_sentence, cell))
    return isinstance(cell, str) and len(cell.split()) > 1 and not is_file_name(cell)


def _holds_sentences(table: Table, place: int) -> bool:
    cells = _sample(table, place)
    return 2 * sum(map(_is_sentence, cells)) > len(cells)


def _may_hold_captions(table: Table, place: int) -> bool:
    """A model may say one word or nothing, so a name that leaves no doubt is enough."""
    is_certain = re.search("cap|prediction|hypothesis", _plain(table.header[place]))
    return bool(is_certain) or any(map(_is_sentence, _sample(table, place)))


def _other_sentences(table: Table, taken: Collection[int]) -> list[int]:
    """Return the columns, apart from these, that could be captions whatever they are called."""
    places = range(len(table.header))
    return [place for place in places if place not in taken and _holds_sentences(table, place)]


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


def _split_column(table: Table, wanted: Wanted, folder: int | None) -> int | None:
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
        if place is not None and (name == "split" or (any(splits(place)) and wanted.guess_split)):
            return place
    for place in range(len(table.header)) if wanted.guess_split else []:
        # "train" in every row may as well be a label, and `val2014` only the folder of a picture.
        cells = (str(row.cells[place]).strip().lower() for row in table.rows)
        if place != folder and all(splits(place)) and len(set(cells) & SPLIT_NAMES.keys()) > 1:
            return place
    return None
