"""The stages of `dvc.yaml`. Each computes in the store and links its results into `outputs/`.

`plan` writes the keys that each later stage will need, one file a stage. Those files are the later
stages' only dependencies on settings and code, so DVC reruns a stage just when its keys change.
"""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bench.config.workspace import Workspace
from bench.jobs.dispatch import Dispatcher
from bench.progress import say
from bench.reporting.pages import render_profile
from bench.runs.runner import Runner
from bench.storage.files import write_text
from bench.storage.formats import Format
from bench.storage.store import Entry
from bench.sweeps.preparation import extract_features, feature_needs, study_specs
from bench.sweeps.study import load_study
from bench.sweeps.sweep import Sweep
from bench.text import read_yaml


def data_stage(dispatcher: Dispatcher) -> None:
    runner = dispatcher.runner
    _warn_of_blind_pipeline(runner.workspace)
    dataset = runner.dataset(runner.workspace.profile.data)
    _export(runner.workspace, "data", [("data", dataset.key)])


def plan_stage(dispatcher: Dispatcher) -> None:
    runner = dispatcher.runner
    folder, later = _emptied(runner.workspace.outputs / "plan"), _baselines(runner)
    sweeps, every = _sweeps(runner), {}
    images = feature_needs((plan, sweep.study.split) for sweep in sweeps for plan in sweep.plans)
    _write_plan(folder / "features.json", {"images": images})
    for sweep in sweeps:
        sweep.result().save(folder / "studies" / f"{sweep.name}.json")
        runs, files = sweep.runs, [row.result.file_keys for row in sweep.rows]
        sweep.postpone(later)
        first = {"split": sweep.study.split, "runs": sweep.runs, "files": files}
        _write_plan(folder / "first" / f"{sweep.name}.json", first)
        if rest := [ensemble for ensemble in runs if ensemble not in sweep.runs]:
            every[sweep.name] = {"split": sweep.study.split, "runs": rest}
    _write_plan(folder / "baselines.json", {"studies": every})


def features_stage(dispatcher: Dispatcher) -> None:
    runner = dispatcher.runner
    keys = extract_features(dispatcher, study_specs(runner, {}))
    _export(runner.workspace, "features", [("features", key) for key in keys])


def train_stage(dispatcher: Dispatcher, name: str) -> None:
    runner = dispatcher.runner
    sweep = _sweep(runner, name)
    sweep.postpone(_baselines(runner))
    sweep.train(dispatcher)
    dispatcher.raise_failures()
    _export(runner.workspace, f"train/{name}", sweep.entries)


def preview_stage(dispatcher: Dispatcher) -> None:
    """Score what `train` has made, and put a report of it where the finished one will be."""
    runner = dispatcher.runner
    later = _baselines(runner)
    sweeps = _sweeps(runner) if later else []
    for sweep in sweeps:
        sweep.postpone(later)
        sweep.study = sweep.study.model_copy(update={"figures": False})  # they would delay it
    write_text(_score(dispatcher, sweeps, "preview") / "done", "The preview is done.\n")
    if index := render_profile(runner.workspace, "preview"):
        say(f"The first rows can be read in {index}.")


def baselines_stage(dispatcher: Dispatcher) -> None:
    """One stage for all studies, which share most of these runs."""
    runner = dispatcher.runner
    sweeps = _sweeps(runner)
    for sweep in sweeps:
        sweep.postpone(runner.models.entries.keys() - _baselines(runner))
    dispatcher.caption([wanted for sweep in sweeps for wanted in sweep.wanted])
    dispatcher.raise_failures()
    for sweep in sweeps:
        sweep.train(dispatcher)
    _export(runner.workspace, "baselines", [e for sweep in sweeps for e in sweep.entries])


def score_stage(dispatcher: Dispatcher) -> None:
    """One stage for all studies, so that METEOR starts once."""
    _score(dispatcher, _sweeps(dispatcher.runner), "score")


def _score(dispatcher: Dispatcher, sweeps: list[Sweep], stage: str) -> Path:
    results = [sweep.score(dispatcher) for sweep in sweeps]
    dispatcher.raise_failures()
    entries = [entry for sweep in sweeps for entry in sweep.entries if entry[0] == "scores"]
    folder = _export(dispatcher.runner.workspace, stage, entries)
    for result in results:
        result.save(folder / "studies" / f"{result.name}.json")
    return folder


def _warn_of_blind_pipeline(workspace: Workspace) -> None:
    """An older `dvc.yaml` still runs, but watches only the caption files under `data/`."""
    path = workspace.root / "dvc.yaml"
    stages = read_yaml(path).get("stages", {}) if path.is_file() else {}
    if "plan" in stages and not stages["plan"].get("always_changed"):
        say(
            "Warning: this dvc.yaml misses changes to images, and to files outside data/ or behind "
            "a link. Add `always_changed: true` to its stages `data` and `plan`."
        )


def _baselines(runner: Runner) -> set[str]:
    """The models that `first` in params.yaml leaves for later."""
    if (first := runner.workspace.params.first) is None:
        return set()
    return runner.models.entries.keys() - {runner.models.entry(name).name for name in first}


def _write_plan(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(Format("plan").header() | content))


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
