"""Turning a table's rows into records of an image, its captions and its split."""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from bench.config.settings import Split
from bench.config.text import parse_json
from bench.errors import UserError
from bench.readers.columns import NO_SPLIT, ColumnPart, Columns, path_advice
from bench.readers.listing import (
    SPLIT_NAMES,
    ImageName,
    Record,
    folder_of,
    image_name,
    is_file_name,
    known_split,
    spelled,
)

CAPTION_NUMBER = re.compile(r"([^#]+?)(?:#([a-z]+))?#[0-9]+")
"""Flickr numbers an image's captions as `1.jpg#0`, and its translations as `1.jpg#enc#0`."""

_TRUE = ("true", "1", "1.0", "yes")
_CAPTION_KEYS = ("caption", "raw", "text", "sentence", "generated_text")
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
# numpy prints no commas, and Python's own parser would join such neighbours into one string.
_QUOTED_LIST = re.compile(
    rf"\[\s*(?:{_QUOTED}\s*(?:,\s*)?)*\]|\(\s*{_QUOTED}\s*,\s*(?:{_QUOTED}\s*(?:,\s*)?)*\)",
    re.DOTALL,
)
_LIKE_A_LIST = re.compile(r"""\[\s*['"{].*['"}],?\s*\]""", re.DOTALL)


def table_records(columns: Columns) -> Iterator[Record]:
    """Yield a record for each row."""
    table = columns.table
    needed = max([columns.main, *columns.captions[:1]])
    languages = set()
    for row in table.rows:
        if len(row.cells) <= needed:
            raise UserError(
                f"{table.where(row)} has fewer cells than the header: {row.cells!r:.120}"
            )
        cells = row.cells
        if len(cells) < len(table.header):
            cells = [*cells, *[""] * len(table.header)]

        try:
            name, language = _name(cells, columns)
            captions = _captions(cells, columns)
            split = _split(cells, columns)
        except _CellError as error:
            advice = path_advice(table, row, columns.wanted, error.part)
            remedy = advice and f" Pick a part with {columns.wanted.option(error.part)}.{advice}"
            raise UserError(f"{table.where(row)} {error}{remedy}") from None

        languages.add(language)
        if len(languages) > 1 and None not in languages:
            raise UserError(
                f"{table.where(row)} starts a second language, {language}. "
                "Keep one language in a file."
            )
        groups = () if columns.group is None else groups_in(cells[columns.group])
        if any(str(cells[place]).strip().lower() in _TRUE for place in columns.flags):
            yield Record(name, [], split, len(captions), groups)
        else:
            yield Record(name, captions, split, groups=groups)


def groups_in(cell: Any) -> tuple[str, ...]:
    """Return the values in a cell of the column that slices go by."""
    values = cell if isinstance(cell, list) else [cell]
    return tuple(str(value).strip() for value in values if value not in (None, ""))


class _CellError(Exception):
    """A cell cannot be read. The message goes on from the row's place."""

    def __init__(self, part: ColumnPart, message: str) -> None:
        super().__init__(message)
        self.part = part


def _name(cells: Sequence[Any], columns: Columns) -> tuple[ImageName, str | None]:
    """Return the row's image, and the language tag that came with its name."""
    try:
        file = None if columns.file is None else _file(cells, columns.file, columns.folder)
        main = cells[columns.main]
        if file is not None and (columns.main == columns.file or main in (None, "")):
            main = file

        language = None
        numbered = CAPTION_NUMBER.fullmatch(main) if isinstance(main, str) and "#" in main else None
        # Under a header, `1000#0` may be an image's own id.
        if numbered and ("." in numbered[1] or not columns.table.has_header):
            file = None if file == main else file
            main, language = numbered.groups()
        given_id = None if columns.given_id is None else cells[columns.given_id]
        name = image_name(main, given_id=given_id, file=file)
    except UserError as error:
        raise _CellError("image", f"names no image: {error}") from None
    if columns.names_files and name.file is None:
        name = ImageName(name.main, None if given_id is None else name.id, name.main)
    return name, language


def _file(cells: Sequence[Any], place: int, folder_place: int | None) -> Any:
    file = cells[place]
    if isinstance(file, dict):  # Hugging Face keeps a picture as its bytes and its path
        file = file.get("path")
    if not isinstance(file, str | int | float):
        return None
    folder = None if folder_place is None else cells[folder_place]
    if file and folder and isinstance(folder, str) and not folder_of(spelled(file)):
        return folder if is_file_name(folder) else f"{folder.rstrip('/')}/{spelled(file)}"
    return file


def _split(cells: Sequence[Any], columns: Columns) -> Split | None:
    if columns.split is None or cells[columns.split] in (None, ""):
        return None
    split = known_split(cells[columns.split])
    if split is None and columns.wanted.role == "dataset":
        raise _CellError(
            "split",
            f"has the split {cells[columns.split]!r}, which is not one of "
            f"{', '.join(SPLIT_NAMES)}. For a seeded split, give --split-column {NO_SPLIT} "
            f"(for training, data.split_column={NO_SPLIT}).",
        )
    return split


def _captions(cells: Sequence[Any], columns: Columns) -> list[str]:
    values = [cells[place] for place in columns.captions]
    if len(values) > 1:  # an image need not fill all of caption_1 to caption_5
        blanks = (None, "") if columns.table.is_text else (None,)
        values = [value for value in values if value not in blanks] or values[:1]
    return [caption for value in values for caption in _captions_in(value)]


def _captions_in(cell: Any) -> list[str]:
    """Return the captions in a cell: text, a list, or a list that was written as text."""
    if isinstance(cell, str):
        if not cell.startswith(("[", "(")):
            return [cell]
        cell = _parsed(cell)

    captions = []
    for item in cell if isinstance(cell, list | tuple) else [cell]:
        if isinstance(item, dict):
            item = next((item[key] for key in _CAPTION_KEYS if key in item), item)
        for caption in item if isinstance(item, list) else [item]:
            if not isinstance(caption, str):
                raise _CellError("caption", f"has a caption that is not text: {cell!r:.120}.")
            captions.append(caption)
    return captions


def _parsed(text: str) -> Any:
    """Return the list that JSON, Python or numpy wrote as this text, or else the text itself."""
    is_plain_list = _QUOTED_LIST.fullmatch(text)
    if not is_plain_list and not _LIKE_A_LIST.fullmatch(text):
        return text
    try:
        return parse_json(text, "a cell")
    except UserError:
        pass
    try:
        with warnings.catch_warnings(action="ignore"):  # of a backslash that escapes nothing
            if is_plain_list:
                return [ast.literal_eval(item) for item in re.findall(_QUOTED, text, re.DOTALL)]
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        fault = f"has a list of captions that cannot be read: {text:.120}"
        raise _CellError("caption", fault) from None
