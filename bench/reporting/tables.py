"""A study's tables, with all that their readers must be told."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from dataclasses import replace
from typing import Any

from bench.doubts import AS_IS, Doubt
from bench.evidence.facts import Difference, Estimate, lead
from bench.experiment.published import ServerResult
from bench.experiment.table import (
    SIGNIFICANT,
    HubCaptioner,
    Measured,
    ResultRow,
    StudyResult,
    Trial,
)
from bench.reporting.differences import difference_notes
from bench.reporting.layout import CODE_SPAN, Absent, Cell, Column, PValue, ShownTable, TableRow
from bench.reporting.rows import distinct_label, footnotes_on, shown_label, shown_setting
from bench.reporting.wording import (
    coverage_note,
    data_name,
    doubt_text,
    images_text,
    missing_interval_note,
    reading,
    slice_notes,
    unresampled_note,
)

_HOLM = "p (Holm)"
_READING = "reading"
_LONE_MARK = "°"


def measured_table(result: StudyResult) -> ShownTable:
    """Return the study's main table: its scores, then what its models report while decoding."""
    diagnostics = list(dict.fromkeys(name for row in result.rows for name in row.diagnostics))

    def cell(row: ResultRow, column: Column) -> Cell:
        if column.metric in diagnostics:
            return row.diagnostics.get(column.metric, Absent("unreported"))
        return measured_cell(row, column, result)

    columns = score_columns(result) + [Column(name) for name in diagnostics]
    table = row_table(result, columns, cell)

    numbered, shared = _footnotes(result)
    lines = []
    for place, (line, row) in enumerate(zip(table.rows, result.rows, strict=True)):
        numbers = [number for number, note in enumerate(numbered, 1) if note in footnotes_on(row)]
        marks = _marks(place, result)
        lines.append(line._replace(footnotes=tuple(numbers), runs=tuple(row.runs), marks=marks))

    notes = [*numbered, *(f"Every model: {note}" for note in shared)]
    footnotes = tuple(CODE_SPAN.sub(r"\1", note) for note in notes)
    ranked = frozenset(score_columns(result))
    return replace(
        table,
        rows=lines,
        footnotes=footnotes,
        shared_footnotes=len(shared),
        ranked=ranked,
        lower_is_better=frozenset(result.lower_is_better),
        legend=_legend(lines, result),
    )


def comparison_table(result: StudyResult) -> ShownTable | None:
    """Return each measured row's score minus its control row's, if there is any to compare."""
    cells = [measured for row in result.rows for measured in row.measured.values()]
    if result.is_ranked or not any(measured.against_control for measured in cells):
        return None
    columns = _crossed([f"{result.metric} difference", _HOLM, _READING], result.labels)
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
    measured = row.measured.get(column.references, Measured())
    is_difference = column.metric not in (_HOLM, _READING)
    if control is None or measured.against_control is None or measured.holm_p is None:
        scoring = row.scorings.get(column.references)
        if scoring is None:
            return Absent("not run") if is_difference else ""
        if scoring.missing and is_difference:
            return Absent(scoring.missing, result.references.get(column.references))
        return "control" if control is None and is_difference else ""
    if result.first_with_runs_of(row) is result.first_with_runs_of(result.rows[control]):
        return "same run" if is_difference else ""

    if is_difference:
        return measured.against_control
    if column.metric == _READING:
        is_significant = measured.holm_p < SIGNIFICANT
        gain = lead(measured.against_control, result.metric not in result.lower_is_better)
        return reading(gain, is_significant, _lone_seeds(place, result))
    mark = _marks(place, result).get(Column(result.metric, column.references), "")
    text = f"{measured.against_control.shown_p(measured.holm_p)} {mark}".strip()
    return PValue(measured.holm_p if measured.against_control.has_interval else None, text)


def server_table(result: StudyResult, servers: list[ServerResult]) -> ShownTable:
    """Return the scores that the COCO test server gave, under the study's metrics."""
    columns = _crossed(result.metrics, ["c5", "c40"])
    rows = []
    for server in servers:
        heads = [server.label, " ".join(run[:8] for run in server.runs)]
        cells: list[Cell] = []
        for metric, references in columns:
            cells.append(server.scores.get(references, {}).get(metric, "not imported"))
        rows.append(TableRow("", heads, cells))
    return ShownTable(["Model", "Runs"], columns, rows)


