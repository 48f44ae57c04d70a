"""Choosing a table's columns by what the file is for.

`caption` beside `prediction` is the ground truth, and beside `references` it is the prediction.
Column names are compared in lower case and without punctuation. In each list, an earlier name wins.
"""

import re
import shlex
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from bench.errors import UserError, first_few
from bench.readers.listing import SPLIT_NAMES, is_file_name, known_split
from bench.readers.table import Cells, Table, is_like_path, path_root, path_step, plain

Purpose = Literal["dataset", "references", "predictions"]

NO_SPLIT = "none"
"""As the split column, this asks for a seeded split whatever the file says."""

VLMEVALKIT = {"index", "answer", "prediction"}
"""The columns of VLMEvalKit's workbooks, which name no image."""

_IDS = ("imageid", "cocoid", "imgid")
_FILES = ("image", "imagename", "filename", "imagefile", "imagepath", "file", "img", "path")
# These come after `id`, so that a table which has both keeps the ids that its stored runs have.
_MORE_FILES = ("imagefilename", "imgname", "imgfile", "imgpath", "filepath", "imageurl")
_STEMS = ("filename", "imagename", "imagefile", "imagefilename", "imgname", "imgfile", "file")
_FOLDERS = ("filepath", "folder", "subfolder", "directory", "dir")
_IMAGES = (*_IDS, *_FILES, "id", *_MORE_FILES)
_SPLITS = (
    *("split", "set", "subset", "partition"),
    *("datasplit", "splitname", "setname", "fold", "phase"),
)
_MAYBE_FILES = re.compile("name|photo|picture|pic")
_FLAGS = re.compile("isrejected|isprecanned")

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

ColumnPart = Literal["image", "caption", "split"]

_OPTIONS: dict[tuple[Purpose, ColumnPart], tuple[str, str]] = {
    ("dataset", "image"): ("--image-column", " (for training, data.image_column)"),
    ("dataset", "caption"): ("--caption-column", " (for training, data.caption_column)"),
    ("dataset", "split"): ("--split-column", " (for training, data.split_column)"),
    ("references", "image"): ("--ref-image-column", ""),
    ("references", "caption"): ("--ref-column", ""),
    ("predictions", "image"): ("--pred-image-column", " (in a study's row, image_column)"),
    ("predictions", "caption"): ("--pred-column", " (in a study's row, column)"),
}


@dataclass(frozen=True)
class Wanted:
    """What a file is read for, and the columns that the user has named, or given paths to."""

    role: Purpose = "dataset"
    image: str | None = None
    caption: str | None = None
    split: str | None = None
    guess_split: bool = True
    """False for a file whose name gives its split. Only a column called `split` overrides that."""
    separator: str | None = None
    """The text between an image's captions, where one cell holds them all."""
    group: str | None = None
    """A further column, whose values sort the images into slices."""

    @property
    def ignores_splits(self) -> bool:
        return (self.split or "").lower() == NO_SPLIT

    @property
    def named(self) -> dict[ColumnPart, str]:
        """The columns that the user has named."""
        split = None if self.ignores_splits else self.split
        given: dict[ColumnPart, str | None] = {
            "image": self.image,
            "caption": self.caption,
            "split": split,
        }
        return {part: name for part, name in given.items() if name}

    def option(self, part: ColumnPart, value: str = "") -> str:
        """Return the option that names a column, with its value as a shell takes it."""
        flag, setting = _OPTIONS.get((self.role, part), _OPTIONS["dataset", part])
        return f"{flag} {shlex.quote(value)}" if value else f"{flag}{setting}"

    def is_header(self, cells: Sequence[str]) -> bool:
        """Tell whether these cells name an image column and a caption column."""
        names = [plain(cell) for cell in cells]
        if set(names) >= VLMEVALKIT and not self.named:
            return True
        images = [plain(self.image)] if self.image else _IMAGES
        is_index = names[:1] == [""] and len(names) == 2 and self.image in (None, "index")
        if not (set(images) & set(names) or is_index or path_root(self.image) in cells):
            return False
        if self.caption:
            return plain(self.caption) in names or path_root(self.caption) in cells
        return bool(_caption_family(names) or _matching(names, _PREDICTION, _REFERENCE))


