"""The stages of `dvc.yaml`. Each computes in the store and links its results into `outputs/`.

`plan` writes the keys that each later stage will need, one file a stage. Those files are the later
stages' only dependencies on settings and code, so DVC reruns a stage just when its keys change.
"""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path

from bench.config.workspace import Workspace
from bench.runs.runner import Runner
from bench.storage.files import format_header, write_text
from bench.storage.store import Entry
from bench.sweeps.preparation import extract_features, feature_needs, study_specs
from bench.sweeps.study import load_study
from bench.sweeps.sweep import Sweep


def data_stage(runner: Runner) -> None:
    dataset = runner.dataset(runner.workspace.profile.data)
    _export(runner.workspace, "data", [("data", dataset.key)])


def plan_stage(runner: Runner) -> None:
    folder = _emptied(runner.workspace.outputs / "plan")
    for sweep in _sweeps(runner):
        sweep.result().save(folder / "studies" / f"{sweep.name}.json")
    images = feature_needs(runner, study_specs(runner, {}))
    write_text(folder / "features.json", json.dumps(format_header("plan", 1) | {"images": images}))


def features_stage(runner: Runner) -> None:
    keys = extract_features(runner, study_specs(runner, {}))
    _export(runner.workspace, "features", [("features", key) for key in keys])


def train_stage(runner: Runner, name: str) -> None:
    sweep = _sweep(runner, name)
    sweep.train()
    _export(runner.workspace, f"train/{name}", sweep.entries)


def score_stage(runner: Runner) -> None:
    """One stage for all studies, so that METEOR starts once."""
    sweeps = _sweeps(runner)
    results = [sweep.score() for sweep in sweeps]
    entries = [entry for sweep in sweeps for entry in sweep.entries if entry[0] == "scores"]
    folder = _export(runner.workspace, "score", entries)
    for result in results:
        result.save(folder / "studies" / f"{result.name}.json")


def _sweep(runner: Runner, name: str) -> Sweep:
    return Sweep(runner, name, load_study(runner.workspace.ablations, name), {}, {})


def _sweeps(runner: Runner) -> list[Sweep]:
    return [_sweep(runner, name) for name in runner.workspace.params.studies]


def _export(workspace: Workspace, stage: str, entries: Iterable[Entry]) -> Path:
    folder = _emptied(workspace.outputs / stage)
    workspace.store.export(dict.fromkeys(entries), folder)
    return folder


def _emptied(folder: Path) -> Path:
    if folder.exists():
        shutil.rmtree(folder)
    return folder
