"""Commands on a workspace as a whole: making one, DVC stages and reports."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from bench.cli.common import Profile
from bench.errors import UserError


def init(folder: Annotated[Path, typer.Argument(metavar="DIR")], profile: Profile = None) -> None:
    """Make a workspace, ready for `dvc repro`."""
    from bench.config.scaffold import create_workspace

    under_git = create_workspace(folder, profile)
    print(f"Made a workspace in {folder}. Change to it and run `dvc repro`.")
    if not under_git:
        print("DVC is set to work without git. After `git init`, delete .dvc/config.local.")


def report(
    snapshot: Annotated[
        bool, typer.Option("--snapshot", help="Keep the report in reports/snapshots/, to commit.")
    ] = False,
    from_snapshot: Annotated[
        bool, typer.Option("--from-snapshot", help="Render the snapshot again from its own data.")
    ] = False,
    profile: Profile = None,
) -> None:
    """Render the HTML again from stored results."""
    from bench.config.workspace import Workspace
    from bench.reporting.pages import render_all
    from bench.reporting.snapshot import render_snapshot, save_snapshot

    if snapshot and from_snapshot:
        raise UserError("Give --snapshot or --from-snapshot, not both.")
    workspace = Workspace.open(profile)
    if snapshot or from_snapshot:
        pages = [(save_snapshot if snapshot else render_snapshot)(workspace)]
    else:
        pages = render_all(workspace)
    for page in pages:
        print(page.relative_to(workspace.root))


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

    from bench.jobs.dispatch import Dispatcher
    from bench.runs.runner import Runner
    from bench.sweeps import stages

    with Runner(workspace) as runner, Dispatcher(runner) as dispatcher:
        {
            "data": stages.data_stage,
            "plan": stages.plan_stage,
            "features": stages.features_stage,
            "train": lambda dispatcher: stages.train_stage(dispatcher, study),
            "preview": stages.preview_stage,
            "baselines": stages.baselines_stage,
            "score": stages.score_stage,
        }[name](dispatcher)
