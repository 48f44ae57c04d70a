"""The one form that every file of rows is read into, and paths into its rows.

A path is a JMESPath expression, such as `doc.image_id` or `resps[0][0]`.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import jmespath

from bench.errors import UserError, first_few

MAX_COLUMNS = 1000
_ITEMS_SHOWN = 3
_ROOT = re.compile(r'(?:"([^"]+)"|(\w+))[.\[]')


class Cells(NamedTuple):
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
    rows: list[Cells]
    has_header: bool = True
    """False when the file names no columns, and they are simply the image and its caption."""
    is_text: bool = False
    """Whether every cell is text, so that an empty one may stand for no value."""
    photos: Path | None = None
    """The folder that the photos were unpacked into, if the file holds them."""
    paths: tuple[str, ...] = ()
    """The columns that the file does not have, and that `with_path` has added."""

    @cached_property
    def names(self) -> list[str]:
        """The header as it is compared with the usual names. A path equals none of them."""
        return ["." if name in self.paths else plain(name) for name in self.header]

    def where(self, row: Cells) -> str:
        return f"{self.source}, {self.unit} {row.place}"

    def record(self, row: Cells) -> dict[str, Any]:
        """Return a row by the names of the file's own columns."""
        own = self.header[: len(self.header) - len(self.paths)]
        return dict(zip(own, row.cells, strict=False))

    def with_path(self, path: str, option: str) -> "Table":
        """Return the table with a further column: what the path finds in each row."""
        refusal = f"{self.source} has no column {path!r}, which {option} names"
        try:
            expression = jmespath.compile(path)
            values = [expression.search(self.record(row)) for row in self.rows]
        except (ValueError, TypeError, RecursionError) as error:
            reason = str(error).partition("\n")[0].rstrip(":")
            raise UserError(
                f"{refusal}, and as a path it fails ({reason:.200}). {self.found()}"
            ) from None
        if all(value in (None, []) for value in values):
            raise UserError(f"{refusal}, and as a path it finds nothing. {self.found()}")

        rows = []
        for (place, cells), value in zip(self.rows, values, strict=True):
            if isinstance(value, list) and len(value) == 1:  # a filter gives a list, even of one
                value = value[0]
            filled = [*cells, *[""] * len(self.header)][: len(self.header)]
            rows.append(Cells(place, [*filled, value]))
        return replace(self, header=[*self.header, path], rows=rows, paths=(*self.paths, path))

    def nested_values(self, row: Cells) -> dict[str, Any]:
        """Return what lies inside a row's lists and objects, by its path."""
        found: dict[str, Any] = {}
        for name, cell in self.record(row).items():
            if isinstance(cell, dict | list):
                found.update(_leaves(path_step(name), cell))
        return found

    def found(self) -> str:
        """Say which columns the file has, and which paths its first row has."""
        columns = [f"{name!r:.60}" for name in self.header if name not in self.paths]
        text = f"The columns found are: {first_few(columns, 30)}."
        paths = list(self.nested_values(self.rows[0])) if self.rows else []
        return f"{text} Inside them are: {first_few(paths, 30)}." if paths else text


def pairs_table(source: str, unit: str, rows: list[Cells], is_text: bool = False) -> Table:
    """Return a table of rows that each hold an image and then its captions."""
    return Table(source, unit, ["image", "caption"], rows, has_header=False, is_text=is_text)


def joined_splits(parts: dict[str, Table], source: str) -> Table:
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
            rows.append(Cells(f"{place} of {split}", [*(cells[n] for n in order), split]))
    header = [*first.header, "set" if "split" in first.header else "split"]
    return replace(first, source=source, header=header, rows=rows)


def plain(name: str) -> str:
    """Return a column's name in lower case and without punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def is_like_path(name: str) -> bool:
    """Tell whether a name has a path's dot, index or function."""
    return not set(name).isdisjoint(".[(")


def path_root(name: str | None) -> str | None:
    """Return the key that a path starts from, or None for a name that leads into nothing."""
    root = _ROOT.match(name or "")
    return (root[1] or root[2]) if root else None


def path_step(key: str) -> str:
    """Return a key as a path spells it."""
    return key if key.isascii() and key.isidentifier() else json.dumps(key, ensure_ascii=False)


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the values below a path. A list of plain values is one, such as a set of captions."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(f"{path}.{path_step(str(key))}", item)
    elif isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        for number, item in enumerate(value[:_ITEMS_SHOWN]):
            yield from _leaves(f"{path}[{number}]", item)
    elif path_root(path):
        yield path, value
