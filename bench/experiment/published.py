"""Numbers that others measured: the papers' own, and those that the COCO test server returned."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from bench.config.schema import replaced
from bench.errors import UserError
from bench.evidence.facts import Claim, Difference, Verdict
from bench.experiment.study import PaperTable
from bench.experiment.table import ResultRow, StudyResult
from bench.store.files import Document, Format
from bench.store.records import RunRecord
from bench.store.workspace import Workspace

_SAME_CELL = ["split", "stage", "ensemble", "row", "metric", "refs"]
_COLUMNS = ["paper", "table", "group", *_SAME_CELL, "value"]

Published = dict[tuple[str, str, str], float]
"""Published numbers by their `cell_key`."""


def read_published(path: Path, table: PaperTable | None) -> pd.DataFrame | None:
    """Return the published numbers of the table that a study reproduces, if it names one.

    Where the papers print different values for one cell, the column `others` lists them all.
    """
    if table is None:
        return None
    try:
        types: dict[Any, Any] = {"table": int, "value": float}
        numbers = pd.read_csv(path, usecols=_COLUMNS, dtype=types, keep_default_na=False)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read the published numbers in {path}: {error}") from error

    cells = numbers.groupby(_SAME_CELL)
    disputed = numbers[cells["value"].transform("nunique") > 1]
    printed = disputed["paper"] + " prints " + disputed["value"].astype(str)
    all_printed = printed.groupby(cells.ngroup()).transform(", ".join)
    numbers["others"] = all_printed.reindex(numbers.index, fill_value="")

    own = numbers[(numbers["paper"] == table.paper) & (numbers["table"] == table.table)]
    if own.empty:
        raise UserError(f"{path} has no numbers of {table.paper} Table {table.table}.")
    return own


def cell_key(label: str, metric: str, references: str) -> tuple[str, str, str]:
    return label, metric, references or "c5"  # the Karpathy split has five references


def cell_values(published: pd.DataFrame | None) -> Published:
    if published is None:
        return {}
    keys = zip(published["row"], published["metric"], published["refs"], strict=True)
    return dict(zip(keys, published["value"], strict=True))


def is_online(published: pd.DataFrame | None) -> bool:
    """Tell whether a paper's table has the COCO test server's scores."""
    return published is not None and set(published["split"]) == {"online"}


def published_lead(
    row: ResultRow, rival: ResultRow, references: str, values: Published, metric: str = "CIDEr"
) -> float | None:
    """Return one row's published score minus another's, if the paper has both."""
    ours = values.get(cell_key(row.name, metric, references))
    theirs = values.get(cell_key(rival.name, metric, references))
    return None if ours is None or theirs is None else round(ours - theirs, 6)


def published_margin(claim: Claim, result: StudyResult, values: Published) -> float | None:
    """Return the published difference that is least in a claim's favour.

    It comes from the paper's table, or else from the claim's own `published`, if that is a number.
    """
    own, *rivals = (result.rows[place] for place in result.rows_of(claim))
    leads = [published_lead(own, rival, claim.references, values, claim.metric) for rival in rivals]
    known = [lead for lead in leads if lead is not None]
    if len(known) == len(leads):
        return min(known) if claim.within is None else max(known, key=abs)
    number = pd.to_numeric(claim.published, errors="coerce")
    return float(number) if abs(number) < float("inf") else None


class ServerResult(Document):
    FORMAT = Format("server")

    label: str
    profile: str
    runs: list[str]
    scores: dict[str, dict[str, float]]
    """By "c5" and "c40"."""


def save_server_scores(
    workspace: Workspace, runs: Sequence[RunRecord], scores: dict[str, dict[str, float]]
) -> Path:
    """Add to what is known of these runs, since c5 and c40 may come in two files."""
    ids = sorted(run.id for run in runs)
    path = workspace.ablations / "server" / f"{'-'.join(key[:8] for key in ids[:20])}.json"
    known = ServerResult.load(path).scores if path.exists() else {}
    label = " + ".join(dict.fromkeys(run.model for run in runs))
    label += f", ensemble of {len(runs)}" if runs[1:] else ""
    ServerResult(label=label, profile=runs[0].profile, runs=ids, scores=known | scores).save(path)
    return path


def server_results(workspace: Workspace, profile: str) -> list[ServerResult]:
    results = map(ServerResult.load, sorted(workspace.ablations.glob("server/*.json")))
    return [result for result in results if result.profile == profile]


def by_server(verdict: Verdict, result: StudyResult, servers: Sequence[ServerResult]) -> Verdict:
    """Return an online claim's verdict with the server's margin, if it has scored all its rows.

    The server gave no image's score, so the margin has no interval, and decides nothing.
    """
    claim = verdict.claim
    if verdict.reason != "online":
        return verdict
    scores = {}
    for place in result.rows_of(claim):
        own = [each for each in servers if set(each.runs) <= set(result.rows[place].runs)]
        values = [each.scores.get(claim.references, {}).get(claim.metric) for each in own]
        known = [value for value in values if value is not None]
        if not known:
            return verdict
        scores[place] = fmean(known)

    row, *rivals = scores
    strongest = max(rivals, key=lambda place: scores[place])
    margin = scores[row] - scores[strongest]
    return replaced(
        verdict,
        verdict="inconclusive",
        showed="inconclusive",
        difference=Difference(difference=margin, low=margin, high=margin, p=1.0),
        rows=(row, strongest),
        comparisons=len(rivals),
    )
