"""The Python API, for notebooks. `import bench` offers these names."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from bench.config.overrides import flatten, short_name
from bench.config.settings import SpiceSettings, Split
from bench.config.workspace import Workspace
from bench.progress import say
from bench.registry import Models
from bench.runs.comparison import FileColumns, References, Scoring, System
from bench.runs.listing import DAMAGED, list_runs
from bench.runs.records import find_run
from bench.scoring.scores import Difference, Estimate
from bench.scoring.statistics import differences, estimates, resample

if TYPE_CHECKING:
    import pandas as pd

    from bench.runs.trained import TrainedRun

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class ScoreResult:
    images: int
    seeds: int
    signature: str
    estimates: dict[str, Estimate]

    @property
    def scores(self) -> dict[str, float]:
        return {metric: estimate.score for metric, estimate in self.estimates.items()}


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
) -> ScoreResult:
    """Scores x100, each with its 95% interval.

    `predictions` is a file, a run's id or a mapping from image id to caption, or a list of those
    for several seeds. `references` is a dataset or a mapping to lists; a run brings its own,
    and so does a `profile`. The last four arguments name the files' columns.
    """
    columns = FileColumns(pred_column, pred_image_column, ref_column, ref_image_column)
    scoring = Scoring(references, max_refs, split, spice, Path(workspace), profile, columns)
    (seeds,) = scoring.score(predictions)
    first = seeds[0]
    return ScoreResult(len(first.images), len(seeds), first.signature, estimates(resample(seeds)))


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
    shared_images: bool = False,
) -> dict[str, Difference]:
    """A minus B for each metric, paired over images. The arguments are those of `score`.

    `pred_column` may name one column for each system. With `shared_images`, images that only one
    system has are left out instead of refused.
    """
    columns = FileColumns(pred_column, pred_image_column, ref_column, ref_image_column)
    scoring = Scoring(references, max_refs, split, spice, Path(workspace), profile, columns)
    first, second = scoring.score(a, b, shared_images=shared_images)
    return differences(resample(first), resample(second))


class LoadedRun:
    """A trained run, from `load_run`. Its networks load on the first call of `caption`."""

    def __init__(self, run: str, workspace: Workspace) -> None:
        self._run, self._workspace = find_run(workspace.store, run), workspace
        self.id, self.model = self._run.id, self._run.model

    def caption(self, images: Location | Sequence[Location]) -> list[str]:
        """A caption for each image file."""
        files = [images] if isinstance(images, str | os.PathLike) else images
        return self._trained.caption_photos([Path(file) for file in files])

    @cached_property
    def _trained(self) -> "TrainedRun":
        from bench.runs.trained import TrainedRun

        return TrainedRun(self._run, Models(self._workspace.root), self._workspace.store)


def load_run(run: str, *, workspace: Location = ".") -> LoadedRun:
    """A run by its id, or by a start of it that no other has."""
    return LoadedRun(run, Workspace.open(root=Path(workspace)))


def results(*, profile: str | None = None, workspace: Location = ".") -> "pd.DataFrame":
    """A row for each scored split of each run: its identity, its scores, then its settings."""
    import pandas as pd

    runs = list_runs(Workspace.open(profile, Path(workspace)), profile)
    for run in runs:
        if run["status"] == DAMAGED:
            say(f"Warning: run {run['run']} is left out. {run['cause']}")
    rows = [
        {name: run[name] for name in ("run", "model", "profile", "outdated")}
        | {"split": split, **scores}
        | {
            short_name(n): value
            for n, value in flatten(run["settings"]).items()
            if value is not None
        }
        for run in runs
        for split, scores in run["scores"].items()
    ]
    return pd.DataFrame(rows)
