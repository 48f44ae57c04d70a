"""The stages of `dvc.yaml`, each of which is a part of the four steps.

`plan` expands. `preview`, `features`, `train` and `baselines` execute. `preview` and `score`
measure, and `report` renders what they have saved. Each computes in the store, and then links its
results into `outputs/`. torch takes seconds to import, so a stage imports what needs it only once
it has found work to do.
"""

import os
from collections.abc import Sequence

from bench.config.text import read_text, read_yaml, yaml_aliases
from bench.errors import UserError, first_few
from bench.experiment.exports import emptied, export, trained_entries
from bench.experiment.plan import early_part, late_part, planned, write_plan
from bench.experiment.resources import Resources
from bench.experiment.values import Execution, Experiment
from bench.launch.job import raise_failures
from bench.progress import warn
from bench.store.files import write_text
from bench.store.records import is_stored
from bench.store.store import Entry
from bench.store.workspace import Workspace
from bench.workspace.scaffold import why_stored_twice


def data_stage(resources: Resources) -> None:
    """Read and check the profile's dataset."""
    workspace = resources.workspace
    _refuse_aliases_in_experiment(workspace)
    _warn_of_blind_pipeline(workspace)
    reason = why_stored_twice(workspace.root)
    if reason:
        warn(f"{reason} Run `dvc config cache.type hardlink,reflink,copy`.")

    dataset = resources.dataset(workspace.profile.data)
    export(workspace, "data", [("data", dataset.key)])


def plan_stage(resources: Resources) -> None:
    """Name every run of every study."""
    write_plan(emptied(resources.workspace.outputs / "plan"), resources)


def features_stage(resources: Resources) -> None:
    """Extract the features that any study needs."""
    from bench.experiment.execute.preparation import prepare_features
    from bench.launch.launchers import open_launcher

    wanted = [each for experiment in _all_studies(resources) for each in experiment.wanted]
    with open_launcher(resources.workspace, resources) as launcher:
        keys = prepare_features(wanted, resources, launcher)
    export(resources.workspace, "features", [("features", key) for key in keys])


def train_stage(study: str, resources: Resources) -> None:
    """Export one study's rows of the models that come first, and make any that are missing."""
    (whole,) = planned([study], resources)
    experiment = early_part(whole, resources)
    _execute_all([experiment], resources)
    export(resources.workspace, f"train/{study}", trained_entries(experiment))


def preview_stage(resources: Resources) -> None:
    """Train and score the models that come first, in all the studies together."""
    experiments = [early_part(each, resources) for each in _all_studies(resources)]
    _score(experiments, "preview", resources)
    write_text(resources.workspace.outputs / "preview" / "done", "The preview is done.\n")


def baselines_stage(resources: Resources) -> None:
    """Train and decode all other rows. It is one stage, because the studies share these runs."""
    experiments = [late_part(each, resources) for each in _all_studies(resources)]
    _execute_all(experiments, resources)
    entries = [entry for experiment in experiments for entry in trained_entries(experiment)]
    export(resources.workspace, "baselines", entries)


def score_stage(resources: Resources) -> None:
    """Score every study. It is one stage, so that METEOR starts once."""
    _score(_all_studies(resources), "score", resources)


def _score(experiments: Sequence[Experiment], stage: str, resources: Resources) -> None:
    from bench.experiment.measure import measure

    execution = _execute_all(experiments, resources)
    results = [measure(experiment, execution, resources) for experiment in experiments]

    entries: list[Entry] = []
    for row in (row for result in results for row in result.rows):
        if row.captioner:
            entries += [("predictions", key) for key in row.predictions]
        for measured in row.measured.values():
            entries += [("scores", key) for key in measured.stored]
    folder = export(resources.workspace, stage, entries)
    for result in results:
        result.save(folder / "studies" / f"{result.name}.json")


def _all_studies(resources: Resources) -> list[Experiment]:
    return planned(resources.workspace.studies, resources)


def _execute_all(experiments: Sequence[Experiment], resources: Resources) -> Execution:
    """Execute several experiments together. Any failure fails the stage."""
    wanted = [captioning for experiment in experiments for captioning in experiment.wanted]
    pretrained = [each for experiment in experiments for each in experiment.pretrained]
    entries = [entry for experiment in experiments for entry in trained_entries(experiment)]
    entries += [("predictions", each.key) for each in pretrained]
    is_done = all(kind == "data" or is_stored(resources.store, kind, key) for kind, key in entries)
    if is_done and not any(captioning.illustrated for captioning in wanted):
        return Execution()

    from bench.experiment.execute import execute
    from bench.launch.launchers import open_launcher

    with open_launcher(resources.workspace, resources) as launcher:
        execution = execute(wanted, resources, launcher, pretrained)
    raise_failures(execution.failures.values())
    return execution


def _refuse_aliases_in_experiment(workspace: Workspace) -> None:
    """`dvc exp run -S` loses a change to a value that has an alias, and reports success."""
    if "DVC_EXP_BASELINE_REV" not in os.environ:
        return
    aliases = yaml_aliases(read_text(workspace.root / "params.yaml"))
    if aliases:
        raise UserError(
            f"params.yaml has YAML aliases ({first_few(aliases)}), with which `dvc exp run -S` can "
            "lose a change. Write their values out. Models can share a key, as in `cptr, fpdt:`."
        )


def _warn_of_blind_pipeline(workspace: Workspace) -> None:
    """An older `dvc.yaml` still runs, but watches only the caption files under `data/`."""
    path = workspace.root / "dvc.yaml"
    stages = read_yaml(path).get("stages", {}) if path.is_file() else {}
    if "plan" in stages and not stages["plan"].get("always_changed"):
        warn(
            "This dvc.yaml misses changes to images, and to files outside data/ or behind "
            "a link. Add `always_changed: true` to its stages `data` and `plan`."
        )
