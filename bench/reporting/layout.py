"""A table's shape, apart from what it shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import pandas as pd

from bench.reporting.results import ALL_REFERENCES
from bench.scoring.scores import Difference, Estimate

Cell = Estimate | Difference | float | str


def number(cell: Cell) -> float | None:
    if isinstance(cell, Estimate | Difference):
        return cell.score if isinstance(cell, Estimate) else cell.difference
    return None if isinstance(cell, str) else cell


def spans(values: Sequence[Any]) -> list[tuple[Any, int]]:
    """Each run of equal neighbours, with its length."""
    return [(value, len(list(run))) for value, run in groupby(values)]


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


@dataclass(frozen=True)
class Table:
    heads: list[str]
    columns: list[Column]
    rows: list[TableRow]
    signed: bool = False
    footnotes: tuple[str, ...] = ()
    ranked: frozenset[Column] = frozenset()
    """The columns in which the highest is best."""
    legend: str = ""

    @property
    def names(self) -> list[str]:
        return [" ".join(column).strip() for column in self.columns]

    @cached_property
    def best(self) -> set[tuple[int, int]]:
        """Places of rows and columns. Cells that read the same are equally good."""
        found = set()
        for place, column in enumerate(self.columns):
            values = {n: number(row.cells[place]) for n, row in enumerate(self.rows)}
            shown = {n: float(f"{value:.1f}") for n, value in values.items() if value is not None}
            if column in self.ranked and len(shown) > 1:
                top = max(shown.values())
                found |= {(n, place) for n, value in shown.items() if value == top}
        return found

    def text(self, cell: Cell) -> str:
        return (
            format(cell, "+.1f" if self.signed else ".1f") if isinstance(cell, float) else str(cell)
        )

    def __str__(self) -> str:
        names = self.heads + self.names
        lines = [[*row.heads, *map(self.text, row.cells)] for row in self.rows]
        return pd.DataFrame(lines, columns=names).to_string(index=False)
