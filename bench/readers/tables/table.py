"""The one form that CSV, spreadsheets, Parquet and JSON records are all read into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

MAX_TITLE_LINES = 50

HeaderTest = Callable[[Sequence[str]], bool]
"""Tells whether these cells name the columns that the reader is looking for."""


class Row(NamedTuple):
    place: int | str
    """Its line, its number in a list or its key in a map, for messages."""
    cells: Sequence[Any]
    """In the header's order. In a text file, a row may stop short."""


@dataclass(frozen=True)
class Table:
    source: str
    """The file, for messages."""
    unit: str
    """What a row's place counts, such as "line"."""
    header: list[str]
    rows: list[Row]
    has_header: bool = True
    """False when the file names no columns, and they are simply the image and its caption."""
    is_text: bool = False
    """Whether every cell is text, so that an empty one may stand for no value."""
    photos: Path | None = None
    """The folder that the photos were unpacked into, if the file holds them."""

    def where(self, row: Row) -> str:
        return f"{self.source}, {self.unit} {row.place}"


def pairs_table(source: str, unit: str, rows: list[Row], is_text: bool = False) -> Table:
    """Return a table of rows that each hold an image and then its captions."""
    return Table(source, unit, ["image", "caption"], rows, has_header=False, is_text=is_text)


def trimmed(cells: Sequence[str]) -> list[str]:
    """Return the cells without outer spaces, and without the empty ones at the row's end."""
    kept = [cell.strip() for cell in cells]
    while kept and not kept[-1]:
        kept.pop()
    return kept
