"""Commands on models and single runs."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from bench.cli.common import AsIs, Json, Profile, Runs, Set, check_profile, check_workspace, show
from bench.errors import UserError
from bench.progress import say
from bench.reporting.columns import columns
from bench.reporting.wording import doubt_text

Model = Annotated[
    str, typer.Argument(help="A name that `bench models` lists, or a search's recipe.")
]


def models(profile: Profile = None, as_json: Json = False) -> None:
    """List the models, with their sizes at each published recipe."""
    from bench.experiment.expand.catalogue import describe_model
    from bench.workspace.models import Models

    check_profile(profile)
    known = Models(Path.cwd() if Path("params.yaml").is_file() else None)
    described = [describe_model(entry) for entry in known.entries.values()]

    rows = []
    names_by_departure = defaultdict(list)
    for model in described:
        inputs = ", ".join(model["inputs"])
        row = {"name": model["name"], "parameters": f"{model['parameters']:,}", "inputs": inputs}
        rows.append(row | {"standing": model["standing"]})
        for departure in model["departures"]:
            names_by_departure[departure].append(model["name"])
    notes = [f"{', '.join(names)}: {text}" for text, names in names_by_departure.items()]
    show(as_json, described, "\n".join([columns(rows), "", *notes]))


def features(
    model: Annotated[str | None, typer.Argument(help="Default: all that the studies need.")] = None,
    weights_only: Annotated[
        bool, typer.Option("--weights-only", help="Only download the pretrained weights.")
    ] = False,
    settings: Set = None,
    as_is: AsIs = False,
    profile: Profile = None,
) -> None:
    """Extract or import features ahead of training, or fetch weights for an offline node."""
    from bench.config.overrides import parse_assignments
    from bench.store.workspace import Workspace

    workspace = Workspace.open(profile)
    typed = parse_assignments(settings or [])

    from bench.experiment.execute.preparation import fetch_weights, prepare_features
    from bench.experiment.expand.needs import needed_runs
    from bench.experiment.expand.runs import name_captioning
    from bench.experiment.resources import Resources
    from bench.launch.launchers import open_launcher

    with Resources(workspace, as_is) as resources, open_launcher(workspace, resources) as launcher:
        needed = needed_runs(model, typed, resources)
        if weights_only:
            fetch_weights([run for run, _ in needed], resources.store)
            print("The pretrained weights are cached.")
            return
        wanted = [name_captioning([run], split, resources) for run, split in needed]
        keys = prepare_features(wanted, resources, launcher)
    folders = [str(workspace.store.folder("features", key)) for key in keys]
    print("\n".join(folders) or "This model reads pixels: there is nothing to store.")


def train(
    model: Model,
    settings: Set = None,
    as_is: AsIs = False,
    profile: Profile = None,
    as_json: Json = False,
) -> None:
    """Train one run, then decode and score the validation and test splits."""
    from bench.config.overrides import parse_assignments

    check_workspace(profile)
    typed = parse_assignments(settings or [])

    from bench.api import experiments
    from bench.launch import ranks

    with ranks.joined():
        trained = experiments.train(model, settings=typed, as_is=as_is, profile=profile)
        if ranks.leading():
            show(as_json, trained.json, trained.text)


def import_run(
    path: Annotated[Path, typer.Argument(help="A released checkpoint: its file or its folder.")],
    vocabulary: Annotated[
        Path | None, typer.Option(help="Its vocabulary, if that is not beside the weights.")
    ] = None,
    settings: Set = None,
    profile: Profile = None,
    as_json: Json = False,
) -> None:
    """Turn a checkpoint of Luo's toolkit, ORT, M2 or X-Transformer into a run."""
    from bench.config.overrides import parse_assignments
    from bench.store.workspace import Workspace

    workspace = Workspace.open(profile)
    typed = parse_assignments(settings or [])

    from bench.experiment.execute import importing
    from bench.experiment.resources import Resources

    with Resources(workspace) as resources:
        run = importing.import_run(path, vocabulary, typed, resources)
    files = "" if run.settings.imported.source("regions") else " --set imported.regions=FEATURES"
    lines = [f"Run {run.id}: {run.model}", *run.departures]
    lines.append(f"To score it: bench evaluate {run.id}{files}")
    show(as_json, {"run": run.id}, "\n".join(lines))


