"""A study's table as CSV, with all that its page says of each row."""

import csv
import io
import re
from collections.abc import Sequence

from bench.evidence.estimates import Estimate
from bench.experiment.results import StudyResult
from bench.reporting.layout import Column, Table, number
from bench.reporting.tables import measured_table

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


def _scores(place: int, table: Table, result: StudyResult) -> Line:
    row = table.rows[place]
    line: Line = {"profile": result.profile, "data": result.data.name, "split": result.split}
    line["group"] = row.group
    line |= dict(zip(table.heads, row.heads, strict=True))
    for name, cell in zip(table.names, row.cells, strict=True):
        if isinstance(cell, Estimate):
            line |= cell.as_cells(name)
        else:
            line[name] = cell if isinstance(cell, str) else number(cell)
    return line | {"runs": " ".join(row.runs)}


def _comparison(place: int, table: Table, result: StudyResult) -> Line:
    """Return a row's difference from its control row, with its p-values and its mark."""
    control = result.control_of(place)
    line: Line = {"control": None if control is None else result.rows[control].shown_label}
    for references, measured in result.rows[place].measured.items():
        found = measured.against_baseline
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


def _remarks(place: int, table: Table, result: StudyResult) -> Line:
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