@dataclass(frozen=True)
class Columns:
    """The places of the columns that are read."""

    table: Table
    """It has a further column for each path that is read."""
    wanted: Wanted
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
    group: int | None
    """None also where the table lacks it, since another table of the file may have it."""

    def described(self) -> str:
        """Say which columns were taken, and which were not."""
        header, role = self.table.header, self.wanted.role
        images = [self.main, self.given_id, self.folder, self.file]
        taken = {
            "captions" if role == "dataset" else role: self.captions,
            "images": [place for place in dict.fromkeys(images) if place is not None],
            "splits": [] if self.split is None or role != "dataset" else [self.split],
        }
        parts = []
        used = {"", *(header[place] for place in self.flags), *map(path_root, self.table.paths)}
        if self.group is not None:
            taken["slices"] = [self.group]
        for what, places in taken.items():
            used.update(header[place] for place in places)
            if places:
                parts.append(f"{what} from {_listed(self.table, places)}")
        unused = [repr(name) for name in header if name not in used]
        rest = f" Not used: {first_few(unused)}." if unused else ""
        return f"{self.table.source}: took the {', '.join(parts)}.{rest}"

    def has_other_captions(self) -> bool:
        """Tell whether a column that is not read has a usual name of captions or references."""
        names = self.table.names
        return bool({*_caption_family(names), *_matching(names, _REFERENCE)} - set(self.captions))

    def rivals(self) -> list[str]:
        """Return the columns that may as well be the predictions as the one that was taken."""
        table, names = self.table, self.table.names
        is_certain = self.wanted.caption or _PREDICTION.fullmatch(names[self.captions[0]])
        if is_certain or not table.has_header:
            return []
        known = [self.main, *_caption_family(names), *_matching(names, _REFERENCE, _PROMPT)]
        return [repr(table.header[place]) for place in _other_sentences(table, known)]


def choose_columns(table: Table, wanted: Wanted, with_captions: bool = True) -> Columns:
    """Return the columns to read, or say which the table has and how to name one."""
    for part, name in wanted.named.items():
        if _is_path(table, name):
            table = table.with_path(name, wanted.option(part))
    if wanted.group and path_root(wanted.group) in table.header:
        table = table.with_path(wanted.group, "a slice")
    are_predictions = wanted.role == "predictions"

    file = _file_column(table)
    main = _named(table, wanted, "image") if wanted.image else _image_column(table, wanted)
    if wanted.image and (are_predictions or _holds_file_names(table, main)):
        file = main
    elif file is None and (beside := _file_path_beside(table, table.header[main])):
        # A file name beside the named ids still says where a dataset's pictures are.
        file = len(table.header)
        table = table.with_path(beside, wanted.option("image"))

    folder = _first(table, _FOLDERS)
    # A user who names the column of file names wants those to identify the images.
    has_ids = main == file and not are_predictions and not wanted.image
    name = table.header[main]
    name = _last_key(name) if name in table.paths else plain(name)
    return Columns(
        table=table,
        wanted=wanted,
        main=main,
        given_id=_id_beside_file(table, main) if has_ids else None,
        file=file,
        folder=folder if file not in (None, folder) else None,
        captions=_caption_columns(table, wanted) if with_captions else [],
        split=None if are_predictions else _split_column(table, wanted, folder),
        flags=[] if are_predictions else _matching(table.names, _FLAGS),
        names_files=main == file and table.has_header and name in _STEMS,
        group=_group_column(table, wanted.group),
    )


def _group_column(table: Table, name: str | None) -> int | None:
    if name in table.header:
        return table.header.index(name)
    return _first(table, [plain(name)]) if name else None


def is_image_column(name: str) -> bool:
    """Tell whether this is a usual name for a column of images."""
    return plain(name) in _IMAGES


def path_advice(table: Table, row: Cells, wanted: Wanted, part: ColumnPart) -> str:
    """Return a sentence with the paths that may lead to a row's image or captions, if any do."""
    values = table.nested_values(row)
    if part == "image":
        for name, cell in table.record(row).items():
            if isinstance(cell, list) and cell and plain(name) in _IMAGES:
                values[f"{path_step(name)}[0]"] = cell[0]
        paths = [path for name in _IMAGES for path in values if _last_key(path) == name]
    elif part == "split":
        paths = [path for path, value in values.items() if known_split(value)]
    else:
        paths = [path for path, value in values.items() if _is_sentence(value)]
        usual = _PREDICTION if wanted.role == "predictions" else _REFERENCE
        paths.sort(key=lambda path: not usual.fullmatch(_last_key(path)))
        answers = _answers_path(values)
        if answers:
            return f" The assistant's turns are {wanted.option(part, answers)}."
    if not paths:
        return ""
    if len(paths) == 1:
        return f" {wanted.option(part, paths[0])} gives {values[paths[0]]!r:.60}."
    examples = [f"{shlex.quote(path)} gives {values[path]!r:.60}" for path in paths[:3]]
    advice = f" As a path, {'; '.join(examples)}."
    if part == "caption" and wanted.role != "predictions" and "[" in paths[0]:
        advice += " Where all of a list's items are captions, put [*] in place of the number."
    return advice