def evaluate(
    run: Runs,
    split: Annotated[Literal["train", "val", "test"], typer.Option()] = "test",
    settings: Set = None,
    as_is: AsIs = False,
    profile: Profile = None,
    as_json: Json = False,
) -> None:
    """Decode and score again: another split, beam or dataset, or an ensemble."""
    from bench.config.overrides import parse_assignments
    from bench.store.records import document_path, find_ensemble
    from bench.store.workspace import Workspace

    workspace = Workspace.open(profile)
    runs = find_ensemble(workspace.store, run)
    typed = parse_assignments(settings or [])

    from bench.evidence.statistics import estimates, resample
    from bench.experiment.execute.evaluation import (
        data_of_profile,
        evaluate_split,
        evaluation_settings,
    )
    from bench.experiment.measure.scores import score_captions
    from bench.experiment.resources import Resources
    from bench.launch import ranks
    from bench.reporting.terminal import run_scores

    changes = data_of_profile(runs, typed, workspace) if profile else typed
    with ranks.joined(), Resources(workspace, as_is) as resources:
        chosen, of_runs = evaluation_settings(runs, changes, resources)
        key, of_data = evaluate_split(runs, split, chosen, resources)
        if not ranks.leading():
            return
        dataset = resources.dataset(chosen.data)
        scored = score_captions(key, dataset, split, chosen.score.max_refs, resources)

    doubts = list(dict.fromkeys([*of_data, *of_runs]))
    value: dict[str, object] = {"scores": {}, "signature": None}
    described = "It has no references, so no scores."
    if scored:
        scores = scored.scores.marked(doubts)
        value = {"scores": scores.scores, "signature": scores.signature}
        intervals = estimates(resample([scores], known=resources.scorer.known))
        described = run_scores({split: scores}, {split: intervals})
    path = document_path(workspace.store, "predictions", key)
    lines = [f"The {split} split of {chosen.data.path}", described, *map(doubt_text, doubts)]
    show(as_json, value, "\n".join([*lines, f"Captions: {path}"]))


def caption(
    run: Annotated[str, typer.Argument(help="A run's id, or its start.")],
    image: Annotated[list[Path], typer.Argument(help="Photos.")],
    attention: Annotated[
        bool, typer.Option("--attention", help="Also write a page of attention or fusion maps.")
    ] = False,
    patch: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="X Y", help="The encoder's patch, in fractions from left and top."),
    ] = None,
    profile: Profile = None,
    as_json: Json = False,
) -> None:
    """Caption new photos."""
    from bench.store.records import find_run
    from bench.store.workspace import Workspace
    from bench.workspace.models import Models

    if patch and not (attention and all(0 <= fraction <= 1 for fraction in patch)):
        raise UserError("--patch goes with --attention, and takes two numbers from 0 to 1.")
    workspace = Workspace.open(profile)
    found = find_run(workspace.store, run)

    from bench.experiment.execute.trained import TrainedRun

    trained = TrainedRun(found, Models(workspace.root), workspace.store)
    if attention:
        from bench.experiment.execute.figures import Inspection
        from bench.reporting.pages import render_photos

        figures = list(Inspection(trained, patch).of_photos(image))
        captions = [each.caption for each in figures]
        say(f"Page: {render_photos(workspace, found, figures).relative_to(workspace.root)}")
    else:
        captions = trained.caption_photos(image)
    rows = []
    for file, text in zip(image, captions, strict=True):
        rows.append({"image": str(file), "caption": text})
    show(as_json, rows, columns(rows))
