"""What a reader of a study's table must be told. The pages and every export take it from here."""

from dataclasses import replace

from bench.experiment.results import FAILED, PENDING, StudyResult
from bench.reporting.layout import Table
from bench.reporting.tables import NOT_COMPUTED, NOT_RUN, doubt_notes, interval_note, measured_table

OUTDATED = (
    "An outdated run was made by code or a recipe that has changed since, so the same command "
    "would now train another."
)
_WHOLE_ROW = (NOT_RUN, PENDING, FAILED)


def page_table(result: StudyResult) -> Table:
    """Return the study's main table, as its page shows it."""
    return folded(measured_table(result))


def folded(table: Table) -> Table:
    """Return the table without the columns that no row has a number in, and with a note on them."""
    rows = [row for row in table.rows if row.cells[0] not in _WHOLE_ROW]
    reasons = {}
    for place, column in enumerate(table.columns):
        texts = [str(row.cells[place]) for row in rows if row.cells[place] != ""]
        is_empty = all(text == NOT_COMPUTED or text.startswith("needs ") for text in texts)
        if rows and is_empty:
            reasons[column] = texts[0] if texts else ""
    kept = [place for place, column in enumerate(table.columns) if column not in reasons]
    if not kept:
        return table

    notes = []
    for column, reason in reasons.items():
        if reason == NOT_COMPUTED:
            notes.append(f"{column.metric} was not computed, so its column is left out.")
        elif reason:
            notes.append(
                f"The {column.references} columns are left out: each image {reason} for them, and "
                "this dataset has fewer."
            )
    return replace(
        table,
        columns=[table.columns[place] for place in kept],
        rows=[row._replace(cells=[row.cells[place] for place in kept]) for row in table.rows],
        left_out=" ".join(dict.fromkeys(notes)),
    )


def table_notes(result: StudyResult, table: Table) -> list[str]:
    """Return the sentences that belong under a study's table, apart from its footnotes."""
    budgets = list(dict.fromkeys(row.budget for row in result.rows if row.budget))
    notes = [result.note, f"Measured on the {result.split} split of {result.data.name}."]
    if len(budgets) == 1:
        notes += budgets
    elif budgets:
        sizes = sorted({row.train_images for row in result.rows if row.train_images})
        notes.append(f"Trained on {' or '.join(f'{size:,}' for size in sizes)} images.")
        notes.append("The footnotes give each row's epochs.")

    notes += doubt_notes(result)
    if any(result.references):
        counts = " and ".join(f"first {label[1:]} ({label})" for label in result.references)
        notes.append(
            f"These are local scores against each image's {counts} references, not results of the "
            "COCO test server."
        )
    notes += [table.left_out, "Scores are x100, and the best is bold.", interval_note(result)]
    notes.append(table.legend)
    if not all(row.seeds for row in result.rows):
        notes.append(
            "Not run: the study names no model for the row, or the profile leaves out its ensemble."
        )
    if any(row.is_outdated for row in result.rows):
        notes.append(OUTDATED)
    return [note for note in notes if note]