def _answers_path(values: dict[str, Any]) -> str | None:
    """Return the path to what the assistant says, if these are the values of a chat's turns."""
    for path, speaker in values.items():
        turn = re.fullmatch(r"(.*)(\[[0-9]+\])\.(from|role)", path)
        if turn and speaker in ("gpt", "assistant"):
            turns, number, key = turn.groups()
            for text in ("value", "content"):
                if isinstance(values.get(f"{turns}{number}.{text}"), str):
                    return f'{turns}[?{key} == `"{speaker}"`].{text}'
    return None


def _is_path(table: Table, name: str) -> bool:
    """Tell whether a name is a path. A column's own name wins, and so does a loose spelling of it.

    But `caption[0]` leads into the column `caption`, even beside one called `caption_0`.
    """
    if name in table.header:
        return False
    is_loose = plain(name) in table.names or _numbered(table, name)
    return path_root(name) in table.header or (is_like_path(name) and not is_loose)


def _last_key(path: str) -> str:
    return plain(path.rpartition(".")[2].partition("[")[0])


def _listed(table: Table, places: Iterable[int]) -> str:
    return first_few([repr(table.header[place]) for place in places])


def _first(table: Table, known: Iterable[str]) -> int | None:
    """Return the column that has the earliest of these names."""
    for name in known:
        if table.names.count(name) > 1:
            twice = table.header[table.names.index(name)]
            raise UserError(f"{table.source}: Two columns are named {twice!r}. Rename one.")
        if name in table.names:
            return table.names.index(name)
    return None


def _named(table: Table, wanted: Wanted, part: ColumnPart) -> int:
    """Return the column that the user has named."""
    name = wanted.named[part]
    if name == "index" and "index" not in table.header and "" in table.header:
        name = ""  # pandas writes its index under no name
    exact = table.header.count(name) == 1
    place = table.header.index(name) if exact else _first(table, [plain(name)])
    if place is None:
        raise UserError(
            f"{table.source} has no column {name!r}, which {wanted.option(part)} names. "
            f"{table.found()}"
        )
    return place


def _lacking(table: Table, wanted: Wanted, part: ColumnPart, what: str) -> UserError:
    advice = path_advice(table, table.rows[0], wanted, part) if table.rows else ""
    return UserError(
        f"{table.source} needs a header that names {what}. {table.found()} "
        f"Pick one with {wanted.option(part)}.{advice}"
    )


def _image_column(table: Table, wanted: Wanted) -> int:
    place = _first_with_names(table, _IMAGES)
    if place is not None:
        return place
    # pandas' index names the images only if it is more than the rows' numbers.
    index = 0 if table.header[:1] == [""] else _first(table, ["index"])
    if index is not None and not all(str(row.cells[index]).isdigit() for row in table.rows):
        return index
    raise _lacking(table, wanted, "image", "an image column, such as image or image_id")


def _file_column(table: Table) -> int | None:
    """Return the column that names the pictures' files, if there is one."""
    place = _first_with_names(table, (*_FILES, *_MORE_FILES))
    if place is not None:
        return place
    places = _matching(table.names, _MAYBE_FILES)
    return next((place for place in places if _holds_file_names(table, place)), None)


def _file_path_beside(table: Table, path: str) -> str | None:
    """Return a path such as `doc.file_name` beside `doc.image_id`, if the first row has one."""
    if path not in table.paths:
        return None
    for other, value in table.nested_values(table.rows[0]).items():
        is_beside = other.rpartition(".")[0] == path.rpartition(".")[0]
        is_file = isinstance(value, str) and is_file_name(value)
        if is_beside and is_file and _last_key(other) in (*_FILES, *_MORE_FILES):
            return other
    return None


def _first_with_names(table: Table, known: Iterable[str]) -> int | None:
    """Return the first of these columns that does not hold pictures without a name."""
    for name in known:
        place = _first(table, [name])
        if place is not None and not _are_nameless_pictures(_sample(table, place)):
            return place
    return None


