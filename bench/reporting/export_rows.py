"""A table's rows as the Markdown and LaTeX exports show them, before any text is escaped."""

from typing import NamedTuple

from bench.evidence.estimates import Estimate
from bench.reporting.layout import Table, TableRow


class ShownCell(NamedTuple):
    value: str
    is_best: bool
    mark: str
    interval: str


class ShownRow(NamedTuple):
    group: str
    starts_group: bool
    heads: list[str]
    cells: list[ShownCell]


def shown_rows(table: Table) -> list[ShownRow]:
    shown = []
    last_group = ""
    for line, row in enumerate(table.rows):
        cells = []
        for place, (column, cell) in enumerate(zip(table.columns, row.cells, strict=True)):
            value = table.text(cell)
            interval = ""
            if isinstance(cell, Estimate):
                value = f"{cell.score:.1f}"
                interval = cell.spread
            is_best = (line, place) in table.best
            cells.append(ShownCell(value, is_best, row.marks.get(column, ""), interval))

        starts_group = row.group not in ("", last_group)
        shown.append(ShownRow(row.group, starts_group, _heads(row), cells))
        last_group = row.group
    return shown


def _heads(row: TableRow) -> list[str]:
    """Return a row's labels, with its tags and the numbers of its footnotes after the last."""
    tags = "".join(f" ({tag})" for tag in row.tags)
    numbers = f" [{','.join(map(str, row.footnotes))}]" if row.footnotes else ""
    return [*row.heads[:-1], row.heads[-1] + tags + numbers]
