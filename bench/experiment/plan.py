"""What DVC's `plan` stage writes, and how the later stages read it.

`plan` expands each study once. It writes the keys that each later stage will need, in one file for
each stage. Those files are the later stages' only dependencies on settings and code, so DVC runs a
stage again just when its keys change.
"""

import json
from collections.abc import Container, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from bench.experiment.resources import Resources
from bench.experiment.study import Study, load_study
from bench.experiment.values import Experiment
from bench.metrics.registry import by_column
from bench.store.chain import code_key
from bench.store.files import Format, read_json, write_json, write_text
from bench.store.keys import digest
from bench.store.records import is_stored
from bench.store.revisions import PARTS, edited_modules

_FORMAT = Format("plan")


def write_plan(folder: Path, resources: Resources) -> None:
    """Expand every study that `params.yaml` lists, and write the plan's files."""
    from bench.experiment.execute.preparation import feature_needs

    workspace = resources.workspace
    wanted = []
    postponed = {}
    for name in workspace.studies:
        study = load_study(workspace.ablations, name)
        experiment = _expand(name, study, resources)
        write_json(_experiment_path(name, study, resources), experiment.model_dump(mode="json"))
        experiment.outline.save(folder / "studies" / f"{name}.json")
        wanted += experiment.wanted

        early_runs = _run_ids(early_part(experiment, resources))
        files = [row.file_keys for row in experiment.outline.rows]
        keys = {"split": study.split, "runs": early_runs, "files": files}
        _write_keys(folder / "first" / f"{name}.json", keys)
        later_runs = [runs for runs in _run_ids(experiment) if runs not in early_runs]
        if later_runs:
            postponed[name] = {"split": study.split, "runs": later_runs}

    _write_keys(folder / "baselines.json", {"studies": postponed})
    _write_keys(folder / "features.json", {"images": feature_needs(wanted, resources)})

    # A further metric is keyed by its code, so an edit of its file has the tables scored again.
    metrics = {name: metric.key("") for name, metric in resources.scorer.further_metrics().items()}
    if metrics:
        _write_keys(folder / "metrics.json", {"metrics": metrics})


def planned(names: Sequence[str], resources: Resources) -> list[Experiment]:
    """Return these studies as `plan` expanded them. One that has changed since is expanded now."""
    experiments = []
    for name in names:
        study = load_study(resources.workspace.ablations, name)
        experiment = _load(_experiment_path(name, study, resources), resources)
        experiments.append(experiment or _expand(name, study, resources))
    return experiments


def early_part(whole: Experiment, resources: Resources) -> Experiment:
    """Return the rows that come first, without the figures, which would delay the first report."""
    return whole.only(_early_models(whole.outline.name, resources)).without_figures()


def late_part(whole: Experiment, resources: Resources) -> Experiment:
    """Return the rows that `early_part` leaves out."""
    early = _early_models(whole.outline.name, resources)
    others = {model for model in resources.models.entries if model not in early}
    return whole.only(others).without_figures()


def _early_models(study: str, resources: Resources) -> Container[str]:
    """Return the models of a study that `dvc repro` trains and reports before the others."""
    params = resources.workspace.params
    if study not in params.studies:  # one of a profile's `more_studies` has no `train` stage
        return ()
    if params.first is None:
        return resources.models.entries.keys()
    return {resources.models.entry(name).name for name in params.first}


def _expand(name: str, study: Study, resources: Resources) -> Experiment:
    from bench.experiment.expand import expand  # it imports torch, which reading a plan does not

    return expand(name, study, resources)


def _experiment_path(name: str, study: Study, resources: Resources) -> Path:
    """Return where an expanded study lies. Its name follows from all that it was expanded from."""
    workspace = resources.workspace
    named = {study.model, *(row.model for row in study.rows)}
    models = [entry for entry in resources.models.entries.values() if entry.name in named]
    origin = digest(
        [version("captionbench"), PARTS, edited_modules()],
        {
            name: metric.higher_is_better
            for name, metric in by_column(resources.scorer.known).items()
        },
        [(entry.name, code_key(entry), repr(entry.recipe)) for entry in models],
        [workspace.params.photos, workspace.params.spice is not None],
        workspace.profile.model_dump_json(exclude={"jobs"}),
        study.model_dump_json(exclude_unset=True),
        resources.dataset(workspace.profile.data).key,
    )
    return workspace.outputs / "plan" / "experiments" / f"{name}-{origin}.json"


def _load(path: Path, resources: Resources) -> Experiment | None:
    if not path.exists():
        return None
    experiment = Experiment.model_validate(read_json(path))
    # Expanding takes outside predictions into the store, which may have been emptied since.
    keys = [key for row in experiment.outline.rows if row.files for key in row.file_keys]
    is_whole = all(is_stored(resources.store, "predictions", key) for key in keys)
    return experiment if is_whole else None


def _run_ids(experiment: Experiment) -> list[list[str]]:
    """Return the ids of each run or ensemble that is to be decoded."""
    return [[run.id for run in captioning.runs] for captioning in experiment.wanted]


def _write_keys(path: Path, keys: dict[str, Any]) -> None:
    write_text(path, json.dumps(_FORMAT.header() | keys))
