"""A table's shape, apart from what it shows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import pandas as pd

from bench.evidence.estimates import Difference, Estimate
from bench.experiment.results import ALL_REFERENCES

Cell = Estimate | Difference | float | str

CODE_SPAN = re.compile(r"`([^`\s][^`]*)`")
EVERY_MODEL = "Every model: "
"""Starts a footnote that no row needs to point to."""


def number(cell: Cell) -> float | None:
    """Return the number that a cell shows first, or None for text."""
    if isinstance(cell, Estimate):
        return cell.score
    if isinstance(cell, Difference):
        return cell.difference
    return None if isinstance(cell, str) else cell


def spans(values: Sequence[Any]) -> list[tuple[Any, int]]:
    """Return each stretch of equal neighbours as its value and its length."""
    return [(value, len(list(stretch))) for value, stretch in groupby(values)]


class Column(NamedTuple):
    metric: str
    references: str = ALL_REFERENCES


class TableRow(NamedTuple):
    group: str
    heads: list[str]
    cells: list[Cell]
    footnotes: tuple[int, ...] = ()
    """Places in the table's footnotes, from 1."""
    runs: tuple[str, ...] = ()
    marks: Mapping[Column, str] = {}
    """Signs that the table's `legend` explains."""
    tags: tuple[str, ...] = ()
    """Words beside its name, such as "control"."""
    name: str = ""
    """One short name, where it has several heads."""


@dataclass(frozen=True)
class Table:
    heads: list[str]
    columns: list[Column]
    rows: list[TableRow]
    signed: bool = False
    footnotes: tuple[str, ...] = ()
    ranked: frozenset[Column] = frozenset()
    """The columns whose best cell is marked."""
    lower_is_better: frozenset[str] = frozenset()
    """The metrics whose best cell is the lowest."""
    legend: str = ""
    left_out: str = ""
    """Says which columns were left out for having no numbers."""

    @property
    def names(self) -> list[str]:
        return [" ".join(column).strip() for column in self.columns]

    @cached_property
    def best(self) -> set[tuple[int, int]]:
        """The row and column of each best cell. Cells that read the same are equally good."""
        found = set()
        for place, column in enumerate(self.columns):
            shown = {}
            for line, row in enumerate(self.rows):
                value = number(row.cells[place])
                if value is not None:
                    shown[line] = float(f"{value:.1f}")
            if column in self.ranked and len(shown) > 1:
                best_of = min if column.metric in self.lower_is_better else max
                top = best_of(shown.values())
                found |= {(line, place) for line, value in shown.items() if value == top}
        return found

    def footnotes_of(self, line: int) -> list[str]:
        """Return the footnotes that a row points to, and those on every model."""
        notes = []
        for place, note in enumerate(self.footnotes, 1):
            is_shared = note.startswith(EVERY_MODEL) and self.rows[line].runs
            if is_shared or place in self.rows[line].footnotes:
                notes.append(note)
        return notes

    def text(self, cell: Cell) -> str:
        if isinstance(cell, float):
            return format(cell, "+.1f" if self.signed else ".1f")
        return str(cell)

    def __str__(self) -> str:
        names = self.heads + self.names
        lines = [[*row.heads, *map(self.text, row.cells)] for row in self.rows]
        return pd.DataFrame(lines, columns=names).to_string(index=False)
