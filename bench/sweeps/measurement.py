"""Scoring a table's rows, and comparing each with the table's baseline."""

from collections.abc import Sequence
from statistics import fmean

from bench.reporting.results import Measured, ResultRow
from bench.runs.scoring import StoredPredictions, scores_key, spice_key
from bench.scoring.metrics import Scorer
from bench.scoring.statistics import (
    Resampled,
    differences,
    estimates,
    gain_over_shuffled,
    holm,
    resample,
)
from bench.storage.store import Entry


class Measurement:
    """Fills in the rows of one table."""

    def __init__(self, scorer: Scorer, spice: bool) -> None:
        self.scorer, self.spice = scorer, spice
        self.entries: list[Entry] = []
        self._cells: list[tuple[ResultRow, str, Resampled]] = []

    def measure(
        self, row: ResultRow, seeds: Sequence[StoredPredictions], column: str, count: int | None
    ) -> None:
        """A labelled column, such as c40, needs that many references for every image."""
        dataset = seeds[0].dataset
        fewest = min(
            map(len, dataset.references(dataset.captioned_rows(seeds[0].split))), default=0
        )
        if column and count and fewest < count:
            row.measured[column] = Measured(missing=f"needs {count} references")
            return
        scores = list(filter(None, (seed.score(self.scorer, count, self.spice) for seed in seeds)))
        if not scores:
            row.measured[column] = Measured(missing="no references")
            return
        keys = (scores_key, spice_key) if self.spice else (scores_key,)
        stored = [key(seed.key, count) for seed in seeds for key in keys]
        self.entries += [("scores", key) for key in stored]
        resampled = resample(scores)
        self._cells.append((row, column, resampled))
        row.measured[column] = Measured(
            scores=estimates(resampled),
            by_seed=[seed.scores["CIDEr"] for seed in scores],
            signature=scores[0].signature,
            stored=stored,
            checks=mean_figures([seed.checks for seed in scores]),
            warnings=[warning for seed in scores for warning in seed.warnings],
            against_shuffled=gain_over_shuffled(scores),
        )

    def resampled(self, row: ResultRow, column: str) -> Resampled | None:
        return next((r for own, label, r in self._cells if own is row and label == column), None)

    def compare(self) -> None:
        """CIDEr against the baseline row, with Holm's correction over the whole table."""
        bases = {column: resampled for row, column, resampled in self._cells if row.baseline}
        compared = [
            (row.measured[column], differences(resampled, bases[column])["CIDEr"])
            for row, column, resampled in self._cells
            if not row.baseline and column in bases and len(resampled.images) > 1
        ]
        adjusted = holm([difference.p for _, difference in compared])
        for (measured, difference), p in zip(compared, adjusted, strict=True):
            measured.against_baseline, measured.holm_p = difference, p


def mean_figures(seeds: Sequence[dict[str, float]]) -> dict[str, float]:
    return {name: fmean(seed[name] for seed in seeds) for name in seeds[0]}