def interval_note(result: StudyResult) -> str:
    """Say what the table's intervals cover, and what else a reader of its numbers must know."""
    numbers: list[Estimate | Difference | None] = []
    notes = []
    for row in result.rows:
        first = result.first_with_runs_of(row)
        for measured in row.measured.values():
            resampled = [name for name in result.metrics if name not in result.without_interval]
            numbers += [measured.scores.get(metric) for metric in resampled]
            if first is row:
                numbers.append(measured.against_control)
        if first is not row:
            notes.append(f"{shown_label(row)} is the same run as {shown_label(first)}.")

    if result.has_older_tests:
        notes.append("With several seeds they are too wide, because an earlier version made them.")
    seeds = [row.seeds for row in result.rows if row.seeds] or [1]
    sentences = [coverage_note(*seeds), missing_interval_note(numbers), *dict.fromkeys(notes)]
    sentences.append(unresampled_note(result.without_interval))
    return " ".join(filter(None, sentences))


def doubt_notes(result: StudyResult, noted: Container[str] = ()) -> list[str]:
    """Say what is doubtful about the table's data and rows.

    A doubt whose sentence is `noted` already is left out.
    """
    by_doubt: dict[Doubt, list[str]] = {doubt: [] for doubt in result.data.doubts}
    for label, other in result.datasets.items():
        for doubt in other.data.doubts:
            by_doubt.setdefault(doubt, []).append(label)
    for row in result.rows:
        for doubt in dict.fromkeys(row.doubts):
            by_doubt.setdefault(doubt, []).append(distinct_label(row, result))

    notes = []
    for doubt, labels in by_doubt.items():
        text = doubt_text(doubt)
        if text not in noted:
            notes.append(f"{text} ({'; '.join(labels)})" if labels else text)
    return notes


def score_columns(result: StudyResult) -> list[Column]:
    """Return each metric's columns side by side: the whole split's, and then the further ones."""
    metrics = dict.fromkeys(name for label in result.labels for name in result.metrics_on(label))
    crossed = _crossed(list(metrics), result.labels)
    return [column for column in crossed if column.metric in result.metrics_on(column.references)]


def further_notes(result: StudyResult) -> list[str]:
    """Say what the columns of slices and other datasets are."""
    notes = slice_notes(result.slices)
    for label, other in result.datasets.items():
        size = other.data.images[other.split]
        notes.append(
            f"{label} is the {other.split} split of {data_name(other.data)} ({size:,} images). No "
            "row was trained on it here, and CIDEr has its document frequencies."
        )
    return notes


def measured_cell(row: ResultRow, column: Column, result: StudyResult) -> Cell:
    """Return a row's score with its interval, or the reason why it has none."""
    scoring = row.scorings.get(column.references)
    if scoring is None:
        return Absent("not run")
    if scoring.missing:
        return Absent(scoring.missing, result.references.get(column.references))
    scores = row.measured.get(column.references, Measured()).scores
    return scores.get(column.metric, Absent("not computed"))


def row_table(
    result: StudyResult, columns: list[Column], cell: Callable[[ResultRow, Column], Cell]
) -> ShownTable:
    """Return a table with a line for each of the study's rows, whose cells `cell` fills.

    Rows that differ in the same settings get a column for each of those. Others get their label.
    """
    names = list(result.rows[0].settings)
    by_settings = all(not row.labelled and list(row.settings) == names for row in result.rows)
    controls = result.controls
    lines = []
    for place, row in enumerate(result.rows):
        heads = [shown_setting(row, name) for name in names] if by_settings else [shown_label(row)]
        doubts = [doubt for other in result.datasets.values() for doubt in other.data.doubts]
        is_as_is = any(doubt.stops for doubt in [*result.data.doubts, *doubts, *row.doubts])
        applies = {"control": place in controls, "outdated": row.is_outdated, AS_IS: is_as_is}
        tags = tuple(tag for tag in applies if applies[tag])
        cells = [cell(row, column) for column in columns]
        name = shown_label(row) if row.is_base else distinct_label(row, result)
        line = TableRow(row.group, heads, cells, tags=tags, name=name)
        lines.append(line._replace(latex=row.latex, label=row.alias or row.label))
    return ShownTable(names if by_settings else ["Model"], columns, lines, lead=result.metric)


def _crossed(metrics: list[str], references: Iterable[str]) -> list[Column]:
    return [Column(metric, label) for metric in metrics for label in references]


