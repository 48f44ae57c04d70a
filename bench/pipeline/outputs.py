"""What the stages write into `outputs/PROFILE/`, and reading it back. It needs no torch.

plan/studies/, plan/experiments/   each study's outline, and its captionings
plan/features.json, train.json     the keys that those two stages need, and nothing else
features/, train/, score/          links to the store's entries, for `dvc push`
score/studies/, score/plan.json    the measured tables, and which plan they are of
"""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

from bench.config.schema import STORED
from bench.errors import UserError
from bench.experiment.measure import measure
from bench.experiment.measure.analysis import up_to_date
from bench.experiment.resources import Resources, dataset_reader
from bench.experiment.table import StudyResult
from bench.experiment.values import Experiment
from bench.metrics.registry import metrics_of
from bench.reporting.album import Albums
from bench.store.files import Format, read_json, write_json
from bench.store.keys import digest, file_checksum
from bench.store.store import Entry
from bench.store.workspace import Workspace

_PLAN = Format("plan")


def emptied(workspace: Workspace, stage: str) -> Path:
    """Delete a stage's output, as DVC does before it runs the stage, and return its folder."""
    folder = workspace.outputs / stage
    if folder.exists():
        shutil.rmtree(folder)
    return folder


def link_entries(workspace: Workspace, stage: str, entries: Iterable[Entry]) -> Path:
    """Replace a stage's output with links to those of the entries that the store has."""
    folder = emptied(workspace, stage)
    present = [entry for entry in dict.fromkeys(entries) if workspace.store.folder(*entry).is_dir()]
    workspace.store.export(present, folder)
    return folder


def write_keys(path: Path, keys: Mapping[str, Any]) -> None:
    write_json(path, _PLAN.header() | dict(keys))


def read_keys(path: Path) -> dict[str, Any]:
    return _PLAN.read(read_json(path), path)


def save_experiment(experiment: Experiment, workspace: Workspace) -> None:
    outline, captionings = _plan_files(experiment.outline.name, workspace)
    experiment.outline.save(outline)
    write_keys(captionings, experiment.model_dump(mode="json", exclude={"outline"}))


def planned(name: str, workspace: Workspace) -> Experiment:
    """Return a study as the stage `plan` has expanded it."""
    outline, captionings = _plan_files(name, workspace)
    if not captionings.exists():
        raise UserError(f"The study {name} is not planned. `dvc repro` runs the stages in order.")
    content = read_keys(captionings) | {"outline": StudyResult.load(outline)}
    return Experiment.model_validate(content, context=STORED)


def save_tables(results: Sequence[StudyResult], workspace: Workspace) -> None:
    """Write the output of the stage `score`."""
    entries = [entry for result in results for row in result.rows for entry in row.score_entries]
    folder = link_entries(workspace, "score", entries)
    emptied(workspace, "preview")  # an earlier release's first rows, which these replace
    for result in results:
        result.save(folder / "studies" / f"{result.name}.json")
    plans = {result.name: _plan_key(result.name, workspace) for result in results}
    write_keys(folder / "plan.json", {"studies": plans})


def current_tables(names: Sequence[str], workspace: Workspace) -> list[StudyResult]:
    """Return those of these studies that the last `dvc repro` has planned, as far as it has got.

    The tables of the stage `score` count only if they are of that plan. Otherwise what the store
    has is measured now, so that an interrupted run never shows the numbers of the one before it.
    """
    record = workspace.outputs / "score" / "plan.json"
    scored = read_keys(record)["studies"] if record.exists() else {}
    found = {}
    unscored = []
    for name in names:
        plan = _plan_key(name, workspace)
        # An earlier release named no plan, and kept its first rows as a stage `preview`.
        stages = ("score",) if plan else ("score", "preview")
        paths = [workspace.outputs / stage / "studies" / f"{name}.json" for stage in stages]
        paths = [path for path in paths if path.exists()]
        if plan and plan != scored.get(name):
            unscored.append(name)
        elif paths:
            stored = StudyResult.load(max(paths, key=lambda path: path.stat().st_mtime))
            found[name] = up_to_date(stored, workspace.store, metrics_of(workspace.root))
    if unscored:
        with chdir(workspace.root), Resources(workspace) as resources:
            found |= {name: measure(planned(name, workspace), resources) for name in unscored}

    results = [found[name] for name in names if name in found]
    return results if workspace.params.photos else [each.without_photos() for each in results]


def _plan_files(name: str, workspace: Workspace) -> tuple[Path, Path]:
    folder = workspace.outputs / "plan"
    return folder / "studies" / f"{name}.json", folder / "experiments" / f"{name}.json"


def _plan_key(name: str, workspace: Workspace) -> str | None:
    files = _plan_files(name, workspace)
    return digest(*map(file_checksum, files)) if all(map(Path.exists, files)) else None


def albums_of(workspace: Workspace) -> Albums:
    """Return a report's datasets, with the way to read them, which rendering itself lacks."""
    return Albums(workspace, dataset_reader(workspace))
