"""Carrying out a study: training, decoding and scoring each of its rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.config.settings import DEMO
from bench.data.listing import SPLITS
from bench.errors import UserError
from bench.reporting.results import ALL_REFERENCES, DataSummary, Measured, ResultRow, StudyResult
from bench.runs.evaluation import Evaluation
from bench.runs.fitting import is_trained
from bench.runs.plan import Plan, scores_key
from bench.runs.runner import Runner
from bench.storage.store import Entry
from bench.sweeps.expansion import Grid, expand
from bench.sweeps.study import Study


@dataclass(frozen=True)
class PlannedRow:
    result: ResultRow
    plans: list[Plan]
    cached: bool
    """Whether it was trained before this sweep began."""

    def as_json(self) -> dict[str, Any]:
        """An ensemble's ids are joined by spaces. An online-style score is "CIDEr c40"."""
        scores = {
            f"{metric} {references}".strip(): value
            for references, measured in self.result.measured.items()
            for metric, value in measured.scores.items()
        }
        run, settings = " ".join(self.result.runs), self.result.settings
        return {"run": run, "settings": settings, "cached": self.cached, "scores": scores}


class Sweep:
    """Making one checks all settings, prepares the data and names every run. It trains nothing."""

    def __init__(
        self, runner: Runner, name: str, study: Study, grid: Grid, typed: Mapping[str, Any]
    ) -> None:
        self.runner, self.name, self.study = runner, name, study
        self.rows = []
        for row in expand(runner, study, grid, typed):
            plans = [runner.plan(spec) for spec in row.specs]
            row.result.runs = [plan.id for plan in plans]
            cached = all(is_trained(plan, runner.store) for plan in plans)
            self.rows.append(PlannedRow(row.result, plans, cached))
        self.plans = [plan for row in self.rows for plan in row.plans]
        if len({plan.dataset.key for plan in self.plans}) > 1:
            raise UserError("The rows of one table must share a dataset. Sweep each on its own.")
        if self.plans and not self.plans[0].dataset.rows(study.split):
            raise UserError(f"{name} needs a {study.split} split, which the dataset lacks.")
        self.entries: list[Entry] = []
        """What the sweep has made or reused so far."""

    def train(self) -> None:
        """Train and decode. This needs no Java."""
        for row in self.rows:
            if row.plans:
                self._evaluation(row).predict()

    def score(self) -> StudyResult:
        self.train()  # first, so that a scoring failure costs no training time later
        for row in self.rows:
            if row.plans:
                self._measure(row, self._evaluation(row))
        return self.result()

    def result(self) -> StudyResult:
        """The table as far as it is known."""
        study, workspace = self.study, self.runner.workspace
        return StudyResult(
            name=self.name,
            title=study.title,
            note=study.note,
            profile=workspace.profile_name,
            profile_description=workspace.profile.description,
            data=_summary(self.plans[0]) if self.plans else None,
            split=study.split,
            published=study.published,
            metrics=list(study.metrics),
            references=[f"c{count}" for count in study.references] or [ALL_REFERENCES],
            rows=[row.result for row in self.rows],
        )

    def _evaluation(self, row: PlannedRow) -> Evaluation:
        runs = [self.runner.train(plan) for plan in row.plans]
        evaluation = self.runner.evaluation(runs, self.study.split)
        self.entries.append(("predictions", evaluation.key))
        for run in runs:
            self.entries += [("runs", run.id), ("data", run.data)]
            self.entries += [("checkpoints", key) for key in run.checkpoints.values()]
        return evaluation

    def _measure(self, row: PlannedRow, evaluation: Evaluation) -> None:
        dataset = evaluation.dataset
        fewest = min(
            map(len, dataset.references(dataset.captioned_rows(self.study.split))), default=0
        )
        columns: dict[str, int | None] = {f"c{count}": count for count in self.study.references}
        columns = columns or {ALL_REFERENCES: row.plans[0].spec.settings.score.max_refs}
        for label, count in columns.items():
            if label and count and fewest < count:
                measured = Measured(missing=f"needs {count} references")
            elif (scores := evaluation.score(self.runner.scorer, count)) is None:
                measured = Measured(missing="no references")
            else:
                measured = Measured(**scores.model_dump(include={"scores", "signature", "checks"}))
                self.entries.append(("scores", scores_key(evaluation.key, count)))
            row.result.measured[label] = measured
        if self.study.diagnostics:
            row.result.diagnostics = evaluation.predict().diagnostics


def _summary(plan: Plan) -> DataSummary:
    path = plan.spec.settings.data.path
    return DataSummary(
        key=plan.dataset.key,
        name="generated scenes" if path == DEMO else Path(path).absolute().name,
        images={split: len(plan.dataset.rows(split)) for split in SPLITS},
    )
