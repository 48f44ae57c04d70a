"""A table's shape, apart from what it shows, and the one way to print one on a terminal."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, Literal, NamedTuple

from bench.evidence.facts import Difference, Estimate, signed
from bench.experiment.table import ALL_REFERENCES


class Absent(NamedTuple):
    """A cell without a number."""

    reason: Literal[
        "not run",
        "not computed",
        "unreported",
        "pending",
        "failed",
        "few references",
        "no references",
    ]
    references: int | None = None
    """How many it would take."""

    @property
    def is_of_whole_row(self) -> bool:
        return self.reason in ("not run", "pending", "failed")

    def __str__(self) -> str:
        if self.reason == "few references":
            return f"needs {self.references} references"
        return "" if self.reason == "unreported" else self.reason


class PValue(NamedTuple):
    p: float | None
    """None where nothing varied."""
    text: str

    def __str__(self) -> str:
        return self.text


Cell = Estimate | Difference | PValue | Absent | float | str

CODE_SPAN = re.compile(r"`([^`\s][^`]*)`")


def number(cell: Cell) -> float | None:
    """Return the number that a cell shows first, or None for text."""
    if isinstance(cell, Estimate):
        return cell.score
    if isinstance(cell, Difference):
        return cell.difference
    if isinstance(cell, PValue):
        return cell.p
    return None if isinstance(cell, str | Absent) else cell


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
    latex: str = ""
    """The user's own LaTeX for the start of its first head, which is `label`."""
    label: str = ""

    @property
    def is_absent(self) -> bool:
        return isinstance(self.cells[0], Absent) and self.cells[0].is_of_whole_row


@dataclass(frozen=True)
class ShownTable:
    heads: list[str]
    columns: list[Column]
    rows: list[TableRow]
    signed: bool = False
    footnotes: tuple[str, ...] = ()
    shared_footnotes: int = 0
    """So many of the last footnotes hold of every model, and no row points to them."""
    ranked: frozenset[Column] = frozenset()
    """The columns whose best cell is marked."""
    lower_is_better: frozenset[str] = frozenset()
    """The metrics whose best cell is the lowest."""
    lead: str = ""
    """The metric whose columns come first on a narrow screen."""
    legend: str = ""
    left_out: str = ""
    """Says which columns were left out for having no numbers."""

    @property
    def names(self) -> list[str]:
        return [" ".join(column).strip() for column in self.columns]

    @property
    def marks(self) -> set[str]:
        return {mark for row in self.rows for mark in row.marks.values()}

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
            is_shared = place > len(self.footnotes) - self.shared_footnotes and self.rows[line].runs
            if is_shared or place in self.rows[line].footnotes:
                notes.append(note)
        return notes

    def text(self, cell: Cell) -> str:
        if isinstance(cell, float):
            return signed(cell) if self.signed else f"{cell:z.1f}"
        return str(cell)

    def __str__(self) -> str:
        names = self.heads + self.names
        lines = [names]
        for row in self.rows:
            marks = [row.marks.get(column, "") for column in self.columns]
            texts = map(self.text, row.cells)
            lines.append([*row.heads, *map(_with_mark, texts, marks)])
        return _aligned(lines)


def _with_mark(text: str, mark: str) -> str:
    score, space, rest = text.partition(" ")
    return f"{score}{mark}{space}{rest}"


def columns(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return the rows under a header of their keys, with each column aligned on the left."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names]
    for row in rows:
        lines.append([_cell(row.get(name)) for name in names])
    return _aligned(lines)


def _aligned(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def by_metric(systems: Mapping[str, Mapping[str, Any]]) -> str:
    """Return a table with a line for each metric, and a column for each system."""
    rows: dict[str, dict[str, Any]] = {}
    for system, scores in systems.items():
        for metric, score in scores.items():
            rows.setdefault(metric, {"": metric})[system] = score
    return columns(list(rows.values()))


def _cell(value: Any) -> str:
    if value is None:
        return "-"
    return f"{value:z.1f}" if isinstance(value, float) else str(value)
