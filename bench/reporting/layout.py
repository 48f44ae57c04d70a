"""A table's shape, apart from what it shows."""

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from bench.reporting.results import ALL_REFERENCES
from bench.scoring.scores import Difference, Estimate

Cell = Estimate | Difference | float | str


class Column(NamedTuple):
    metric: str
    references: str = ALL_REFERENCES


class TableRow(NamedTuple):
    group: str
    heads: list[str]
    cells: list[Cell]
    footnotes: tuple[int, ...] = ()
    """Places in the table's footnotes, from 1."""


@dataclass(frozen=True)
class Table:
    heads: list[str]
    columns: list[Column]
    rows: list[TableRow]
    signed: bool = False
    footnotes: tuple[str, ...] = ()

    def text(self, cell: Cell) -> str:
        return (
            format(cell, "+.1f" if self.signed else ".1f") if isinstance(cell, float) else str(cell)
        )

    def __str__(self) -> str:
        names = [*self.heads, *(" ".join(column).strip() for column in self.columns)]
        lines = [[*row.heads, *map(self.text, row.cells)] for row in self.rows]
        return pd.DataFrame(lines, columns=names).to_string(index=False)