def _footnotes(result: StudyResult) -> tuple[list[str], list[str]]:
    """Return the notes on some of the models, which get numbers, and those on all of them."""
    rows = [row for row in result.rows if row.model or isinstance(row.source, HubCaptioner)]
    numbered = []
    shared = []
    for note in dict.fromkeys(note for row in rows for note in footnotes_on(row)):
        if all(note in footnotes_on(row) for row in rows):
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
    lower = " and ".join(result.lower_is_better)
    sentences = [f"In {lower}, lower is better."] if lower else []
    controls = [distinct_label(result.rows[place], result) for place in sorted(result.controls)]
    by_control = defaultdict(list)
    for place, row in enumerate(result.rows):
        if result.control_of(place) is not None and row.seeds:
            by_control[result.control_of(place)].append(row)
    groups = {result.rows[place].group: place for place in result.controls}
    if len(groups) == len(controls) > 1 and all(
        groups.get(row.group) == place for place, rows in by_control.items() for row in rows
    ):
        sentences.append("Each row is compared with the control row of its group.")
    elif len(controls) > 1:
        for place in sorted(result.controls, key=lambda place: result.rows[place].is_base):
            names = "; ".join(map(shown_label, by_control[place]))
            if result.rows[place].is_base and len(by_control[place]) > 2:
                names = "the others"
            sentences.append(f"{shown_label(result.rows[place])} is the control row of {names}.")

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


OUTDATED = (
    "An outdated run was made by code or a recipe that has changed since, so the same command "
    "would now train another."
)


def page_table(result: StudyResult) -> ShownTable:
    """Return the study's main table, as its page shows it."""
    return folded(measured_table(result))


def folded(table: ShownTable) -> ShownTable:
    """Return the table without the columns that no row has a number in, and with a note on them."""
    rows = [row for row in table.rows if not row.is_absent]
    kept = []
    notes = []
    for place, column in enumerate(table.columns):
        cells = [row.cells[place] for row in rows]
        cells = [cell for cell in cells if cell not in ("", Absent("unreported"))]
        absent = [
            cell for cell in cells if isinstance(cell, Absent) and cell.reason != "no references"
        ]
        if not rows or len(absent) < len(cells):
            kept.append(place)
        elif absent and absent[0].reason == "not computed":
            notes.append(f"{column.metric} was not computed, so its column is left out.")
        elif absent:
            notes.append(
                f"The {column.references} columns are left out: each image {absent[0]} for them, "
                "and this dataset has fewer."
            )
    if not kept:
        return table
    return replace(
        table,
        columns=[table.columns[place] for place in kept],
        rows=[row._replace(cells=[row.cells[place] for place in kept]) for row in table.rows],
        left_out=" ".join(dict.fromkeys(notes)),
    )


def study_note(result: StudyResult) -> str:
    if result.search is None:
        return result.note
    return (
        f"The best of {len(result.search.trials)} trials against the default, both trained again "
        "on seeds that the search did not use. The search chose on these validation images, so "
        "the test split may show less."
    )


def trial_cells(trial: Trial, metric: str) -> dict[str, Any]:
    """Return a line of the table of trials."""
    cells: dict[str, Any] = {"trial": trial.number}
    for name, value in trial.settings.items():
        cells[name] = f"{value:.3g}" if isinstance(value, float) else str(value)
    cells |= {"status": trial.status, "val CIDEr": trial.CIDEr}
    return cells | {f"val {metric}": trial.value, "run": trial.run}


def _scale_note(result: StudyResult) -> str:
    but = " but for Vocabulary-size" if "Vocabulary-size" in result.without_interval else ""
    return f"Scores are x100{but}, and the best is bold."


def table_notes(result: StudyResult, table: ShownTable) -> list[str]:
    """Return the sentences that belong under a study's table, apart from its footnotes."""
    notes = [
        study_note(result),
        f"Measured on {images_text(result)}.",
        *further_notes(result),
    ]
    notes += difference_notes(result)
    notes += doubt_notes(result)
    if any(result.references):
        counts = " and ".join(
            f"first {count} ({label})" for label, count in result.references.items()
        )
        notes.append(
            f"These are local scores against each image's {counts} references, not results of the "
            "COCO test server."
        )
    notes += [table.left_out, _scale_note(result), interval_note(result)]
    notes.append(table.legend)
    if not all(row.seeds for row in result.rows):
        notes.append("Not run: the study names no model for the row, or params.yaml leaves it out.")
    if any(row.is_outdated for row in result.rows):
        are_all = all(row.is_outdated for row in result.rows if row.seeds)
        notes.append(f"All these rows are outdated. {OUTDATED}" if are_all else OUTDATED)
    return [note for note in notes if note]
