"""A study's tables of measured numbers."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from bench.doubts import AS_IS
from bench.evidence.estimates import Difference, Estimate, coverage_note, missing_interval_note
from bench.evidence.verdicts import lead, reading
from bench.experiment.results import SIGNIFICANT, ResultRow, StudyResult
from bench.experiment.server import ServerResult
from bench.reporting.layout import CODE_SPAN, EVERY_MODEL, Cell, Column, Table, TableRow
from bench.reporting.wording import doubt_text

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
    for place, (line, row) in enumerate(zip(table.rows, result.rows, strict=True)):
        numbers = [number for number, note in enumerate(numbered, 1) if note in row.footnotes]
        marks = _marks(place, result)
        lines.append(line._replace(footnotes=tuple(numbers), runs=tuple(row.runs), marks=marks))

    notes = [*numbered, *(EVERY_MODEL + note for note in shared)]
    footnotes = tuple(CODE_SPAN.sub(r"\1", note) for note in notes)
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
    """Return each measured row's score minus its control row's, if there is any to compare."""
    cells = [measured for row in result.rows for measured in row.measured.values()]
    if not any(measured.against_baseline for measured in cells):
        return None
    columns = _crossed([f"{result.metric} difference", _HOLM, _READING], result.references)
    table = row_table(result, columns, lambda row, column: "")

    lines = []
    for place, line in enumerate(table.rows):
        if result.rows[place].seeds:
            compared = [_comparison_cell(place, column, result) for column in columns]
            lines.append(line._replace(cells=compared))
    return replace(table, rows=lines)


def _comparison_cell(place: int, column: Column, result: StudyResult) -> Cell:
    row = result.rows[place]
    control = result.control_of(place)
    measured = row.measured[column.references]
    is_difference = column.metric not in (_HOLM, _READING)
    if control is None or measured.against_baseline is None or measured.holm_p is None:
        absence = measured.missing or ("control" if control is None else "")
        return absence if is_difference else ""
    if result.first_with_runs_of(row) is result.first_with_runs_of(result.rows[control]):
        return "same run" if is_difference else ""

    if is_difference:
        return measured.against_baseline
    if column.metric == _READING:
        is_significant = measured.holm_p < SIGNIFICANT
        gain = lead(measured.against_baseline, result.metric not in result.lower_is_better)
        return reading(gain, is_significant, _lone_seeds(place, result))
    mark = _marks(place, result).get(Column(result.metric, column.references), "")
    return f"{measured.against_baseline.shown_p(measured.holm_p)} {mark}".strip()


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


def doubt_notes(result: StudyResult) -> list[str]:
    """Say what is doubtful about the table's data and rows, and if they differ in precision."""
    notes = [doubt_text(doubt) for doubt in result.data.doubts]
    by_doubt = defaultdict(list)
    by_precision = defaultdict(list)
    for row in result.rows:
        for doubt in dict.fromkeys(row.doubts):
            by_doubt[doubt].append(result.distinct_label(row))
        if row.precisions:
            by_precision[" and ".join(row.precisions)].append(result.distinct_label(row))
    notes += [f"{doubt_text(doubt)} ({'; '.join(labels)})" for doubt, labels in by_doubt.items()]

    if len({precision for row in result.rows for precision in row.precisions}) > 1:
        parts = [f"{name} for {'; '.join(labels)}" for name, labels in by_precision.items()]
        notes.append(f"This table mixes precisions: {'. '.join(parts)}.")
    return notes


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
    controls = result.controls
    lines = []
    for place, row in enumerate(result.rows):
        heads = [row.shown_setting(name) for name in names] if by_settings else [row.shown_label]
        is_as_is = any(doubt.stops for doubt in [*result.data.doubts, *row.doubts])
        applies = {"control": place in controls, "outdated": row.is_outdated, AS_IS: is_as_is}
        tags = tuple(tag for tag in applies if applies[tag])
        cells = [cell(row, column) for column in columns]
        lines.append(TableRow(row.group, heads, cells, tags=tags, name=result.distinct_label(row)))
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


def _marks(place: int, result: StudyResult) -> dict[Column, str]:
    """Return a mark for each score that differs from the control row's. A star takes seeds."""
    marks = {}
    for references, measured in result.rows[place].measured.items():
        if measured.holm_p is not None and measured.holm_p < SIGNIFICANT:
            mark = _LONE_MARK if _lone_seeds(place, result) else "*"
            marks[Column(result.metric, references)] = mark
    return marks


def _lone_seeds(place: int, result: StudyResult) -> int:
    """Count the sides of a row's comparison with its control row that have a lone seed."""
    sides = [place, result.control_of(place)]
    return sum(result.rows[side].has_lone_seed for side in sides if side is not None)


def _legend(lines: list[TableRow], result: StudyResult) -> str:
    sentences = [f"In {name}, lower is better." for name in result.lower_is_better]
    controls = [result.distinct_label(result.rows[place]) for place in sorted(result.controls)]
    if len(controls) > 1:
        for place in sorted(result.controls):
            rows = [row for at, row in enumerate(result.rows) if result.control_of(at) == place]
            names = "; ".join(row.shown_label for row in rows)
            sentences.append(f"{result.rows[place].shown_label} is the control row of {names}.")

    marks = {mark for line in lines for mark in line.marks.values()}
    control = controls[0] if len(controls) == 1 else "its control row"
    differs = f"differs from {control} in {result.metric} (Holm-corrected p < 0.05)"
    if "*" in marks:
        sentences.append(f"* {differs}.")
    if _LONE_MARK in marks:
        sentences.append(
            f"{_LONE_MARK} {differs}, but on one seed: that speaks of these weights, and not of "
            "the method."
        )
    return " ".join(sentences)
