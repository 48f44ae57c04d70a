"""Tables in Excel and Parquet files."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.config.text import MAX_TEXT_BYTES, read_bytes
from bench.errors import UserError, first_few
from bench.readers.listing import known_split
from bench.readers.tables.delimited import are_pairs
from bench.readers.tables.packed_photos import photo_cache, photo_columns, unpacked_names
from bench.readers.tables.structured import MAX_COLUMNS
from bench.readers.tables.table import MAX_TITLE_LINES, HeaderTest, Row, Table, pairs_table, trimmed
from bench.store.files import opened_zip


def parquet_table(path: Path) -> Table:
    """Return the table. Photos that are inside the file become the names of unpacked files."""
    import pandas as pd
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            photos = {name: unpacked_names(path, file, name) for name in photo_columns(file)}
            packed = {column: names for column, names in photos.items() if names is not None}
            others = [name for name in file.schema_arrow.names if name not in packed]
            if not packed and path.stat().st_size > MAX_TEXT_BYTES:
                raise UserError(f"{path} is larger than the limit of {MAX_TEXT_BYTES:,} bytes.")
            frame = file.read(others).to_pandas(types_mapper=pd.ArrowDtype)
    except (ValueError, OSError) as error:
        raise UserError(f"{path} is not a readable Parquet file: {error}") from error
    for column, names in packed.items():
        frame.insert(0, column, pd.Series(names, frame.index, dtype=object))
    if any(frame.index.names) or not isinstance(frame.index, pd.RangeIndex):
        frame = frame.reset_index(drop=bool(set(frame.index.names) & set(frame.columns)))
    header = [str(name) for name in frame.columns]
    records = frame.to_dict("records")
    rows = [Row(number, list(record.values())) for number, record in enumerate(records, 1)]
    return Table(str(path), "row", header, rows, photos=photo_cache() if packed else None)


def excel_tables(path: Path, is_header: HeaderTest) -> dict[str, Table]:
    """Return the sheet that has the captions, or several that are each named for a split."""
    tables = {}
    for name, rows in _sheets(path).items():
        if rows:
            tables[name] = _sheet_table(rows, f"{path}, sheet {name}", is_header)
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
    return usable or dict(list(tables.items())[:1])


def _sheets(path: Path) -> dict[str, list[Row]]:
    """Return each sheet's rows that are not empty, with every cell as text."""
    from openpyxl import load_workbook

    data = io.BytesIO(read_bytes(path))
    with opened_zip(path, data) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_TEXT_BYTES:
            raise UserError(f"{path} unpacks to more than the limit of {MAX_TEXT_BYTES:,} bytes.")
        try:
            workbook = load_workbook(data, read_only=True, data_only=True, keep_links=False)
            return {sheet.title: list(_rows(sheet, path)) for sheet in workbook.worksheets}
        except (ValueError, KeyError, OSError, SyntaxError) as error:
            raise UserError(f"{path} is not a readable Excel workbook: {error}") from error


def _rows(sheet: Any, path: Path) -> Iterator[Row]:
    sheet.reset_dimensions()  # or one stray cell would have every row filled up to its column
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = trimmed([_as_text(value) for value in values])
        if len(cells) > MAX_COLUMNS:
            raise UserError(
                f"{path}, sheet {sheet.title}, row {number} has a cell past the limit of "
                f"{MAX_COLUMNS:,} columns. Delete it if it is a stray one."
            )
        if cells:
            yield Row(number, cells)


def _as_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)


def _sheet_table(rows: list[Row], source: str, is_header: HeaderTest) -> Table:
    """A sheet that has no known header gets no rows, and its first row as the header."""
    top = rows[:MAX_TITLE_LINES]
    for place, row in enumerate(top):
        if is_header(row.cells):
            header = list(row.cells)
            return Table(
                source, "row", header, _filled(rows[place + 1 :], header, source), is_text=True
            )
    if are_pairs([row.cells for row in top]) and all(len(row.cells) <= 2 for row in rows):
        return pairs_table(source, "row", _filled(rows, ["image", "caption"], source), is_text=True)
    return Table(source, "row", list(rows[0].cells), [], is_text=True)


def _filled(rows: list[Row], header: list[str], source: str) -> list[Row]:
    """Give each row all its cells, and leave out a repeated header."""
    for row in rows:
        if len(row.cells) > len(header):
            raise UserError(f"{source}, row {row.place} has more cells than the header.")
    blanks = [""] * len(header)
    own = (row for row in rows if row.cells != header)
    return [Row(row.place, [*row.cells, *blanks][: len(header)]) for row in own]
