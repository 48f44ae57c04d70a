"""Rows of an image and its captions, from a table in any kind of file.

Datasets, references and predictions come in the same shapes, so all three are read here.
"""

import ast
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.config.settings import Split
from bench.config.text import parse_json, read_text
from bench.errors import UserError
from bench.readers.columns import NO_SPLIT, Columns, Wanted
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
from bench.readers.tables.binary import excel_tables, parquet_table
from bench.readers.tables.delimited import text_table
from bench.readers.tables.structured import json_table, parse_structured
from bench.readers.tables.table import Row, Table

# Flickr numbers an image's captions as `1.jpg#0`, and its translations as `1.jpg#enc#0`.
_CAPTION_NUMBER = re.compile(r"([^#]+?)(?:#([a-z]+))?#[0-9]+")


def read_content(path: Path, wanted: Wanted) -> Any:
    """Return a file's parsed JSON, or else its `Table`. Sheets that are splits become one table."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".parquet", ".pq"):
        return parquet_table(path)
    if suffix in (".xlsx", ".xlsm"):
        return _one_table(excel_tables(path, wanted.is_header), path)
    text = read_text(path)
    content = parse_structured(text, str(path))
    return text_table(text, str(path), wanted.is_header) if content is None else content


def as_table(content: Any, path: Path, wanted: Wanted) -> Table:
    """Return what `read_content` gave as a table."""
    if isinstance(content, Table):
        return content
    if isinstance(content, dict) and _is_by_split(content):
        parts = {
            split: json_table(items, f"{path}, {split}", wanted.is_header)
            for split, items in content.items()
            if items
        }
        return _one_table(parts, path)
    if wanted.role == "predictions" and isinstance(content, dict):
        # Beside `predictions`, `annotations` are the ground truth.
        own = (key for key in ("predictions", "results") if isinstance(content.get(key), list))
        content = next((content[key] for key in own), content)
    return json_table(content, str(path), wanted.is_header)


def _is_by_split(content: dict[str, Any]) -> bool:
    """Tell whether JSON is like `{"train": [{...}], "val": [{...}]}`."""
    if not all(map(known_split, content)):
        return False
    if all(isinstance(items, dict) for items in content.values()):
        return any(content.values())
    lists = [items for items in content.values() if isinstance(items, list)]
    return len(lists) == len(content) and any(i and isinstance(i[0], dict) for i in lists)


def _one_table(parts: dict[str, Table], path: Path) -> Table:
    """Join tables that are named for their splits, and give them a column that says so."""
    first = next(iter(parts.values()))
    if len(parts) == 1:
        return first
    rows = []
    for split, table in parts.items():
        if sorted(table.header) != sorted(first.header):
            raise UserError(f"{table.source} and {first.source} have different columns.")
        order = [table.header.index(name) for name in first.header]
        for place, cells in table.rows:
            rows.append(Row(f"{place} of {split}", [*(cells[n] for n in order), split]))
    header = [*first.header, "set" if "split" in first.header else "split"]
    return Table(str(path), first.unit, header, rows, first.has_header, first.is_text)


def table_records(table: Table, columns: Columns, wanted: Wanted) -> Iterator[Record]:
    """Yield a record for each row."""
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
            name, language = _name(cells, columns, not table.has_header)
            captions = _captions(cells, columns, table.is_text)
            split = _split(cells, columns, wanted)
        except (ValueError, UserError) as error:
            raise UserError(f"{table.where(row)} {error}") from None

        languages.add(language)
        if len(languages) > 1 and None not in languages:
            raise UserError(
                f"{table.where(row)} starts a second language, {language}. "
                "Keep one language in a file."
            )
        if any(_is_true(cells[place]) for place in columns.flags):
            yield Record(name, [], split, rejected=len(captions))
        else:
            yield Record(name, captions, split)


def has_numbered_captions(table: Table) -> bool:
    """Tell whether this is a Flickr token file, whose splits are in lists beside it."""
    if table.has_header or not table.is_text or not table.rows:
        return False
    return _CAPTION_NUMBER.fullmatch(table.rows[0].cells[0]) is not None


def _name(cells: Any, columns: Columns, is_bare: bool) -> tuple[ImageName, str | None]:
    """Return the row's image, and the language tag that came with its name.

    In a table that `is_bare` of a header, even `1000#0` is an image with its caption's number.
    """
    file = None if columns.file is None else _file(cells, columns.file, columns.folder)
    main = file if columns.main == columns.file else cells[columns.main]
    if main in (None, ""):
        main = file
    if main in (None, ""):
        raise ValueError("names no image.")

    language = None
    if isinstance(main, str) and "#" in main:
        numbered = _CAPTION_NUMBER.fullmatch(main)
        if numbered and (is_bare or "." in numbered[1]):
            file = None if file == main else file
            main, language = numbered.groups()
    given_id = None if columns.given_id is None else cells[columns.given_id]
    try:
        name = image_name(main, given_id=given_id, file=file)
        if columns.names_files and name.file is None:
            name = ImageName(name.main, None if given_id is None else name.id, name.main)
        return name, language
    except UserError as error:
        raise ValueError(f"names no image: {error}") from None


def _file(cells: Any, place: int, folder_place: int | None) -> Any:
    file = cells[place]
    if isinstance(file, dict):  # Hugging Face keeps a picture as its bytes and its path
        file = file.get("path")
    if not isinstance(file, str | int | float):
        return None
    folder = None if folder_place is None else cells[folder_place]
    if file and folder and isinstance(folder, str) and not folder_of(spelled(file)):
        return folder if is_file_name(folder) else f"{folder.rstrip('/')}/{spelled(file)}"
    return file


def _captions(cells: Any, columns: Columns, is_text: bool) -> list[str]:
    values = [cells[place] for place in columns.captions]
    if len(values) > 1:  # an image need not fill all of caption_1 to caption_5
        filled = [value for value in values if value is not None and (value or not is_text)]
        values = filled or values[:1]
    try:
        return [caption for value in values for caption in captions_in(value)]
    except ValueError as error:
        raise ValueError(f"has {error}") from None


def _split(cells: Any, columns: Columns, wanted: Wanted) -> Split | None:
    if columns.split is None or cells[columns.split] in (None, ""):
        return None
    split = known_split(cells[columns.split])
    if split is None and wanted.role == "dataset":
        raise ValueError(
            f"has the split {cells[columns.split]!r}, which is not one of "
            f"{', '.join(SPLIT_NAMES)}. For a seeded split, give --split-column {NO_SPLIT} "
            f"(for training, data.split_column={NO_SPLIT})."
        )
    return split


def _is_true(flag: Any) -> bool:
    return str(flag).strip().lower() in ("true", "1", "1.0", "yes")


_CAPTION_KEYS = ("caption", "raw", "text", "sentence", "generated_text")
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
# numpy prints no commas, and Python's own parser would join such neighbours into one string.
_QUOTED_LIST = re.compile(
    rf"\[\s*(?:{_QUOTED}\s*(?:,\s*)?)*\]|\(\s*{_QUOTED}\s*,\s*(?:{_QUOTED}\s*(?:,\s*)?)*\)",
    re.DOTALL,
)
_LIKE_A_LIST = re.compile(r"""\[\s*['"{].*['"}],?\s*\]""", re.DOTALL)


def captions_in(cell: Any) -> list[str]:
    """Return a cell's captions. The `ValueError` for a cell that has none says what it holds."""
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
                raise ValueError(f"a caption that is not text: {cell!r:.120}")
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
        raise ValueError(f"a list of captions that cannot be read: {text:.120}") from None
