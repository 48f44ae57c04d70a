"""The stages of `dvc.yaml`: the four steps, with `execute` in two parts.

Each computes in the store, and then links its results into `outputs/`. torch takes seconds to
import, so only the stages that need it do.
"""

import os
from collections.abc import Sequence

from bench.config.schema import flatten
from bench.config.text import read_text, read_yaml, yaml_aliases
from bench.errors import UserError, first_few, unknown
from bench.experiment.measure import measure
from bench.experiment.resources import Resources
from bench.experiment.study import load_study
from bench.experiment.table import analysis_revision, entries_behind
from bench.experiment.values import (
    FIGURES_CODE,
    AnyCaptioning,
    Experiment,
    FileCaptioning,
    is_cached,
    of_runs,
    unfinished_of,
)
from bench.launch.job import raise_failures
from bench.pipeline.outputs import (
    albums_of,
    current_tables,
    emptied,
    link_entries,
    planned,
    read_keys,
    save_experiment,
    save_tables,
    write_keys,
)
from bench.pipeline.views import write_views
from bench.progress import say
from bench.reporting.pages import render_profile
from bench.store.revisions import edits
from bench.store.store import Entry
from bench.store.workspace import Workspace
from bench.workspace.scaffold import PIPELINE_VERSION


def run_stage(name: str, resources: Resources) -> None:
    """Run one stage, unless the workspace's `dvc.yaml` is of another version."""
    path = resources.workspace.root / "dvc.yaml"
    if (
        path.is_file()
        and flatten(read_yaml(path)).get("stages.plan.meta.version") != PIPELINE_VERSION
    ):
        raise UserError(
            "This dvc.yaml is of another version of captionbench. `bench init --renew .` renews "
            "it, and keeps yours as dvc.yaml.old. Nothing that is stored is computed again."
        )
    stages = {"plan": plan, "features": features, "train": train, "score": score, "report": report}
    if name not in stages:
        raise unknown("stage", name, stages)
    stages[name](resources)


def plan(resources: Resources) -> None:
    """Expand every study. The later stages depend on the keys that this writes, not on settings."""
    from bench.experiment.expand import expand
    from bench.experiment.inputs import feature_needs

    workspace = resources.workspace
    _refuse_aliases_in_experiment(workspace)
    for name in workspace.profile.without_studies:
        load_study(workspace.ablations, name)  # a misspelt name would leave its study in
    experiments = [
        expand(name, load_study(workspace.ablations, name), resources) for name in workspace.studies
    ]
    wanted = [captioning for experiment in experiments for captioning in experiment.wanted]

    folder = emptied(workspace, "plan")
    for experiment in experiments:
        save_experiment(experiment, workspace)
    own = [each for each in of_runs(wanted) if not each.elsewhere]
    runs = [(run, each.split) for each in own for run in each.runs]
    write_keys(folder / "features.json", {"images": feature_needs(runs, resources)})
    training = {
        "runs": sorted({run.id for run, _ in runs}),
        "captions": sorted({each.key for each in wanted}),
        "figures": [
            [each.key, *edits(FIGURES_CODE)] for each in of_runs(wanted) if each.illustrated
        ],
    }
    write_keys(folder / "train.json", training)

    # An edit of a further metric's file, or of the analysis, has the tables scored again.
    outlines = [experiment.outline for experiment in experiments]
    columns = {
        name for each in outlines for label in each.labels for name in each.computed_on(label)
    }
    further = resources.scorer.further_metrics(columns)
    metrics = {name: metric.key("") for name, metric in further.items()}
    write_keys(folder / "score.json", {"metrics": metrics, "analysis": analysis_revision()})


def features(resources: Resources) -> None:
    """Extract the features of all the rows whose captions are missing."""
    workspace = resources.workspace
    wanted = [each for experiment in _experiments(workspace) for each in experiment.wanted]
    unfinished = unfinished_of(wanted, resources.store)
    if unfinished:
        from bench.experiment.execute import extract
        from bench.launch.launchers import open_launcher

        with open_launcher(workspace, resources) as launcher:
            extract(unfinished, resources, launcher)
    keys = read_keys(workspace.outputs / "plan" / "features.json")["images"]
    link_entries(workspace, "features", [("features", key) for key in keys])


def train(resources: Resources) -> None:
    """Make the captions of all the studies together, so that no core waits for a study to end."""
    from bench.experiment.execute import execute
    from bench.launch.launchers import open_launcher

    workspace = resources.workspace
    store = resources.store
    experiments = _experiments(workspace)
    wanted = [each for experiment in experiments for each in experiment.wanted]
    early = _early_part(experiments, resources)
    early_keys = {each.key for each in early}

    with open_launcher(workspace, resources) as launcher:
        if of_runs(early) and any(
            not is_cached(each, store) for each in wanted if each.key not in early_keys
        ):
            raise_failures(execute(early, resources, launcher).values())
            results = [measure(experiment, resources) for experiment in experiments]
            page = render_profile(results, albums_of(workspace))
            say(f"The first rows can be read in {page}.")
        raise_failures(execute(wanted, resources, launcher).values())

    entries: list[Entry] = []
    for experiment in experiments:
        entries += [
            ("data", experiment.outline.data.key),
            *(("data", other.data.key) for other in experiment.outline.datasets.values()),
            *entries_behind(experiment.outline, store),
        ]
    entries += [
        ("figures", each.figures_key(store)) for each in of_runs(wanted) if each.illustrated
    ]
    link_entries(workspace, "train", entries)


def score(resources: Resources) -> None:
    """Measure every study. It is one stage, so that METEOR starts once."""
    results = [measure(experiment, resources) for experiment in _experiments(resources.workspace)]
    for result in results:
        if result.is_partial:
            raise UserError(
                f"The store lacks captions of {result.name}. `dvc repro --force` makes them."
            )
    save_tables(results, resources.workspace)


def report(resources: Resources) -> None:
    """Render the pages, and the files behind DVC's views."""
    workspace = resources.workspace
    results = current_tables(workspace.studies, workspace)
    write_views(results, workspace)
    if results:
        say(f"Open {render_profile(results, albums_of(workspace))}")


def _experiments(workspace: Workspace) -> list[Experiment]:
    return [planned(name, workspace) for name in workspace.studies]


def _early_part(experiments: Sequence[Experiment], resources: Resources) -> list[AnyCaptioning]:
    """Return the captions of the `first` models.

    A profile's `more_studies` come later, whatever their models are.
    """
    params = resources.workspace.params
    first = {resources.models.entry(name).name for name in params.first or resources.models.entries}
    early: list[AnyCaptioning] = []
    for experiment in experiments:
        for each in experiment.wanted if experiment.outline.name in params.studies else []:
            if isinstance(each, FileCaptioning) or (each.runs and each.runs[0].model in first):
                early.append(each)
    return early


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
