"""Tables in plain text: CSV with any usual separator, and lines of an image and its caption."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from bench.config.text import numbered_lines
from bench.errors import UserError
from bench.readers.listing import IMAGE_SUFFIXES, is_file_name
from bench.readers.tables.table import MAX_TITLE_LINES, HeaderTest, Row, Table, pairs_table, trimmed

_DELIMITERS = ",\t;|"
_LOST_SEPARATOR = re.compile(r"\s*([0-9]+)\s+(\S.*)", re.DOTALL)
# Flickr's `1.jpg#0 caption`. Its translations write `1.jpg#enc#0`.
_TOKEN_FILE = re.compile(r"\s*[^\t\r\n,;|\"]+\.\w+(#\w+)?#[0-9]+\s")
_TOKEN_LINE = re.compile(r"([^\t]+?#[0-9]+)(?:\s+([^\t]*))?")
# An ordinary word has no digit, underscore, slash or inner dot.
_LIKE_A_NAME = re.compile(r"[^\s,;|]*(?:[0-9_/]|\.\w)[^\s,;|]*")


def text_table(text: str, source: str, is_header: HeaderTest) -> Table:
    """Read text as a table. Lines above the header are a title."""
    if _TOKEN_FILE.match(text):
        return pairs_table(source, "line", list(_token_rows(text, source)), is_text=True)

    lines = io.StringIO(text, newline="").readlines()
    filled = (index for index, line in enumerate(lines) if line.strip())
    top = list(islice(filled, MAX_TITLE_LINES))
    for index in top:
        for delimiter in _DELIMITERS:
            if is_header(_cells(lines[index], delimiter)):
                return _below_header(lines, index, delimiter, source)

    sample = [lines[index] for index in top]
    for delimiter in "\t,;|":
        if are_pairs([_cells(line, delimiter) for line in sample]):
            rows = _checked_rows(lines, 0, delimiter, ["image", "caption"], source)
            return pairs_table(source, "line", rows, is_text=True)
    if all(_LIKE_A_NAME.fullmatch(line.split()[0]) for line in sample):
        return pairs_table(source, "line", list(_spaced_rows(text, source)), is_text=True)

    return Table(source, "line", _likeliest_header(sample), [], is_text=True)


def _likeliest_header(lines: Sequence[str]) -> list[str]:
    """Return the first line that has as many cells as the next, for a message to list them."""
    for line, below in zip(lines, [*lines[1:], lines[-1]], strict=True):
        for delimiter in _DELIMITERS:
            cells = _cells(line, delimiter)
            if 1 < len(cells) == len(_cells(below, delimiter)):
                return cells
    return [lines[0].strip()]


def are_pairs(rows: Sequence[Sequence[str]]) -> bool:
    """Tell whether a table's first rows, with no header above them, are images and captions."""
    rows = [row for row in rows if row]
    # The first image's caption may be empty.
    first = next((row for row in rows if len(row) > 1 or not is_file_name(row[0])), [])
    if len(first) != 2:
        return False
    names = [row[0] for row in rows]
    if is_file_name(names[0].partition("#")[0]):
        return True
    if all(_LIKE_A_NAME.fullmatch(name) for name in names):
        # An unknown header, such as `img_key,answer`, lacks the digits or spaces of the rows below.
        return bool(re.search("[0-9]", names[0])) or " " in first[1]
    # Plain words as ids: every caption must then be a sentence, which a column's name is not.
    one_word = all(len(name.split()) == 1 and not _LIKE_A_NAME.fullmatch(name) for name in names)
    return one_word and all(len(row) == 2 and len(row[1].split()) > 2 for row in rows)


def _cells(line: str, delimiter: str) -> list[str]:
    reader = csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True)
    return trimmed(next(reader))


def _below_header(lines: Sequence[str], index: int, delimiter: str, source: str) -> Table:
    header = _cells(lines[index], delimiter)
    rows = _checked_rows(lines, index + 1, delimiter, header, source)
    return Table(source, "line", header, rows, is_text=True)


def _checked_rows(
    lines: Sequence[str], start: int, delimiter: str, header: list[str], source: str
) -> list[Row]:
    try:
        rows = list(_csv_rows(lines, start, delimiter, csv.QUOTE_MINIMAL, source))
    except UserError:
        if delimiter not in "\t|":
            raise
        # Tab and bar files are mostly written unquoted, with quotation marks as plain text.
        rows = list(_csv_rows(lines, start, delimiter, csv.QUOTE_NONE, source))

    kept = []
    for line, cells in rows:
        if not any(cells) or cells == header:
            continue
        if header[1:] == ["comment_number", "comment"] and not any(cells[2:]):
            lost = _LOST_SEPARATOR.fullmatch("".join(cells[1:]))  # one row of Flickr30k is so
            cells = [cells[0], *lost.groups()] if lost else cells
        if any(cells[len(header) :]):
            raise UserError(
                f"{source}, line {line} has more cells than the header. "
                f"Quote a caption that holds {delimiter!r}."
            )
        kept.append(Row(line, cells))
    return kept


def _csv_rows(
    lines: Sequence[str], start: int, delimiter: str, quoting: Any, source: str
) -> Iterator[Row]:
    reader = csv.reader(
        lines[start:], delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    suffixes = "|".join(map(re.escape, IMAGE_SUFFIXES))
    # A line inside a cell that has a file name or a bare id before a separator is a row of its own.
    names = rf".*({suffixes})|\w*[0-9]\w*" if delimiter in "\t|" else rf".*({suffixes})"
    swallowed_row = re.compile(rf"\n({names})\s*{re.escape(delimiter)}", re.IGNORECASE)
    while True:
        line = start + reader.line_num + 1
        try:
            cells = next(reader, None)
        except csv.Error as error:
            one_line = line == start + reader.line_num
            raise UserError(f"{source}, line {line} {_csv_fault(error, one_line)}") from error
        if cells is None:
            return
        if any("\n" in cell and swallowed_row.search(cell) for cell in cells):
            raise UserError(
                f"{source}, line {line} opens a quotation that runs on into later rows."
            )
        yield Row(line, [cell.strip() for cell in cells])


def _csv_fault(error: csv.Error, one_line: bool) -> str:
    if "field limit" not in str(error):
        return f"has a stray quotation mark ({error})."
    too_long = f"has a cell that is longer than the limit of {csv.field_size_limit():,} characters."
    return too_long if one_line else f"{too_long} It spans lines, so a quotation may be left open."


def _token_rows(text: str, source: str) -> Iterator[Row]:
    for number, line in numbered_lines(text):
        parts = _TOKEN_LINE.fullmatch(line.strip())
        if not parts:
            raise UserError(
                f"{source}, line {number}: expected `image#n<tab>caption`, and one tab: {line:.80}"
            )
        yield Row(number, [parts[1], parts[2] or ""])


def _spaced_rows(text: str, source: str) -> Iterator[Row]:
    for number, line in numbered_lines(text):
        name, *caption = line.split(maxsplit=1)
        if "\t" in "".join(caption).strip() or not _LIKE_A_NAME.fullmatch(name):
            raise UserError(
                f"{source}, line {number}: expected an image's id and then its caption. "
                f"A table of more columns needs a header: {line:.80}"
            )
        yield Row(number, [name, "".join(caption).strip()])
