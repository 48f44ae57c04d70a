"""Rows of an image and its captions, from a table, JSON Lines or a JSON list.

Datasets and predictions come in the same shapes, so both are read here.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from bench.data.listing import IMAGE_SUFFIXES
from bench.errors import UserError
from bench.text import numbered_lines, parse_json

MAX_TITLE_LINES = 50

# Column names, in lower case and without punctuation. An earlier name wins.
_ID = ("imageid", "cocoid", "imgid")
_FILE = ("image", "imagename", "filename", "imagefile", "imagepath", "file", "img", "path")
_CAPTION = ("caption", "comment", "sentence", "text", "description", "prediction", "raw")
_DELIMITERS = ",\t;|"
_LOST_SEPARATOR = re.compile(r"\s*([0-9]+)\s+(\S.*)", re.DOTALL)
_UNUSED_KEYS = frozenset({"tokens", "sentids"})  # most of a Karpathy file's memory


class Record(NamedTuple):
    where: str
    name: Any
    file: str | None
    captions: list[str]
    split: Any


class _Columns(NamedTuple):
    name: int
    file: int | None
    captions: tuple[int, ...]
    split: int | None


def parse_structured(text: str, path: Path) -> Any:
    """The content of JSON, the list of JSON Lines' objects, or None for other text."""
    if not re.match(r"\s*[\[{]", text):
        return None
    if re.match(r"\s*\{[^\r\n]*\}\s*[\r\n]\s*\{", text):
        return [parse_json(line, f"{path}, line {n}") for n, line in numbered_lines(text)]
    return parse_json(text, str(path), _UNUSED_KEYS)


def json_records(content: Any, path: Path) -> Iterator[Record]:
    """From a list of objects, one such object, or a map from image to captions."""
    if isinstance(content, dict):
        for wrapper in ("annotations", "predictions", "results", "data"):
            if isinstance(content.get(wrapper), list):
                content = content[wrapper]
                break
    if isinstance(content, dict) and not _find_columns(tuple(content)):
        for name, value in content.items():
            where = f"{path}, image {name}"
            yield Record(where, name, None, _texts([value], where), None)
        return
    for number, item in enumerate(content if isinstance(content, list) else [content], 1):
        where = f"{path}, item {number}"
        if not isinstance(item, Mapping) or not (columns := _find_columns(tuple(item))):
            raise UserError(f"{where} needs an image_id and a caption: {item!r:.120}")
        yield _record(list(item.values()), columns, where)


def table_records(text: str, path: Path) -> Iterator[Record]:
    """From CSV with any usual separator. Lines above the header are a title."""
    lines = io.StringIO(text, newline="").readlines()
    start, delimiter, header, columns = _find_header(lines, path)
    try:
        rows = list(_rows(lines, start, delimiter, csv.QUOTE_MINIMAL, path))
    except UserError:
        if delimiter not in "\t|":
            raise
        # Tab and bar files are mostly written unquoted, with quotation marks as plain text.
        rows = list(_rows(lines, start, delimiter, csv.QUOTE_NONE, path))
    for where, cells in rows:
        if not any(cells) or cells == header:
            continue
        if header[1:] == ["comment_number", "comment"] and not any(cells[2:]):
            lost = _LOST_SEPARATOR.fullmatch("".join(cells[1:]))  # one row of Flickr30k is so
            cells = [cells[0], *lost.groups()] if lost else cells
        if any(cells[len(header) :]):
            raise UserError(
                f"{where} has more cells than the header. Quote a caption that holds {delimiter!r}."
            )
        if len(cells) <= max(columns.name, columns.captions[0]):
            raise UserError(f"{where} has fewer cells than the header: {cells!r:.120}")
        record = _record(cells + [""] * len(header), columns, where)
        yield record._replace(captions=[c for c in record.captions if c] or [""])


def _rows(
    lines: Sequence[str], start: int, delimiter: str, quoting: Any, path: Path
) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(
        lines[start:], delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    suffixes = "|".join(map(re.escape, IMAGE_SUFFIXES))
    swallowed_row = re.compile(rf"\n.*({suffixes})\s*{re.escape(delimiter)}", re.IGNORECASE)
    while True:
        where = f"{path}, line {start + reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise UserError(f"{where} has a stray quotation mark ({error}).") from error
        if cells is None:
            return
        if any("\n" in cell and swallowed_row.search(cell) for cell in cells):
            raise UserError(f"{where} opens a quotation that runs on into later rows.")
        yield where, [cell.strip() for cell in cells]


def _find_header(lines: Sequence[str], path: Path) -> tuple[int, str, list[str], _Columns]:
    """The first data line's index, the separator, the header and its columns."""
    filled = ((index, line) for index, line in enumerate(lines) if line.strip())
    for above, (index, line) in enumerate(islice(filled, MAX_TITLE_LINES)):
        for delimiter in _DELIMITERS:
            reader = csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True)
            cells = [cell.strip() for cell in next(reader)]
            while cells and not cells[-1]:
                cells.pop()
            if columns := _find_columns(tuple(cells)):
                return index + 1, delimiter, cells, columns
            if len(cells) > 1 and cells[0].lower().partition("#")[0].endswith(IMAGE_SUFFIXES):
                if above or len(cells) > 2:  # only a plain `image,caption` file can do without
                    raise _no_header(path)
                return index, delimiter, ["image", "caption"], _Columns(0, 0, (1,), None)
    raise _no_header(path)


def _no_header(path: Path) -> UserError:
    return UserError(
        f"{path} is in no known format. A table needs a header that names an image column (such as "
        f"image or image_id) and a caption column, within its first {MAX_TITLE_LINES} lines."
    )


@lru_cache(maxsize=64)
def _find_columns(header: tuple[str, ...]) -> _Columns | None:
    names = [re.sub(r"[^a-z0-9]", "", name.lower()) for name in header]

    def first(known: Iterable[str]) -> int | None:
        name = next((name for name in known if name in names), None)
        if name is not None and names.count(name) > 1:
            raise UserError(f"Two columns are named {header[names.index(name)]!r}. Rename one.")
        return None if name is None else names.index(name)

    name = first([*_ID, *_FILE, "id"])  # beside another, "id" numbers the captions
    for word in _CAPTION:  # caption, captions, or caption1 to caption5
        captions = [i for i, n in enumerate(names) if re.fullmatch(rf"{word}(s|[0-9]+)?", n)]
        if captions and name is not None:
            return _Columns(name, first(_FILE), tuple(captions), first(["split"]))
    return None


def _record(values: Sequence[Any], columns: _Columns, where: str) -> Record:
    if values[columns.name] in (None, ""):
        raise UserError(f"{where} names no image.")
    file = None if columns.file is None else values[columns.file]
    captions = _texts([values[index] for index in columns.captions], where)
    split = None if columns.split is None else values[columns.split]
    return Record(where, values[columns.name], str(file) if file else None, captions, split or None)


def _texts(values: Sequence[Any], where: str) -> list[str]:
    texts = [text for value in values for text in (value if isinstance(value, list) else [value])]
    if not all(isinstance(text, str) for text in texts):
        raise UserError(f"{where} has a caption that is not text: {texts!r:.120}")
    return texts
