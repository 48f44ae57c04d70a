"""The papers' numbers. They never share a table with measured ones."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from bench.errors import UserError
from bench.reporting.layout import Cell, Column, Table, TableRow
from bench.reporting.results import ResultRow, StudyResult
from bench.reporting.tables import measured_cell, row_table, score_columns
from bench.scoring.scores import Estimate

NOT_PUBLISHED = "-"
_SAME_CELL = ["split", "stage", "ensemble", "row", "metric", "refs"]
_COLUMNS = ["paper", "table", "group", *_SAME_CELL, "value"]


def published_table(result: StudyResult, published: pd.DataFrame) -> Table:
    """The paper's own rows, whichever of them were run."""
    values, columns = _values(published), score_columns(result)
    groups = dict(zip(published["row"], published["group"], strict=True))
    settings = {
        label: dict(part.split("=", 1) for part in label.split() if "=" in part) for label in groups
    }
    flagged = published[published["others"] != ""]
    disputed = _values(flagged)
    legend = " ".join(
        f"† The papers disagree on {cell.row}'s {cell.metric} {cell.refs}: {cell.others}."
        for cell in flagged.itertuples()
    )
    rows = [
        TableRow(
            group,
            list(settings[label].values()) or [label],
            [values.get((label, *_published_key(column)), NOT_PUBLISHED) for column in columns],
            marks={c: "†" for c in columns if (label, *_published_key(c)) in disputed},
        )
        for label, group in groups.items()
    ]
    heads = list(next(iter(settings.values()))) or ["Model"]
    return Table(heads, columns, rows, ranked=frozenset(columns), legend=legend)


def difference_table(result: StudyResult, published: pd.DataFrame) -> Table | None:
    """Measured minus published, only where both come from the same data: the `paper` profile on
    the Karpathy split. The online tables' test images are not public, so they never qualify."""
    same_split = set(published["split"]) == {f"karpathy-{result.split}"}
    if not (result.is_papers_data and same_split):
        return None
    values = _values(published)

    def difference(row: ResultRow, column: Column) -> Cell:
        ours, theirs = measured_cell(row, column), values.get((row.label, *_published_key(column)))
        if not isinstance(ours, Estimate):
            return ours
        return NOT_PUBLISHED if theirs is None else ours.score - theirs

    return replace(row_table(result, score_columns(result), difference), signed=True)


def read_published(path: Path, result: StudyResult) -> pd.DataFrame | None:
    """The published numbers of the table that a study reproduces. `others` tells of a dispute."""
    if (table := result.published) is None:
        return None
    try:
        types: dict[Any, Any] = {"table": int, "value": float}
        numbers = pd.read_csv(path, usecols=_COLUMNS, dtype=types, keep_default_na=False)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read the published numbers in {path}: {error}") from error
    cells = numbers.groupby(_SAME_CELL)
    printed = numbers["paper"] + " prints " + numbers["value"].astype(str)
    every = printed.groupby(cells.ngroup()).transform(", ".join)
    numbers["others"] = every.where(cells["value"].transform("nunique") > 1, "")
    numbers = numbers[(numbers["paper"] == table.paper) & (numbers["table"] == table.table)]
    if numbers.empty:
        raise UserError(f"{path} has no numbers of {table.paper} Table {table.table}.")
    return numbers


def _published_key(column: Column) -> tuple[str, str]:
    return column.metric, column.references or "c5"  # the Karpathy split has five references


def _values(published: pd.DataFrame) -> dict[tuple[str, str, str], float]:
    keys = zip(published["row"], published["metric"], published["refs"], strict=True)
    return dict(zip(keys, published["value"], strict=True))
