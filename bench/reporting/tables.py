"""A study's tables. Measured and published numbers never share one."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from bench.errors import UserError
from bench.reporting.layout import Cell, Column, Table, TableRow
from bench.reporting.results import KARPATHY_SPLIT, ResultRow, StudyResult
from bench.reporting.server import ServerResult
from bench.scoring.scores import Estimate, coverage_note, shown_p

NOT_RUN = "not run"
NOT_COMPUTED = "not computed"
NOT_PUBLISHED = "-"
_HOLM = "p (Holm)"
_COLUMNS = ["paper", "table", "split", "stage", "group", "row", "metric", "refs", "value"]


def measured_table(result: StudyResult) -> Table:
    diagnostics = list(dict.fromkeys(name for row in result.rows for name in row.diagnostics))
    table = _table(
        result,
        _score_columns(result) + [Column(name) for name in diagnostics],
        lambda row, column: (
            row.diagnostics.get(column.metric, "")
            if column.metric in diagnostics
            else _measured(row, column)
        ),
    )
    run = [row for row in result.rows if row.model]
    notes = list(dict.fromkeys(note for row in run for note in row.notes))
    shared = [note for note in notes if all(note in row.notes for row in run)]
    marked = [note for note in notes if note not in shared]
    rows = [
        line._replace(footnotes=tuple(n for n, note in enumerate(marked, 1) if note in row.notes))
        for line, row in zip(table.rows, result.rows, strict=True)
    ]
    footnotes = (*marked, *(f"Every model: {note}" for note in shared))
    return replace(table, rows=rows, footnotes=footnotes)


def comparison_table(result: StudyResult) -> Table | None:
    """Each measured row's CIDEr minus the baseline row's."""
    rows = [row for row in result.rows if row.seeds]
    if not any(m.against_baseline for row in rows for m in row.measured.values()):
        return None

    def cell(row: ResultRow, column: Column) -> Cell:
        measured = row.measured[column.references]
        if measured.against_baseline is None or measured.holm_p is None:
            return "" if column.metric == _HOLM else measured.missing or "baseline"
        if column.metric != _HOLM:
            return measured.against_baseline
        return shown_p(measured.holm_p) + (" *" if measured.holm_p < 0.05 else "")

    columns = [
        Column(name, refs) for name in ("CIDEr difference", _HOLM) for refs in result.references
    ]
    return _table(result.model_copy(update={"rows": rows}), columns, cell)


def server_table(result: StudyResult, servers: list[ServerResult]) -> Table:
    columns = [Column(metric, refs) for metric in result.metrics for refs in ("c5", "c40")]
    rows = [
        TableRow(
            "",
            [server.label, " ".join(run[:8] for run in server.runs)],
            [server.scores.get(refs, {}).get(metric, "not imported") for metric, refs in columns],
        )
        for server in servers
    ]
    return Table(["Model", "Runs"], columns, rows)


def interval_note(result: StudyResult) -> str:
    return coverage_note(*([row.seeds for row in result.rows if row.seeds] or [1]))


def published_table(result: StudyResult, published: pd.DataFrame) -> Table:
    """The paper's own rows, whichever of them were run."""
    values, columns = _values(published), _score_columns(result)
    groups = dict(zip(published["row"], published["group"], strict=True))
    settings = {
        label: dict(part.split("=", 1) for part in label.split() if "=" in part) for label in groups
    }
    rows = [
        TableRow(
            group,
            list(settings[label].values()) or [label],
            [values.get((label, *_published_key(column)), NOT_PUBLISHED) for column in columns],
        )
        for label, group in groups.items()
    ]
    return Table(list(next(iter(settings.values()))) or ["Model"], columns, rows)


def difference_table(result: StudyResult, published: pd.DataFrame) -> Table | None:
    """Measured minus published, only where both come from the same data: the `paper` profile on
    the Karpathy split. The online tables' test images are not public, so they never qualify."""
    same_data = result.data.images == KARPATHY_SPLIT
    same_split = set(published["split"]) == {f"karpathy-{result.split}"}
    if not (result.profile == "paper" and same_data and same_split):
        return None
    values = _values(published)

    def difference(row: ResultRow, column: Column) -> Cell:
        ours, theirs = _measured(row, column), values.get((row.label, *_published_key(column)))
        if not isinstance(ours, Estimate):
            return ours
        return NOT_PUBLISHED if theirs is None else ours.score - theirs

    return replace(_table(result, _score_columns(result), difference), signed=True)


def read_published(path: Path, result: StudyResult) -> pd.DataFrame | None:
    """The published numbers of the table that a study reproduces."""
    if (table := result.published) is None:
        return None
    try:
        types: dict[Any, Any] = {"table": int, "value": float}
        numbers = pd.read_csv(path, usecols=_COLUMNS, dtype=types, keep_default_na=False)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read the published numbers in {path}: {error}") from error
    numbers = numbers[(numbers["paper"] == table.paper) & (numbers["table"] == table.table)]
    if numbers.empty:
        raise UserError(f"{path} has no numbers of {table.paper} Table {table.table}.")
    return numbers


def _score_columns(result: StudyResult) -> list[Column]:
    return [Column(metric, refs) for metric in result.metrics for refs in result.references]


def _published_key(column: Column) -> tuple[str, str]:
    return column.metric, column.references or "c5"  # the Karpathy split has five references


def _values(published: pd.DataFrame) -> dict[tuple[str, str, str], float]:
    keys = zip(published["row"], published["metric"], published["refs"], strict=True)
    return dict(zip(keys, published["value"], strict=True))


def _measured(row: ResultRow, column: Column) -> Cell:
    if (measured := row.measured.get(column.references)) is None:
        return NOT_RUN
    return measured.missing or measured.scores.get(column.metric, NOT_COMPUTED)


def _table(
    result: StudyResult, columns: list[Column], cell: Callable[[ResultRow, Column], Cell]
) -> Table:
    """Rows that differ in the same settings get a column for each. Others get their label."""
    names = list(result.rows[0].settings)
    by_settings = all(not row.labelled and list(row.settings) == names for row in result.rows)
    rows = [
        TableRow(
            row.group,
            [_setting(row, name) for name in names] if by_settings else [_label(row)],
            [cell(row, column) for column in columns],
        )
        for row in result.rows
    ]
    return Table(names if by_settings else ["Model"], columns, rows)


def _setting(row: ResultRow, name: str) -> str:
    stand_in = f" (for {row.stands_for[name]})" if name in row.stands_for else ""
    return f"{row.settings[name]}{stand_in}"


def _label(row: ResultRow) -> str:
    stand_ins = ", ".join(f"{name}={row.settings[name]}" for name in row.stands_for)
    return f"{row.label} (run at {stand_ins})" if stand_ins else row.label
