"""Commands on a workspace as a whole: studies, DVC stages and reports."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from bench.cli.common import Json, Profile, Set, show


def init(folder: Annotated[Path, typer.Argument(metavar="DIR")], profile: Profile = None) -> None:
    """Make a workspace, ready for `dvc repro`."""
    from bench.config.scaffold import create_workspace

    under_git = create_workspace(folder, profile)
    print(f"Made a workspace in {folder}. Change to it and run `dvc repro`.")
    if not under_git:
        print("DVC is set to work without git. After `git init`, delete .dvc/config.local.")


def ablate(
    study: Annotated[str | None, typer.Argument(help="A study in ablations/, or a file.")] = None,
    model: Annotated[
        str | None, typer.Option(help="Default: cptr, or fpdt for a setting that only it has.")
    ] = None,
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=A,B", help="Values to sweep. Several form a product."),
    ] = None,
    seeds: Annotated[int | None, typer.Option(min=1, help="Runs for each row.")] = None,
    settings: Set = None,
    profile: Profile = None,
    as_json: Json = False,
) -> None:
    """Run a sweep, print its table and write its page."""
    from bench.config.overrides import parse_assignments, parse_grid
    from bench.config.workspace import Workspace
    from bench.progress import say

    workspace = Workspace.open(profile)
    axes, typed = parse_grid(grid or []), parse_assignments(settings or [])

    from bench.reporting.pages import save_sweep
    from bench.reporting.tables import comparison_table, interval_note, measured_table
    from bench.runs.runner import Runner
    from bench.sweeps.ablation import plan_ablation

    with Runner(workspace) as runner:
        sweep = plan_ablation(runner, study, model, seeds, axes, typed)
        rows = [row for row in sweep.rows if row.result.seeds]
        say(f"{sum(row.cached for row in rows)} of {len(rows)} rows are trained already.")
        result = sweep.score()
    page = save_sweep(workspace, result).relative_to(workspace.root)
    heading = f"{result.title}: profile {result.profile}, {result.split} split of {result.data}"
    parts = [
        f"{heading}\n{measured_table(result)}",
        comparison_table(result),
        interval_note(result),
    ]
    show(as_json, [row.as_json() for row in rows], "\n\n".join(map(str, filter(None, parts))))
    say(f"Page, with the departures from the paper's recipe: {page}")


def report(profile: Profile = None) -> None:
    """Render the HTML again from stored results."""
    from bench.config.workspace import Workspace
    from bench.reporting.pages import render_all

    workspace = Workspace.open(profile)
    for index in render_all(workspace):
        print(index.relative_to(workspace.root))


def stage(
    name: Literal["data", "plan", "features", "train", "preview", "baselines", "score", "report"],
    study: Annotated[str, typer.Argument()] = "",
    profile: Profile = None,
) -> None:
    """One stage of dvc.yaml."""
    from bench.config.workspace import Workspace

    workspace = Workspace.open(profile)
    if name == "report":
        from bench.reporting.pages import render_profile

        print(f"Open {render_profile(workspace, 'score')}")
        return

    from bench.runs.runner import Runner
    from bench.sweeps import stages

    with Runner(workspace) as runner:
        {
            "data": stages.data_stage,
            "plan": stages.plan_stage,
            "features": stages.features_stage,
            "train": lambda runner: stages.train_stage(runner, study),
            "preview": stages.preview_stage,
            "baselines": stages.baselines_stage,
            "score": stages.score_stage,
        }[name](runner)
