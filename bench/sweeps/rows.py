"""One row of a sweep, with the runs behind it."""

from dataclasses import dataclass, field
from typing import Any

from bench.reporting.results import ResultRow
from bench.runs.plan import Plan
from bench.runs.records import WEIGHTS, Checkpoint, document_path
from bench.runs.scoring import StoredPredictions
from bench.sweeps.measurement import mean_figures
from bench.training.checkpoints import count_weights


@dataclass
class PlannedRow:
    result: ResultRow
    plans: list[list[Plan]]
    """For each seed, the members of its ensemble."""
    cached: bool
    """Whether it was trained before this sweep began."""
    predictions: list[StoredPredictions] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        """Several runs' ids are joined by spaces. An online-style score is "CIDEr c40"."""
        scores = {
            f"{metric} {references}".strip(): estimate.score
            for references, measured in self.result.measured.items()
            for metric, estimate in measured.scores.items()
        }
        run, settings = " ".join(self.result.runs + self.result.files), self.result.settings
        return {"run": run, "settings": settings, "cached": self.cached, "scores": scores}

    def describe(self, diagnostics: bool) -> None:
        """Fill in all that is no score, once the row is decoded."""
        if diagnostics:
            self.result.diagnostics = mean_figures([p.load().diagnostics for p in self.predictions])
        if self.plans:
            store, members = self.plans[0][0].store, self.plans[0]
            last = (plan.checkpoints[plan.spec.settings.stage] for plan in members)
            files = (store.folder("checkpoints", key) / WEIGHTS for key in last)
            self.result.parameters = sum(map(count_weights, files))
            keys = [
                key for each in self.plans for plan in each for key in plan.checkpoints.values()
            ]
            phases = (Checkpoint.load(document_path(store, "checkpoints", key)) for key in keys)
            self.result.seconds = sum(phase.seconds for phase in phases) / len(self.plans)
