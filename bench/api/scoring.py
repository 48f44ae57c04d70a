"""Scoring and comparing anyone's captions."""

from dataclasses import dataclass
from pathlib import Path

from bench.config.settings import SpiceSettings, Split
from bench.evidence.estimates import Difference, Estimate
from bench.evidence.statistics import differences, estimates
from bench.experiment.measure.systems import FileColumns, References, Scoring, System
from bench.reporting.wording import doubt_text, in_words
from bench.store.workspace import Location


@dataclass(frozen=True)
class ScoreResult:
    images: int
    seeds: int
    signature: str
    estimates: dict[str, Estimate]
    notes: list[str]
    doubts: list[str]
    """Those of the notes that bear on what the scores mean."""

    @property
    def scores(self) -> dict[str, float]:
        return {metric: estimate.score for metric, estimate in self.estimates.items()}


class Comparison(dict[str, Difference]):
    """A minus B, by metric."""

    notes: list[str]


def score(
    predictions: System,
    references: References | None = None,
    *,
    max_refs: int | None = None,
    split: Split = "test",
    spice: SpiceSettings | None = None,
    workspace: Location = ".",
    profile: str | None = None,
    pred_column: str | None = None,
    pred_image_column: str | None = None,
    ref_column: str | None = None,
    ref_image_column: str | None = None,
    ref_separator: str | None = None,
    images: Location | None = None,
    meteor: bool = True,
    as_is: bool = False,
) -> ScoreResult:
    """Return the scores, multiplied by 100, each with its 95% interval.

    `predictions` is a file, a run's id or a mapping from image id to caption, or a list of those
    for several seeds. `references` is a dataset or a mapping to lists; a run brings its own,
    and so does a `profile`. Four arguments name the files' columns. `images` is the folder of the
    photos, for a metric that needs them. METEOR takes most of the time, and may be left out.
    Doubtful captions or images raise `UserError`, unless they are to be scored `as_is`.
    """
    columns = FileColumns(
        pred_column, pred_image_column, ref_column, ref_image_column, ref_separator
    )
    photos = None if images is None else Path(images)
    scoring = Scoring(
        references, max_refs, split, spice, Path(workspace), profile, columns, photos, meteor, as_is
    )
    with in_words() as notes:
        (system,) = scoring.score(predictions)
    first = system.seeds[0]
    intervals = estimates(system.resampled())
    doubts = list(dict.fromkeys(map(doubt_text, system.doubts)))
    return ScoreResult(
        len(first.images), len(system.seeds), first.signature, intervals, notes, doubts
    )


def compare(
    a: System,
    b: System,
    references: References | None = None,
    *,
    max_refs: int | None = None,
    split: Split = "test",
    spice: SpiceSettings | None = None,
    workspace: Location = ".",
    profile: str | None = None,
    pred_column: str | tuple[str, str] | None = None,
    pred_image_column: str | None = None,
    ref_column: str | None = None,
    ref_image_column: str | None = None,
    ref_separator: str | None = None,
    images: Location | None = None,
    meteor: bool = True,
    as_is: bool = False,
    shared_images: bool = False,
) -> Comparison:
    """Return A minus B for each metric, paired over images. The arguments are those of `score`.

    `pred_column` may name one column for each system. With `shared_images`, images that only one
    system has are left out instead of refused.
    """
    columns = FileColumns(
        pred_column, pred_image_column, ref_column, ref_image_column, ref_separator
    )
    photos = None if images is None else Path(images)
    scoring = Scoring(
        references, max_refs, split, spice, Path(workspace), profile, columns, photos, meteor, as_is
    )
    with in_words() as notes:
        first, second = scoring.score(a, b, shared_images=shared_images)
    found = Comparison(differences(first.resampled(), second.resampled()))
    found.notes = notes
    return found
