"""Commands on models and single runs."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from bench.cli.common import Json, Profile, Runs, Set, check_profile, columns, estimate_lines, show

if TYPE_CHECKING:
    from bench.config.settings import Split
    from bench.scoring.scores import Scores

Model = Annotated[
    str, typer.Argument(help="A name that `bench models` lists, or a search's recipe.")
]


def models(profile: Profile = None, as_json: Json = False) -> None:
    """List the models, with their sizes at each published recipe."""
    from bench.registry import Models
    from bench.runs.catalogue import describe_model

    check_profile(profile)
    registry = Models(Path.cwd() if Path("params.yaml").is_file() else None)
    found = [describe_model(registry, name) for name in registry.entries]
    rows = [
        {"name": m["name"], "parameters": f"{m['parameters']:,}", "inputs": ", ".join(m["inputs"])}
        for m in found
    ]
    departures = dict.fromkeys(departure for m in found for departure in m["departures"])
    notes = [
        f"{', '.join(m['name'] for m in found if departure in m['departures'])}: {departure}"
        for departure in departures
    ]
    show(as_json, found, "\n".join([columns(rows), "", *notes]))


def features(
    model: Annotated[str | None, typer.Argument(help="Default: all that the studies need.")] = None,
    weights_only: Annotated[
        bool, typer.Option("--weights-only", help="Only download the pretrained weights.")
    ] = False,
    settings: Set = None,
    profile: Profile = None,
) -> None:
    """Extract or import features ahead of training, or fetch weights for an offline node."""
    from bench.config.overrides import parse_assignments
    from bench.config.workspace import Workspace

    workspace, typed = Workspace.open(profile), parse_assignments(settings or [])

    from bench.jobs.dispatch import Dispatcher
    from bench.runs.ignored import warn_of_ignored
    from bench.runs.plan import HELD_OUT
    from bench.runs.runner import Runner
    from bench.sweeps.preparation import Needs, extract_features, fetch_weights, study_specs

    with Runner(workspace) as runner, Dispatcher(runner) as dispatcher:
        if model:
            specs: Needs = {split: [runner.spec(model, {}, typed)] for split in HELD_OUT}
        else:
            specs = study_specs(runner, typed)
        warn_of_ignored([spec for each in specs.values() for spec in each], typed)
        if weights_only:
            fetch_weights(runner, specs)
            print("The pretrained weights are cached.")
            return
        folders = [
            runner.store.folder("features", key) for key in extract_features(dispatcher, specs)
        ]
        print("\n".join(map(str, folders)) or "This model reads pixels: there is nothing to store.")


def train(
    model: Model, settings: Set = None, profile: Profile = None, as_json: Json = False
) -> None:
    """Train one run, then decode and score the validation and test splits."""
    from bench.config.overrides import parse_assignments
    from bench.config.recipe_file import RecipeFile
    from bench.config.workspace import Workspace

    recipe, typed = RecipeFile.named(model), parse_assignments(settings or [])
    workspace = Workspace.open(profile or recipe.profile)

    from bench import ranks
    from bench.runs.ignored import warn_of_ignored
    from bench.runs.plan import HELD_OUT
    from bench.runs.runner import Runner
    from bench.runs.spec import setting_names

    with ranks.joined(), Runner(workspace) as runner:
        names = setting_names(runner.models, recipe.model)
        literal = names.expand(recipe.set) | names.expand(typed)
        spec = runner.spec(recipe.model, {}, literal)
        warn_of_ignored([spec], typed)
        plan = runner.plan(spec)
        run = runner.train(plan)
        splits = filter(plan.dataset.rows, HELD_OUT)
        predictions = {split: runner.evaluation([run], split).predict() for split in splits}
        if not ranks.leading():
            return
        scores, notes = {}, []
        for split, stored in predictions.items():
            if result := stored.score(runner.scorer, run.settings.score.max_refs):
                scores[split] = result
            else:
                notes.append(f"{split} has no references. Its captions: {stored.path}")
    lines = [f"Run {run.id}: {run.model}, profile {run.profile}, data {run.settings.data.path}"]
    lines += [_described(scores), *notes, "Departures from the paper's recipe:"]
    lines += [f"  {departure}" for departure in run.departures or ["none"]]
    value = {"run": run.id, "scores": {split: s.scores for split, s in scores.items()}}
    show(as_json, value, "\n".join(lines))


def evaluate(
    run: Runs,
    split: Annotated[Literal["train", "val", "test"], typer.Option()] = "test",
    settings: Set = None,
    profile: Profile = None,
    as_json: Json = False,
) -> None:
    """Decode and score again: another split, beam or dataset, or an ensemble."""
    from bench.config.overrides import parse_assignments
    from bench.config.workspace import Workspace
    from bench.runs.records import find_ensemble

    workspace = Workspace.open(profile)
    found = find_ensemble(workspace.store, run)

    from bench import ranks
    from bench.runs.runner import Runner, evaluation_settings

    typed = parse_assignments(settings or [])
    chosen = evaluation_settings(found[0], typed)
    with ranks.joined(), Runner(workspace) as runner:
        runner.warn_of_ignored(found, chosen, typed)
        stored = runner.evaluation(found, split, chosen).predict()
        if not ranks.leading():
            return
        result = stored.score(runner.scorer, chosen.score.max_refs)
    lines = [f"The {split} split of {chosen.data.path}"]
    lines += [_described({split: result}) if result else "It has no references, so no scores."]
    lines += [f"Captions: {stored.path}"]
    show(as_json, {"scores": result.scores if result else {}}, "\n".join(lines))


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
    from bench.config.workspace import Workspace
    from bench.errors import UserError
    from bench.progress import say
    from bench.registry import Models
    from bench.runs.records import find_run

    if patch and not (attention and all(0 <= fraction <= 1 for fraction in patch)):
        raise UserError("--patch goes with --attention, and takes two numbers from 0 to 1.")
    workspace = Workspace.open(profile)
    found = find_run(workspace.store, run)

    from bench.runs.trained import TrainedRun

    trained = TrainedRun(found, Models(workspace.root), workspace.store)
    if attention:
        from bench.reporting.pages import render_photos
        from bench.runs.figures import Inspection

        figures = list(Inspection(trained, patch).of_photos(image))
        captions = [each.caption for each in figures]
        say(f"Page: {render_photos(workspace, found, figures).relative_to(workspace.root)}")
    else:
        captions = trained.caption_photos(image)
    rows = [{"image": str(f), "caption": text} for f, text in zip(image, captions, strict=True)]
    show(as_json, rows, columns(rows))


def _described(splits: "Mapping[Split, Scores]") -> str:
    from bench.scoring.scores import GAIN, coverage_note, missing_interval_note
    from bench.scoring.statistics import estimates, gain_over_shuffled, resample

    figures = {
        str(split): estimates(resample([s])) | s.checks | {GAIN: gain_over_shuffled([s])}
        for split, s in splits.items()
    }
    signatures = [f"{split}: {scores.signature}" for split, scores in splits.items()]
    shown = (figure for each in figures.values() for figure in each.values())
    missing = missing_interval_note(f for f in shown if not isinstance(f, float))
    return "\n".join(
        filter(None, [estimate_lines(figures), *signatures, coverage_note(1), missing])
    )
