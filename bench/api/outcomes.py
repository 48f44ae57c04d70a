"""What `train`, `ablate` and `search` return."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from bench.config.settings import Split
from bench.evidence.estimates import Difference, Estimate
from bench.evidence.statistics import estimates, resample
from bench.evidence.verdicts import lead
from bench.experiment.resources import Resources
from bench.experiment.results import ResultRow, StudyResult
from bench.experiment.values import Captioning, Projection
from bench.launch.job import Failure
from bench.progress import notes_so_far
from bench.reporting.claims import shown_claims
from bench.reporting.columns import columns
from bench.reporting.tables import doubt_notes
from bench.reporting.terminal import cost_table, cost_totals, run_scores, study_tables
from bench.reporting.wording import doubt_text
from bench.store.records import Scores, document_path, scst_setback
from bench.store.workspace import Workspace


@dataclass(frozen=True, repr=False, eq=False)
class Outcome:
    table: pd.DataFrame
    text: str
    """What the command prints."""
    json: Any
    """What the command prints with `--json`."""
    notes: list[str]
    """What was noted on the way, such as each doubt that was overridden."""

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True, repr=False, eq=False)
class TrainOutcome(Outcome):
    run: str
    scores: dict[str, dict[str, float]]
    """By split, and then by metric."""


@dataclass(frozen=True, repr=False, eq=False)
class SweepOutcome(Outcome):
    page: Path | None
    """A dry run writes none."""
    failures: list[Failure]


@dataclass(frozen=True, repr=False, eq=False)
class SearchOutcome(SweepOutcome):
    best: int
    gain: Difference | None
    """The winner's score minus the default's, on fresh seeds. None if one of those runs failed."""
    recipe: Path


def of_training(
    wanted: Sequence[Captioning], by_split: Mapping[Split, Scores], resources: Resources
) -> TrainOutcome:
    run = wanted[0].runs[0]
    store = resources.store
    intervals = {}
    for split, scores in by_split.items():
        intervals[split] = estimates(resample([scores], known=resources.scorer.known))
    rows = []
    for split, by_metric in intervals.items():
        rows.append({"run": run.id, "split": split} | _score_cells(by_metric))

    lines = [f"Run {run.id}: {run.model}, profile {run.profile}, data {run.settings.data.path}"]
    lines.append(run_scores(by_split, intervals))
    for captioning in wanted:
        if captioning.split not in by_split:
            path = document_path(store, "predictions", captioning.key)
            lines.append(f"{captioning.split} has no references. Its captions: {path}")
    lines += map(doubt_text, run.doubts)
    notes = notes_so_far()
    setback = scst_setback(store, run) if by_split else ""
    if setback:
        lines.append(f"Warning: {setback}")
        notes.append(setback)
    lines.append("Departures from the paper's recipe:")
    lines += [f"  {departure}" for departure in run.departures or ["none"]]

    totals = {str(split): scores.scores for split, scores in by_split.items()}
    signatures = {str(split): scores.signature for split, scores in by_split.items()}
    return TrainOutcome(
        table=pd.DataFrame(rows),
        text="\n".join(lines),
        json={"run": run.id, "scores": totals, "signatures": signatures, "notes": notes},
        notes=notes,
        run=run.id,
        scores=totals,
    )


def of_sweep(
    result: StudyResult,
    cached: Sequence[bool],
    page: Path,
    failures: Iterable[Failure],
    workspace: Workspace,
) -> SweepOutcome:
    notes = notes_so_far()
    notes += [text for text in doubt_notes(result) if not text.startswith(tuple(notes))]
    table_rows = []
    json_rows = []
    for row, is_cached in zip(result.rows, cached, strict=True):
        if row.seeds:
            table_rows.append(_table_row(row, is_cached))
            json_rows.append(_json_row(row, is_cached, result) | {"notes": notes})
    return SweepOutcome(
        table=pd.DataFrame(table_rows),
        text=study_tables(result, shown_claims(result, workspace)),
        json=json_rows,
        notes=notes,
        page=page,
        failures=list(dict.fromkeys(failures)),
    )


def of_dry_run(
    outline: StudyResult, cached: Sequence[bool], projection: Projection
) -> SweepOutcome:
    totals = f"{cached_note(outline, cached)}\n{cost_totals(projection)}"
    notes = [*notes_so_far(), totals]
    table_rows = []
    json_rows = []
    for row, is_cached, cost in zip(outline.rows, cached, projection.rows, strict=True):
        if row.seeds:
            seconds = round(cost.extracting + cost.training, 1)
            projected = {"seconds": seconds, "bytes": round(cost.size)}
            table_rows.append(_table_row(row, is_cached) | projected)
            json_rows.append(_json_row(row, is_cached, outline) | projected | {"notes": notes})
    return SweepOutcome(
        table=pd.DataFrame(table_rows),
        text=f"{cost_table(table_rows)}\n\n{totals}",
        json=json_rows,
        notes=notes,
        page=None,
        failures=[],
    )


def of_search(
    result: StudyResult,
    page: Path,
    recipe: Path,
    journal: Path,
    failures: Iterable[Failure],
    root: Path,
) -> SearchOutcome:
    summary = result.search
    assert summary is not None
    _, winner = result.rows
    (measured,) = winner.measured.values()
    gain = measured.against_baseline

    rows = []
    for trial in summary.trials:
        ends = {"status": trial.status, "CIDEr": trial.CIDEr}
        ends |= {result.metric: trial.value, "run": trial.run}
        rows.append({"trial": trial.number} | trial.settings | ends)
    lines = [
        columns([trial.line(result.metric) for trial in summary.trials]),
        "",
        result.note,
        study_tables(result),
        "",
        f"Page: {page.relative_to(root)}",
        f"Browse the trials: optuna-dashboard {shlex.quote(str(journal))}",
        _conclusion(gain, result, recipe.relative_to(root)),
    ]
    return SearchOutcome(
        table=pd.DataFrame(rows),
        text="\n".join(lines),
        json={
            "trials": [
                trial.model_dump(exclude={"objective"}) | {result.metric: trial.value}
                for trial in summary.trials
            ],
            "best": summary.best,
            "gain": gain.model_dump() if gain else None,
            "recipe": str(recipe.relative_to(root)),
            "journal": str(journal),
            "notes": notes_so_far(),
        },
        notes=notes_so_far(),
        page=page,
        failures=list(dict.fromkeys(failures)),
        best=summary.best,
        gain=gain,
        recipe=recipe,
    )


def _conclusion(gain: Difference | None, result: StudyResult, recipe: Path) -> str:
    """Say what the test on fresh seeds means for the winner."""
    if gain is None:
        return "The winner could not be tested against the default, because a run failed."
    ahead = lead(gain, result.metric not in result.lower_is_better)
    figures = f"{gain} {result.metric}"
    if ahead.has_interval and ahead.low > 0:
        return f"It held on fresh seeds ({figures}). Train the winner: bench train {recipe}"
    if ahead.difference <= 0:
        return f"On fresh seeds the winner did not beat the default ({figures}). Keep the default."
    return (
        f"On fresh seeds the winner's lead may be chance ({figures}). More --seeds would tell. "
        f"Its recipe is {recipe}."
    )


def cached_note(outline: StudyResult, cached: Sequence[bool]) -> str:
    """Say how many of the rows that have runs or files need no training."""
    rows = [is_cached for row, is_cached in zip(outline.rows, cached, strict=True) if row.seeds]
    return f"{sum(rows)} of {len(rows)} rows are trained already."


def _table_row(row: ResultRow, is_cached: bool) -> dict[str, Any]:
    identity = {"run": _runs(row), "cached": is_cached}
    return {"row": row.shown_label} | row.settings | identity | _score_cells(_estimates(row))


def _json_row(row: ResultRow, is_cached: bool, result: StudyResult) -> dict[str, Any]:
    control = result.control_of(result.rows.index(row))
    by_name = _estimates(row)
    comparisons = {}
    for references, measured in row.measured.items():
        if measured.against_baseline:
            figures = measured.against_baseline.model_dump() | {"holm_p": measured.holm_p}
            comparisons[f"{result.metric} {references}".strip()] = figures
    return {
        "label": row.shown_label,
        "run": _runs(row),
        "settings": row.settings,
        "cached": is_cached,
        "seeds": row.seeds,
        "baseline": row.baseline,
        "control": None if control is None else result.rows[control].shown_label,
        "scores": {name: estimate.score for name, estimate in by_name.items()},
        "intervals": {name: [estimate.low, estimate.high] for name, estimate in by_name.items()},
        "against_baseline": comparisons,
        "signatures": [each.signature for each in row.measured.values() if each.signature],
    }


def _runs(row: ResultRow) -> str:
    return " ".join(row.runs + row.files) or row.captioner


def _estimates(row: ResultRow) -> dict[str, Estimate]:
    """Return a row's scores by name. In an online-style table a name is like "CIDEr c40"."""
    found = {}
    for references, measured in row.measured.items():
        for metric, estimate in measured.scores.items():
            found[f"{metric} {references}".strip()] = estimate
    return found


def _score_cells(by_name: Mapping[str, Estimate]) -> dict[str, float | None]:
    cells: dict[str, float | None] = {}
    for name, estimate in by_name.items():
        cells |= estimate.as_cells(name)
    return cells
