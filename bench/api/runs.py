"""Using the runs that the store already has."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from bench.config.overrides import flatten, short_name
from bench.progress import warn
from bench.store.listing import DAMAGED, list_runs
from bench.store.records import find_run
from bench.store.workspace import Location, Workspace
from bench.workspace.models import Models

if TYPE_CHECKING:
    import pandas as pd

    from bench.experiment.execute.trained import TrainedRun


class LoadedRun:
    """A trained run, from `load_run`. Its networks load on the first call of `caption`."""

    def __init__(self, run: str, workspace: Workspace) -> None:
        self._workspace = workspace
        self._run = find_run(workspace.store, run)
        self.id = self._run.id
        self.model = self._run.model

    def caption(self, images: Location | Sequence[Location]) -> list[str]:
        """Return a caption for each image file."""
        files = [images] if isinstance(images, str | os.PathLike) else images
        return self._trained.caption_photos([Path(file) for file in files])

    @cached_property
    def _trained(self) -> "TrainedRun":
        from bench.experiment.execute.trained import TrainedRun

        return TrainedRun(self._run, Models(self._workspace.root), self._workspace.store)


def load_run(run: str, *, workspace: Location = ".") -> LoadedRun:
    """Return a run by its id, or by a start of its id that no other has."""
    return LoadedRun(run, Workspace.open(root=Path(workspace)))


def results(*, profile: str | None = None, workspace: Location = ".") -> "pd.DataFrame":
    """Return a row for each scored split of each run: its identity, its scores, its settings."""
    import pandas as pd

    rows = []
    for run in list_runs(Workspace.open(profile, Path(workspace)), profile):
        if run["status"] == DAMAGED:
            warn(f"Run {run['run']} is left out. {run['cause']}")
        identity = {name: run[name] for name in ("run", "model", "profile", "outdated")}
        settings = {}
        for name, value in flatten(run["settings"]).items():
            if value is not None:
                settings[short_name(name)] = value
        for split, scores in run["scores"].items():
            rows.append(identity | {"split": split} | scores | settings)
    return pd.DataFrame(rows)
