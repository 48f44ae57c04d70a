"""Tables whose cells are text: CSV with any usual separator, plain lines, and Excel's sheets."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from bench.config.text import MAX_TEXT_BYTES, numbered_lines, read_bytes
from bench.errors import UserError, first_few
from bench.readers.columns import Wanted
from bench.readers.listing import IMAGE_SUFFIXES, is_file_name, known_split
from bench.readers.table import MAX_COLUMNS, Cells, Table, joined_splits, pairs_table
from bench.store.files import opened_zip

MAX_TITLE_LINES = 50
_DELIMITERS = ",\t;|"
# An ordinary word has no digit, underscore, slash or inner dot.
_LIKE_A_NAME = re.compile(r"[^\s,;|]*(?:[0-9_/]|\.\w)[^\s,;|]*")


def text_table(text: str, source: str, wanted: Wanted) -> Table:
    """Read text as a table. Lines above the header are a title."""
    lines = io.StringIO(text, newline="").readlines()
    filled = (index for index, line in enumerate(lines) if line.strip())
    top = list(islice(filled, MAX_TITLE_LINES))
    for index in top:
        for delimiter in _DELIMITERS:
            header = _cells(lines[index], delimiter)
            if wanted.is_header(header):
                rows = _checked_rows(lines, index + 1, delimiter, header, source)
                return Table(source, "line", header, rows, is_text=True)

    sample = [lines[index] for index in top]
    for delimiter in "\t,;|":
        if _are_pairs([_cells(line, delimiter) for line in sample]):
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


def _are_pairs(rows: Sequence[Sequence[str]]) -> bool:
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
    return _trimmed(next(reader))


def _trimmed(cells: Sequence[str]) -> list[str]:
    """Return the cells without outer spaces, and without the empty ones at the row's end."""
    kept = [cell.strip() for cell in cells]
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _checked_rows(
    lines: Sequence[str], start: int, delimiter: str, header: list[str], source: str
) -> list[Cells]:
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
        if any(cells[len(header) :]):
            raise UserError(
                f"{source}, line {line} has more cells than the header. "
                f"Quote a caption that holds {delimiter!r}."
            )
        kept.append(Cells(line, cells))
    return kept


def _csv_rows(
    lines: Sequence[str], start: int, delimiter: str, quoting: Any, source: str
) -> Iterator[Cells]:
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
            fault = _csv_fault(lines[line - 1 : start + reader.line_num])
            raise UserError(f"{source}, line {line} {fault}") from error
        if cells is None:
            return
        if any("\n" in cell and swallowed_row.search(cell) for cell in cells):
            raise UserError(
                f"{source}, line {line} opens a quotation that runs on into later rows."
            )
        yield Cells(line, [cell.strip() for cell in cells])


def _csv_fault(lines: Sequence[str]) -> str:
    """Say why the lines of one row could not be parsed."""
    limit = csv.field_size_limit()
    if sum(map(len, lines)) <= limit:
        return "has a stray quotation mark."
    spans = " It spans lines, so a quotation may be left open." if len(lines) > 1 else ""
    return f"has a cell that is longer than the limit of {limit:,} characters.{spans}"


def _spaced_rows(text: str, source: str) -> Iterator[Cells]:
    for number, line in numbered_lines(text):
        name, *caption = line.split(maxsplit=1)
        if "\t" in "".join(caption).strip() or not _LIKE_A_NAME.fullmatch(name):
            raise UserError(
                f"{source}, line {number}: expected an image's id and then its caption. "
                f"A table of more columns needs a header: {line:.80}"
            )
        yield Cells(number, [name, "".join(caption).strip()])


def excel_table(path: Path, wanted: Wanted) -> Table:
    """Return the sheet that has the captions, or join several that are each named for a split."""
    tables = {}
    for name, rows in _sheets(path).items():
        if rows:
            tables[name] = _sheet_table(rows, f"{path}, sheet {name}", wanted)
    if not tables:
        raise UserError(f"{path} is empty.")

    usable = {name: table for name, table in tables.items() if table.rows}
    lost = [name for name in tables if name not in usable and known_split(name)]
    if usable and lost:
        raise UserError(
            f"{path}: the sheet {lost[0]} has no header like the other sheets', or no rows."
        )
    if len(usable) > 1 and not all(map(known_split, usable)):
        raise UserError(
            f"{path} has captions on several sheets ({first_few(list(usable))}). "
            "Keep one, or name them train, val and test."
        )
    return joined_splits(usable, str(path)) if usable else next(iter(tables.values()))


def _sheets(path: Path) -> dict[str, list[Cells]]:
    """Return each sheet's rows that are not empty, with every cell as text."""
    from openpyxl import load_workbook

    data = io.BytesIO(read_bytes(path))
    with opened_zip(path, data) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_TEXT_BYTES:
            raise UserError(f"{path} unpacks to more than the limit of {MAX_TEXT_BYTES:,} bytes.")
        try:
            workbook = load_workbook(data, read_only=True, data_only=True, keep_links=False)
            return {sheet.title: list(_sheet_rows(sheet, path)) for sheet in workbook.worksheets}
        except (ValueError, KeyError, OSError, SyntaxError) as error:
            raise UserError(f"{path} is not a readable Excel workbook: {error}") from error


def _sheet_rows(sheet: Any, path: Path) -> Iterator[Cells]:
    sheet.reset_dimensions()  # or one stray cell would have every row filled up to its column
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = _trimmed([_as_text(value) for value in values])
        if len(cells) > MAX_COLUMNS:
            raise UserError(
                f"{path}, sheet {sheet.title}, row {number} has a cell past the limit of "
                f"{MAX_COLUMNS:,} columns. Delete it if it is a stray one."
            )
        if cells:
            yield Cells(number, cells)


def _as_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)


def _sheet_table(rows: list[Cells], source: str, wanted: Wanted) -> Table:
    """Return a sheet's table. With no known header it has no rows, and its first as the header."""
    top = rows[:MAX_TITLE_LINES]
    for place, row in enumerate(top):
        if wanted.is_header(row.cells):
            header = list(row.cells)
            return Table(
                source, "row", header, _filled(rows[place + 1 :], header, source), is_text=True
            )
    if _are_pairs([row.cells for row in top]) and all(len(row.cells) <= 2 for row in rows):
        return pairs_table(source, "row", _filled(rows, ["image", "caption"], source), is_text=True)
    return Table(source, "row", list(rows[0].cells), [], is_text=True)


def _filled(rows: list[Cells], header: list[str], source: str) -> list[Cells]:
    """Give each row all its cells, and leave out a repeated header."""
    for row in rows:
        if len(row.cells) > len(header):
            raise UserError(f"{source}, row {row.place} has more cells than the header.")
    blanks = [""] * len(header)
    own = (row for row in rows if row.cells != header)
    return [Cells(row.place, [*row.cells, *blanks][: len(header)]) for row in own]
