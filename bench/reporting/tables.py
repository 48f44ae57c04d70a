"""A study's tables of measured numbers."""

from collections.abc import Callable
from dataclasses import replace

from bench.reporting.layout import Cell, Column, Table, TableRow
from bench.reporting.results import ResultRow, StudyResult
from bench.reporting.server import ServerResult
from bench.scoring.scores import Difference, Estimate, coverage_note, missing_interval_note

NOT_RUN = "not run"
NOT_COMPUTED = "not computed"
_HOLM = "p (Holm)"


def measured_table(result: StudyResult) -> Table:
    diagnostics = list(dict.fromkeys(name for row in result.rows for name in row.diagnostics))
    table = row_table(
        result,
        score_columns(result) + [Column(name) for name in diagnostics],
        lambda row, column: (
            row.diagnostics.get(column.metric, "")
            if column.metric in diagnostics
            else measured_cell(row, column)
        ),
    )
    run = [row for row in result.rows if row.model]
    notes = list(dict.fromkeys(note for row in run for note in row.footnotes))
    shared = [note for note in notes if all(note in row.footnotes for row in run)]
    marked = [note for note in notes if note not in shared]
    rows = [
        line._replace(
            footnotes=tuple(n for n, note in enumerate(marked, 1) if note in row.footnotes),
            runs=tuple(row.runs),
            marks={
                Column("CIDEr", references): "*"
                for references, measured in row.measured.items()
                if measured.holm_p is not None and measured.holm_p < 0.05
            },
        )
        for line, row in zip(table.rows, result.rows, strict=True)
    ]
    footnotes = (*marked, *(f"Every model: {note}" for note in shared))
    legend = " ".join(
        f"* differs from {row.shown_label} in CIDEr (Holm-corrected p < 0.05)."
        for row in result.rows
        if row.baseline and any(line.marks for line in rows)
    )
    ranked = frozenset(score_columns(result))
    return replace(table, rows=rows, footnotes=footnotes, ranked=ranked, legend=legend)


def comparison_table(result: StudyResult) -> Table | None:
    """Each measured row's CIDEr minus the baseline row's."""
    rows = [row for row in result.rows if row.seeds]
    if not any(m.against_baseline for row in rows for m in row.measured.values()):
        return None
    control = next(result.first_with_runs_of(row) for row in rows if row.baseline)

    def cell(row: ResultRow, column: Column) -> Cell:
        measured = row.measured[column.references]
        if measured.against_baseline is None or measured.holm_p is None:
            return "" if column.metric == _HOLM else measured.missing or "baseline"
        if result.first_with_runs_of(row) is control:
            return "" if column.metric == _HOLM else "same run"
        if column.metric != _HOLM:
            return measured.against_baseline
        return measured.against_baseline.shown_p(measured.holm_p) + (
            " *" if measured.holm_p < 0.05 else ""
        )

    columns = [
        Column(name, refs) for name in ("CIDEr difference", _HOLM) for refs in result.references
    ]
    return row_table(result.model_copy(update={"rows": rows}), columns, cell)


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
    """Say what the table's intervals cover, and what else a reader of its numbers must know."""
    figures: list[Estimate | Difference | None] = []
    notes = []
    for row in result.rows:
        first = result.first_with_runs_of(row)
        for measured in row.measured.values():
            figures += [measured.scores.get(metric) for metric in result.metrics]
            figures += [measured.against_baseline] if first is row else []
            notes += [f"Warning for {row.shown_label}: {text}" for text in measured.warnings]
        if first is not row:
            notes.append(f"{row.shown_label} is the same run as {first.shown_label}.")
    coverage = coverage_note(*([row.seeds for row in result.rows if row.seeds] or [1]))
    return " ".join(filter(None, [coverage, missing_interval_note(figures), *dict.fromkeys(notes)]))


def score_columns(result: StudyResult) -> list[Column]:
    return [Column(metric, refs) for metric in result.metrics for refs in result.references]


def measured_cell(row: ResultRow, column: Column) -> Cell:
    if (measured := row.measured.get(column.references)) is None:
        return NOT_RUN
    return measured.missing or measured.scores.get(column.metric, NOT_COMPUTED)


def row_table(
    result: StudyResult, columns: list[Column], cell: Callable[[ResultRow, Column], Cell]
) -> Table:
    """Rows that differ in the same settings get a column for each. Others get their label."""
    names = list(result.rows[0].settings)
    by_settings = all(not row.labelled and list(row.settings) == names for row in result.rows)
    rows = [
        TableRow(
            row.group,
            [row.shown_setting(name) for name in names] if by_settings else [row.shown_label],
            [cell(row, column) for column in columns],
        )
        for row in result.rows
    ]
    return Table(names if by_settings else ["Model"], columns, rows)
