"""A study's tables of measured numbers."""

from collections.abc import Callable
from dataclasses import replace

from bench.evidence.estimates import Difference, Estimate, coverage_note, missing_interval_note
from bench.evidence.verdicts import lead, reading
from bench.experiment.results import SIGNIFICANT, ResultRow, StudyResult
from bench.experiment.server import ServerResult
from bench.reporting.layout import Cell, Column, Table, TableRow

NOT_RUN = "not run"
NOT_COMPUTED = "not computed"
_HOLM = "p (Holm)"
_READING = "reading"
_LONE_MARK = "°"


def measured_table(result: StudyResult) -> Table:
    """Return the study's main table: its scores, then what its models report while decoding."""
    diagnostics = list(dict.fromkeys(name for row in result.rows for name in row.diagnostics))

    def cell(row: ResultRow, column: Column) -> Cell:
        if column.metric in diagnostics:
            return row.diagnostics.get(column.metric, "")
        return measured_cell(row, column)

    columns = score_columns(result) + [Column(name) for name in diagnostics]
    table = row_table(result, columns, cell)

    numbered, shared = _footnotes(result)
    lines = []
    for line, row in zip(table.rows, result.rows, strict=True):
        numbers = [place for place, note in enumerate(numbered, 1) if note in row.footnotes]
        lines.append(
            line._replace(footnotes=tuple(numbers), runs=tuple(row.runs), marks=_marks(row, result))
        )

    footnotes = (*numbered, *(f"Every model: {note}" for note in shared))
    ranked = frozenset(score_columns(result))
    return replace(
        table,
        rows=lines,
        footnotes=footnotes,
        ranked=ranked,
        lower_is_better=frozenset(result.lower_is_better),
        legend=_legend(lines, result),
    )


def comparison_table(result: StudyResult) -> Table | None:
    """Return each measured row's score minus the baseline row's, if there is any to compare."""
    rows = [row for row in result.rows if row.seeds]
    cells = [measured for row in rows for measured in row.measured.values()]
    if not any(measured.against_baseline for measured in cells):
        return None
    control = next(result.first_with_runs_of(row) for row in rows if row.baseline)

    def cell(row: ResultRow, column: Column) -> Cell:
        measured = row.measured[column.references]
        is_difference = column.metric not in (_HOLM, _READING)
        if measured.against_baseline is None or measured.holm_p is None:
            return (measured.missing or "baseline") if is_difference else ""
        if result.first_with_runs_of(row) is control:
            return "same run" if is_difference else ""
        if is_difference:
            return measured.against_baseline
        if column.metric == _READING:
            is_significant = measured.holm_p < SIGNIFICANT
            gain = lead(measured.against_baseline, result.metric not in result.lower_is_better)
            return reading(gain, is_significant, _lone_seeds(row, result))
        mark = _marks(row, result).get(Column(result.metric, column.references), "")
        return f"{measured.against_baseline.shown_p(measured.holm_p)} {mark}".strip()

    columns = _crossed([f"{result.metric} difference", _HOLM, _READING], result.references)
    return row_table(result.model_copy(update={"rows": rows}), columns, cell)


def server_table(result: StudyResult, servers: list[ServerResult]) -> Table:
    """Return the scores that the COCO test server gave, under the study's metrics."""
    columns = _crossed(result.metrics, ["c5", "c40"])
    rows = []
    for server in servers:
        heads = [server.label, " ".join(run[:8] for run in server.runs)]
        cells: list[Cell] = []
        for metric, references in columns:
            cells.append(server.scores.get(references, {}).get(metric, "not imported"))
        rows.append(TableRow("", heads, cells))
    return Table(["Model", "Runs"], columns, rows)


def interval_note(result: StudyResult) -> str:
    """Say what the table's intervals cover, and what else a reader of its numbers must know."""
    numbers: list[Estimate | Difference | None] = []
    notes = []
    for row in result.rows:
        first = result.first_with_runs_of(row)
        for measured in row.measured.values():
            numbers += [measured.scores.get(metric) for metric in result.metrics]
            if first is row:
                numbers.append(measured.against_baseline)
            notes += [f"Warning for {row.shown_label}: {text}" for text in measured.warnings]
        if first is not row:
            notes.append(f"{row.shown_label} is the same run as {first.shown_label}.")

    if result.has_older_tests:
        notes.append("With several seeds they are too wide, because an earlier version made them.")
    seeds = [row.seeds for row in result.rows if row.seeds] or [1]
    sentences = [coverage_note(*seeds), missing_interval_note(numbers), *dict.fromkeys(notes)]
    return " ".join(filter(None, sentences))


def score_columns(result: StudyResult) -> list[Column]:
    return _crossed(result.metrics, result.references)


def measured_cell(row: ResultRow, column: Column) -> Cell:
    """Return a row's score with its interval, or the reason why it has none."""
    measured = row.measured.get(column.references)
    if measured is None:
        return NOT_RUN
    return measured.missing or measured.scores.get(column.metric, NOT_COMPUTED)


def row_table(
    result: StudyResult, columns: list[Column], cell: Callable[[ResultRow, Column], Cell]
) -> Table:
    """Return a table with a line for each of the study's rows, whose cells `cell` fills.

    Rows that differ in the same settings get a column for each of those. Others get their label.
    """
    names = list(result.rows[0].settings)
    by_settings = all(not row.labelled and list(row.settings) == names for row in result.rows)
    lines = []
    for row in result.rows:
        heads = [row.shown_setting(name) for name in names] if by_settings else [row.shown_label]
        lines.append(TableRow(row.group, heads, [cell(row, column) for column in columns]))
    return Table(names if by_settings else ["Model"], columns, lines)


def _crossed(metrics: list[str], references: list[str]) -> list[Column]:
    return [Column(metric, label) for metric in metrics for label in references]


def _footnotes(result: StudyResult) -> tuple[list[str], list[str]]:
    """Return the notes on some of the models, which get numbers, and those on all of them."""
    rows = [row for row in result.rows if row.model or row.captioner]
    numbered = []
    shared = []
    for note in dict.fromkeys(note for row in rows for note in row.footnotes):
        if all(note in row.footnotes for row in rows):
            shared.append(note)
        else:
            numbered.append(note)
    return numbered, shared


def _marks(row: ResultRow, result: StudyResult) -> dict[Column, str]:
    """Return a mark for each score that differs from the baseline row's. A star takes seeds."""
    marks = {}
    for references, measured in row.measured.items():
        if measured.holm_p is not None and measured.holm_p < SIGNIFICANT:
            marks[Column(result.metric, references)] = (
                _LONE_MARK if _lone_seeds(row, result) else "*"
            )
    return marks


def _lone_seeds(row: ResultRow, result: StudyResult) -> int:
    """Count the sides of a row's comparison with the baseline row that have a lone seed."""
    return row.has_lone_seed + sum(other.has_lone_seed for other in result.rows if other.baseline)


def _legend(lines: list[TableRow], result: StudyResult) -> str:
    marks = {mark for line in lines for mark in line.marks.values()}
    baseline = next((row.shown_label for row in result.rows if row.baseline), "")
    differs = f"differs from {baseline} in {result.metric} (Holm-corrected p < 0.05)"
    sentences = [f"In {name}, lower is better." for name in result.lower_is_better]
    if "*" in marks:
        sentences.append(f"* {differs}.")
    if _LONE_MARK in marks:
        sentences.append(
            f"{_LONE_MARK} {differs}, but on one seed: that speaks of these weights, and not of "
            "the method."
        )
    return " ".join(sentences)