def _are_nameless_pictures(cells: list[Any]) -> bool:
    """Tell whether these are Hugging Face's pictures, and their paths are missing or repeated."""
    if cells and isinstance(cells[0], str):
        return cells[0].startswith("{'bytes'")  # the same, written into a CSV
    if not cells or not all(isinstance(cell, dict) for cell in cells):
        return False
    if not all(isinstance(cell.get("path"), str) for cell in cells):
        return True
    pictures = {(cell["path"], str(cell.get("bytes"))) for cell in cells}
    return len({path for path, _ in pictures}) < len(pictures)


def _holds_file_names(table: Table, place: int) -> bool:
    cells = _sample(table, place)
    return bool(cells) and all(isinstance(cell, str) and is_file_name(cell) for cell in cells)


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


def _numbered(table: Table, name: str) -> list[int]:
    """Return the columns `ref_1`, `ref_2` and so on for the name `ref`."""
    return _matching(table.names, re.compile(rf"{re.escape(plain(name))}[0-9]+"))


def _caption_columns(table: Table, wanted: Wanted) -> list[int]:
    names = table.names
    if wanted.caption:
        is_one = wanted.caption in table.paths or plain(wanted.caption) in names
        numbered = [] if is_one else _numbered(table, wanted.caption)
        return numbered or [_named(table, wanted, "caption")]

    family = _caption_family(names)
    predictions = _matching(names, _PREDICTION)
    references = _matching(names, _REFERENCE)
    if family and _holds_sentences(table, family[0]):
        # Beside captions, a `pred` of class labels or a `reference` of catalogue numbers is none.
        predictions = [place for place in predictions if _may_hold_captions(table, place)]
        references = [place for place in references if _may_hold_captions(table, place)]
    single, several = _one_and_many(table, family)
    option = wanted.option("caption")
    if wanted.role == "predictions":
        places = predictions or single or family
        if len(predictions) > 1:
            found = _listed(table, predictions)
            raise UserError(
                f"{table.source} has several predictions ({found}). Pick one: {option}."
            )
    elif wanted.role == "references":
        places = _one_kind(table, references, option) or several or family
    else:
        places = family or _one_kind(table, references, option)
    if not places and not _other_sentences(table, predictions) and not _nests_sentences(table):
        places = predictions  # a file of predictions alone may serve as references
    if not places:
        raise _lacking(table, wanted, "caption", "a caption column")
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


def _nests_sentences(table: Table) -> bool:
    """Tell whether the first row has sentences deeper than in its cells, but for a prediction's."""
    values = table.nested_values(table.rows[0]) if table.rows else {}
    roots = (path_root(path) or "" for path, value in values.items() if _is_sentence(value))
    return not all(_PREDICTION.fullmatch(plain(root)) for root in roots)


def _may_hold_captions(table: Table, place: int) -> bool:
    """Tell whether a column has a sentence, or else a name that leaves no doubt."""
    is_certain = re.search("cap|prediction|hypothesis", table.names[place])
    return bool(is_certain) or any(map(_is_sentence, _sample(table, place)))


def _other_sentences(table: Table, taken: Collection[int]) -> list[int]:
    """Return the columns, apart from these, that could be captions whatever they are called."""
    places = range(len(table.header))
    return [place for place in places if place not in taken and _holds_sentences(table, place)]


def _one_and_many(table: Table, family: list[int]) -> tuple[list[int], list[int]]:
    """Part `caption` from `captions` where rows have both: a prediction, and its references."""
    plural = [place for place in family if table.names[place].endswith("s")]
    single = [place for place in family if place not in plural]
    if len(single) == len(plural) == 1:
        for row in table.rows:
            if len(row.cells) > max(family) and all(row.cells[place] for place in family):
                return single, plural
    return [], []


def _one_kind(table: Table, places: list[int], option: str) -> list[int]:
    """Return columns such as `ref_1` and `ref_2`. Refuse `reference` beside `gt`."""
    if len({table.names[place].rstrip("0123456789") for place in places}) > 1:
        found = _listed(table, places)
        raise UserError(f"{table.source} has several kinds of references ({found}). Use {option}.")
    return places


def _split_column(table: Table, wanted: Wanted, folder: int | None) -> int | None:
    """Return `split`, a column of a like name that has splits, or any that has nothing else."""
    if wanted.split:
        return None if wanted.ignores_splits else _named(table, wanted, "split")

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
