"""Carrying out a study: training, decoding and scoring each of its rows."""

from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

from bench.config.settings import DEMO, RunSettings
from bench.data.listing import SPLITS
from bench.errors import UserError
from bench.jobs.dispatch import Dispatcher, Wanted
from bench.reporting.results import (
    ALL_REFERENCES,
    DEMO_DATA,
    FAILED,
    PENDING,
    DataSummary,
    Measured,
    StudyResult,
    Verdict,
)
from bench.runs.fitting import is_trained
from bench.runs.plan import Plan, ensemble_key
from bench.runs.runner import Runner
from bench.runs.scoring import StoredPredictions, store_outside
from bench.storage.store import Entry
from bench.sweeps.claims import claimed_rows, judge
from bench.sweeps.expansion import Grid, expand
from bench.sweeps.illustration import examples, figures
from bench.sweeps.measurement import Measurement
from bench.sweeps.rows import PlannedRow
from bench.sweeps.study import Study


class Sweep:
    """Making one checks all settings, prepares the data and names every run. It trains nothing."""

    def __init__(
        self, runner: Runner, name: str, study: Study, grid: Grid, typed: Mapping[str, Any]
    ) -> None:
        self.runner, self.name, self.study = runner, name, study
        self.rows: list[PlannedRow] = []
        self.entries: list[Entry] = []
        """What the sweep has made or reused so far."""
        expanded = expand(runner, study, grid, typed)
        for row in expanded:
            plans = [[runner.plan(spec) for spec in ensemble] for ensemble in row.specs]
            members = [plan for ensemble in plans for plan in ensemble]
            row.result.runs = [plan.id for plan in members]
            row.result.budget = members[0].budget if members else ""
            cached = all(map(is_trained, members))
            self.rows.append(PlannedRow(row.result, plans, cached))

        # Outside files are scored as the first run is, or as a run of this profile would be.
        settings = [plan.spec.settings for plan in self.plans]
        self._settings: RunSettings = (settings or [runner.spec("cptr", {}, typed).settings])[0]
        self._dataset = runner.dataset(self._settings.data)
        if len({(runner.dataset(each.data).key, each.score) for each in settings}) > 1:
            raise UserError("A table's rows must share data and references. Sweep each on its own.")
        if not self._dataset.rows(study.split):
            raise UserError(f"{name} needs a {study.split} split, which the dataset lacks.")
        for planned, row in zip(self.rows, expanded, strict=True):
            files = map(Path, planned.result.files)
            planned.predictions = [
                store_outside(f, row.columns, self._dataset, study.split, runner.store)
                for f in files
            ]
            planned.result.file_keys = [stored.key for stored in planned.predictions]
        self._images: dict[str, int] = {split: len(self._dataset.rows(split)) for split in SPLITS}
        if settings and all(each.data.train_images for each in settings):
            self._images["train"] = max(len(plan.train_rows) for plan in self.plans)
        self._mark_baseline()
        results, columns = [row.result for row in self.rows], list(self._columns)
        self._claims = [(claim, claimed_rows(claim, results, columns)) for claim in study.claims]

    def _mark_baseline(self) -> None:
        """The row that the study marks, or else the first one that is measured."""
        measured = [row.result for row in self.rows if row.result.seeds]
        chosen = [result for result in measured if result.baseline] or measured
        for row in self.rows:
            row.result.baseline = any(row.result is result for result in chosen[:1])

    def outline(self) -> StudyResult:
        """The table before any of it is measured."""
        result = self.result().model_copy(deep=True)
        for row in result.rows:
            if row.seeds:
                row.measured = self._missing(PENDING)
        return result

    def postpone(self, models: Container[str]) -> None:
        """Leave these models' rows untrained, and show them as pending."""
        for row in self.rows:
            if row.plans and row.plans[0][0].spec.model in models:
                row.plans = []
                row.result.measured = self._missing(PENDING)

    @property
    def plans(self) -> list[Plan]:
        return [plan for row in self.rows for ensemble in row.plans for plan in ensemble]

    @property
    def runs(self) -> list[list[str]]:
        """The ids of each model or ensemble that is to be decoded."""
        return [[plan.id for plan in ensemble] for row in self.rows for ensemble in row.plans]

    @property
    def wanted(self) -> list[Wanted]:
        return [(ensemble, self.study.split) for row in self.rows for ensemble in row.plans]

    def train(self, dispatcher: Dispatcher) -> None:
        """Train and decode. This needs no Java, unless SPICE is set up and gets its trial."""
        dispatcher.caption(self.wanted)
        for row in self.rows:
            if any(dispatcher.failure(ensemble, self.study.split) for ensemble in row.plans):
                row.result.measured = self._missing(FAILED)
            elif row.plans:
                row.predictions = [self._predictions(ensemble) for ensemble in row.plans]
            row.result.predictions = [stored.key for stored in row.predictions]
            self.entries += [("predictions", key) for key in row.result.predictions]

    def score(self, dispatcher: Dispatcher) -> StudyResult:
        self.train(dispatcher)  # all of it first, so that a scoring failure holds up no training
        measurement = Measurement(self.runner.scorer, self._spice)
        for row in self.rows:
            if not row.predictions:
                continue
            for column, count in self._columns.items():
                measurement.measure(row.result, row.predictions, column, count)
            row.describe(self.study.diagnostics)
        measurement.compare()
        self.entries += measurement.entries
        result = self.result()
        result.verdicts = [
            judge(claim, places, [measurement.resampled(r, claim.references) for r in result.rows])
            for claim, places in self._claims
        ]
        if not self.study.references:
            result.examples = examples(self.runner, self.rows, self._settings.score.max_refs)
        for row in self.rows:
            if self.study.figures and row.result.baseline and row.plans and row.predictions:
                try:
                    result.figures = figures(self.runner, row, self._dataset, self.study.split)
                except UserError as error:  # such as imported features that come without boxes
                    result.figures_missing = str(error)
        return result if result.photos else result.without_photos()

    def result(self) -> StudyResult:
        """The table as far as it is known."""
        study, workspace, path = self.study, self.runner.workspace, self._settings.data.path
        return StudyResult(
            name=self.name,
            title=study.title,
            note=study.note,
            profile=workspace.profile_name,
            profile_description=workspace.profile.description,
            data=DataSummary(
                key=self._dataset.key,
                name=DEMO_DATA if path == DEMO else Path(path).absolute().name,
                images=self._images,
            ),
            split=study.split,
            published=study.published,
            metrics=list(study.metrics),
            spice=self._spice,
            references=list(self._columns),
            rows=[row.result for row in self.rows],
            verdicts=[Verdict(claim=claim) for claim in study.claims],
            photos=workspace.params.photos,
            illustrated=study.figures,
        )

    @property
    def _columns(self) -> dict[str, int | None]:
        """Each set of references by its label, with how many of an image's it takes."""
        online: dict[str, int | None] = {f"c{count}": count for count in self.study.references}
        return online or {ALL_REFERENCES: self._settings.score.max_refs}

    def _missing(self, reason: str) -> dict[str, Measured]:
        return dict.fromkeys(self._columns, Measured(missing=reason))

    @property
    def _spice(self) -> bool:
        return "SPICE" in self.study.metrics and self.runner.scorer.spice is not None

    def _predictions(self, ensemble: list[Plan]) -> StoredPredictions:
        """Of finished runs, which are recorded here if another run has done all their work."""
        for run in map(self.runner.train, ensemble):
            self.entries += [("runs", run.id), ("data", run.data)]
            self.entries += [("checkpoints", key) for key in run.checkpoints.values()]
        split = self.study.split
        return StoredPredictions(
            ensemble_key(ensemble, split), self._dataset, split, self.runner.store
        )
