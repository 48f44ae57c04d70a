"""The papers' numbers. They never share a table with measured ones."""

from dataclasses import replace

import pandas as pd

from bench.config.overrides import shown
from bench.evidence.facts import Estimate
from bench.experiment.published import cell_key, cell_values
from bench.experiment.table import KARPATHY_SPLIT, ResultRow, StudyResult
from bench.reporting.layout import Cell, Column, ShownTable, TableRow
from bench.reporting.rows import PAPERS_ALIASES
from bench.reporting.tables import measured_cell, row_table, score_columns

NOT_PUBLISHED = "-"
LEAKED = "leaked"


def published_table(result: StudyResult, published: pd.DataFrame) -> ShownTable:
    """Return the paper's own rows, whichever of them were run."""
    values = cell_values(published)
    disputes = published[published["others"] != ""]
    disputed = cell_values(disputes)
    columns = score_columns(result)

    rows = []
    groups = dict(zip(published["row"], published["group"], strict=True))

    # Rows that the study tells apart by the same settings get a column for each of those.
    settings = {row.name: row.settings | row.stands_for for row in result.rows if not row.label}
    names = list(settings.get(next(iter(groups)), {}))
    if any(list(settings.get(label, {})) != names for label in groups):
        names = []

    for label, group in groups.items():
        heads = [shown(settings[label][name]) for name in names] or [
            PAPERS_ALIASES.get(label) or label
        ]
        cells: list[Cell] = [values.get(_key(label, column), NOT_PUBLISHED) for column in columns]
        marks = {column: "†" for column in columns if _key(label, column) in disputed}
        rows.append(TableRow(group, heads, cells, marks=marks, name=label))

    legend = " ".join(
        f"† The papers disagree on {cell.row}'s {cell.metric} {cell.refs}: {cell.others}."
        for cell in disputes.itertuples()
    )
    return ShownTable(
        names or ["Model"],
        columns,
        rows,
        ranked=frozenset(columns),
        lead=result.metric,
        legend=legend,
    )


def difference_table(result: StudyResult, published: pd.DataFrame) -> ShownTable | None:
    """Return measured minus published, but only if both come from the same data.

    That takes the `paper` profile on the Karpathy split. The online tables never qualify, because
    their references are not public.
    """
    is_same_split = set(published["split"]) == {f"karpathy-{result.split}"}
    if not result.is_papers_data or not is_same_split:
        return None
    values = cell_values(published)

    def difference(row: ResultRow, column: Column) -> Cell:
        ours = measured_cell(row, column, result)
        theirs = values.get(_key(row.name, column))
        if not isinstance(ours, Estimate):
            return ours
        if result.is_leaked(row):
            return LEAKED
        return NOT_PUBLISHED if theirs is None else ours.score - theirs

    table = replace(row_table(result, score_columns(result), difference), signed=True)
    if any(map(result.is_leaked, result.rows)):
        note = "Leaked: the detector was trained on most of these images, so nothing is compared."
        table = replace(table, legend=f"{table.legend} {note}".strip())
    if result.left_out:
        note = (
            f"Training left out {result.left_out} of the Karpathy split's "
            f"{KARPATHY_SPLIT['train']:,} training images. Validation and test are whole."
        )
        table = replace(table, legend=f"{table.legend} {note}".strip())
    return table


def _key(label: str, column: Column) -> tuple[str, str, str]:
    return cell_key(label, column.metric, column.references)
