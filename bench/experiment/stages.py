"""The stages of `dvc.yaml`, each of which is a part of the four steps.

`plan` expands. `features`, `train` and `baselines` execute. `preview` and `score` measure, and
`report` renders what they have saved. Each computes in the store, and then links its results into
`outputs/`, where DVC finds them.
"""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from bench.config.text import read_yaml
from bench.experiment.execute import execute
from bench.experiment.execute.preparation import prepare_features
from bench.experiment.measure import measure
from bench.experiment.plan import first_models, planned, write_plan
from bench.experiment.resources import Resources
from bench.experiment.values import Execution, Experiment
from bench.launch.job import Launcher, raise_failures
from bench.progress import say
from bench.store.dvc_cache import why_stored_twice
from bench.store.files import write_text
from bench.store.store import Entry
from bench.store.workspace import Workspace


def data_stage(resources: Resources) -> None:
    """Read and check the profile's dataset."""
    workspace = resources.workspace
    _warn_of_blind_pipeline(workspace)
    reason = why_stored_twice(workspace.root)
    if reason:
        say(f"Warning: {reason} Run `dvc config cache.type hardlink,reflink,copy`.")

    dataset = resources.dataset(workspace.profile.data)
    _export(workspace, "data", [("data", dataset.key)])


def plan_stage(resources: Resources) -> None:
    """Name every run of every study."""
    write_plan(_emptied(resources.workspace.outputs / "plan"), resources)


def features_stage(resources: Resources, launcher: Launcher) -> None:
    """Extract the features that any study needs."""
    wanted = [each for experiment in _all_studies(resources) for each in experiment.wanted]
    keys = prepare_features(wanted, resources, launcher)
    _export(resources.workspace, "features", [("features", key) for key in keys])


def train_stage(study: str, resources: Resources, launcher: Launcher) -> None:
    """Train and decode one study's rows of the models that come first."""
    (whole,) = planned([study], resources)
    experiment = whole.only(first_models(resources)).without_figures()
    _execute_all([experiment], resources, launcher)
    _export(resources.workspace, f"train/{study}", _trained_entries(experiment))


def preview_stage(resources: Resources, launcher: Launcher) -> None:
    """Score what `train` has made, if other models are still to come."""
    first = first_models(resources)
    experiments = []
    if any(model not in first for model in resources.models.entries):
        # The figures would delay the first report.
        experiments = [each.only(first).without_figures() for each in _all_studies(resources)]
    _score(experiments, "preview", resources, launcher)
    write_text(resources.workspace.outputs / "preview" / "done", "The preview is done.\n")


def baselines_stage(resources: Resources, launcher: Launcher) -> None:
    """Train and decode the other models. It is one stage, because the studies share these runs."""
    first = first_models(resources)
    others = {model for model in resources.models.entries if model not in first}
    experiments = [each.only(others).without_figures() for each in _all_studies(resources)]
    _execute_all(experiments, resources, launcher)
    entries = [entry for experiment in experiments for entry in _trained_entries(experiment)]
    _export(resources.workspace, "baselines", entries)


def score_stage(resources: Resources, launcher: Launcher) -> None:
    """Score every study. It is one stage, so that METEOR starts once."""
    _score(_all_studies(resources), "score", resources, launcher)


def _score(
    experiments: Sequence[Experiment], stage: str, resources: Resources, launcher: Launcher
) -> None:
    # The earlier stages have trained all of it, so this only draws the figures.
    execution = _execute_all(experiments, resources, launcher)
    results = [measure(experiment, execution, resources) for experiment in experiments]

    entries: list[Entry] = []
    for row in (row for result in results for row in result.rows):
        if row.captioner:
            entries += [("predictions", key) for key in row.predictions]
        for measured in row.measured.values():
            entries += [("scores", key) for key in measured.stored]
    folder = _export(resources.workspace, stage, entries)
    for result in results:
        result.save(folder / "studies" / f"{result.name}.json")


def _all_studies(resources: Resources) -> list[Experiment]:
    return planned(resources.workspace.params.studies, resources)


def _execute_all(
    experiments: Sequence[Experiment], resources: Resources, launcher: Launcher
) -> Execution:
    """Execute several experiments together. Any failure fails the stage."""
    wanted = [captioning for experiment in experiments for captioning in experiment.wanted]
    pretrained = [each for experiment in experiments for each in experiment.pretrained]
    execution = execute(wanted, resources, launcher, pretrained)
    raise_failures(execution.failures.values())
    return execution


def _trained_entries(experiment: Experiment) -> list[Entry]:
    """Return all that the store holds of an executed experiment, up to its captions."""
    entries: list[Entry] = []
    for captioning in experiment.wanted:
        for run in captioning.runs:
            entries += [("runs", run.id), ("data", run.data)]
            entries += [("checkpoints", key) for key in run.checkpoints.values()]
        entries.append(("predictions", captioning.key))
    for row in experiment.outline.rows:
        if not row.captioner:  # the stage that scores makes a captioner's captions
            entries += [("predictions", key) for key in row.file_keys]
        entries += [("runs", run) for run in row.imported]
    return entries


def _warn_of_blind_pipeline(workspace: Workspace) -> None:
    """An older `dvc.yaml` still runs, but watches only the caption files under `data/`."""
    path = workspace.root / "dvc.yaml"
    stages = read_yaml(path).get("stages", {}) if path.is_file() else {}
    if "plan" in stages and not stages["plan"].get("always_changed"):
        say(
            "Warning: this dvc.yaml misses changes to images, and to files outside data/ or behind "
            "a link. Add `always_changed: true` to its stages `data` and `plan`."
        )


def _export(workspace: Workspace, stage: str, entries: Iterable[Entry]) -> Path:
    """Replace a stage's output with links to these entries, and return its folder."""
    folder = _emptied(workspace.outputs / stage)
    workspace.store.export(dict.fromkeys(entries), folder)
    return folder


def _emptied(folder: Path) -> Path:
    if folder.exists():
        shutil.rmtree(folder)
    return folder
