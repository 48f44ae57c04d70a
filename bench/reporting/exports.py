"""A study's table as CSV and as Markdown. Text stays text."""

import csv
import io
import re
from collections.abc import Sequence
from typing import NamedTuple

from bench.evidence.facts import Estimate
from bench.experiment.table import StudyResult
from bench.reporting.layout import Column, ShownTable, TableRow, number
from bench.reporting.rows import shown_label
from bench.reporting.tables import measured_table
from bench.reporting.wording import data_name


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


def shown_rows(table: ShownTable) -> list[ShownRow]:
    shown = []
    last_group = ""
    for line, row in enumerate(table.rows):
        cells = []
        for place, (column, cell) in enumerate(zip(table.columns, row.cells, strict=True)):
            value = table.text(cell)
            interval = ""
            if isinstance(cell, Estimate):
                value = f"{cell.score:z.1f}"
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


def as_markdown(table: ShownTable, caption: str, notes: Sequence[str]) -> str:
    """Return the caption, the table and its notes, in GitHub's Markdown."""
    header = [_markdown(name) for name in table.heads + table.names]
    rows = [header, [":--"] * len(table.heads) + ["--:"] * len(table.columns)]
    for row in shown_rows(table):
        if row.starts_group:
            rows.append([f"*{_markdown(row.group)}*"] + [""] * (len(header) - 1))
        cells = [_markdown(head) for head in row.heads]
        for cell in row.cells:
            value = f"**{cell.value}**" if cell.is_best else _markdown(cell.value)
            cells.append(value + _markdown(f"{cell.mark} {cell.interval}"))
        rows.append(cells)

    lines = [_markdown(caption), ""]
    lines += [f"| {' | '.join(cells)} |" for cells in rows]
    lines += ["", _markdown(" ".join(notes)), ""]
    lines += [f"{place}. {_markdown(note)}" for place, note in enumerate(table.footnotes, 1)]
    return "\n".join(lines).strip() + "\n"


def _markdown(text: str) -> str:
    one_line = re.sub(r"\s+", " ", text)
    return re.sub(r"([\\`*_\[\]|<>&#~$])", r"\\\1", one_line).rstrip()


Line = dict[str, str | float | None]


def as_csv(result: StudyResult, notes: Sequence[str]) -> str:
    """Return a line for each row, in full precision.

    Unlike the page, it keeps the columns that have no numbers, for the programs that read it.
    """
    table = measured_table(result)
    places = range(len(table.rows))
    parts = [
        [_scores(place, table, result) for place in places],
        [_comparison(place, table, result) for place in places],
        [_remarks(place, table, result) | {"notes": " ".join(notes)} for place in places],
    ]

    # The fullest line comes first, so that each interval's columns stay beside their score.
    names: dict[str, None] = {}
    for lines in parts:
        for line in sorted(lines, key=len, reverse=True):
            names |= dict.fromkeys(line)

    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_no_formula, names))
    for scores, comparison, remarks in zip(*parts, strict=True):
        line = remarks | comparison | scores  # a setting or a metric keeps its name
        writer.writerow(_no_formula(line.get(name)) for name in names)
    return text.getvalue()


def pairs_as_csv(result: StudyResult) -> str:
    """Return a line for each pair of a ranked table."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["a", "b", "metric", "on", "difference", "low", "high", "p", "holm_p"])
    for pair in result.pairs:
        found = pair.difference
        names = [shown_label(result.rows[place]) for place in pair.rows]
        tested = [found.low, found.high, found.p, pair.holm_p] if found.has_interval else [None] * 4
        cells: list[str | float | None] = [
            *names,
            result.metric,
            pair.references,
            found.difference,
            *tested,
        ]
        writer.writerow(map(_no_formula, cells))
    return text.getvalue()


def _scores(place: int, table: ShownTable, result: StudyResult) -> Line:
    row = table.rows[place]
    line: Line = {"profile": result.profile, "data": data_name(result.data), "split": result.split}
    if not result.profile:
        line["split"] = None
    line["group"] = row.group
    line |= dict(zip(table.heads, row.heads, strict=True))
    for name, cell in zip(table.names, row.cells, strict=True):
        if isinstance(cell, Estimate):
            line |= cell.as_cells(name)
        else:
            line[name] = str(cell) if number(cell) is None else number(cell)
    return line | {"runs": " ".join(row.runs)}


def _comparison(place: int, table: ShownTable, result: StudyResult) -> Line:
    """Return a row's difference from its control row, with its p-values and its mark."""
    control = result.control_of(place)
    line: Line = {"control": None if control is None else shown_label(result.rows[control])}
    for references, measured in result.rows[place].measured.items():
        found = measured.against_control
        if found is None:
            continue
        name = f"{result.metric} {references}".strip()
        tested = {
            "difference low": found.low,
            "difference high": found.high,
            "p": found.p,
            "p (Holm)": measured.holm_p,
        }
        line[f"{name} difference"] = found.difference
        for ending, value in tested.items():
            line[f"{name} {ending}"] = value if found.has_interval else None
        line[f"{name} mark"] = table.rows[place].marks.get(Column(result.metric, references))
    return line


def _remarks(place: int, table: ShownTable, result: StudyResult) -> Line:
    row = result.rows[place]
    best = [name for column, name in enumerate(table.names) if (place, column) in table.best]
    return {
        "best in": "; ".join(best),
        "tags": " ".join(table.rows[place].tags),
        "training images": row.train_images,
        "seeds": row.seeds,
        "footnotes": " ".join(table.footnotes_of(place)),
    }


def _no_formula(value: str | float | None) -> str | float | None:
    """Quote text that starts like a formula, which a spreadsheet would run."""
    if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value):
        return f"'{value}"
    return value
