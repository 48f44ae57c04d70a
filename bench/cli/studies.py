"""Commands on a workspace as a whole: making one, DVC stages and reports."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from bench.cli.common import Json, Profile, show
from bench.errors import UserError
from bench.progress import say


def init(folder: Annotated[Path, typer.Argument(metavar="DIR")], profile: Profile = None) -> None:
    """Make a workspace, ready for `dvc repro`."""
    from bench.workspace.scaffold import create_workspace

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
    as_json: Json = False,
) -> None:
    """Render the HTML again from stored results. --json prints their claims."""
    from bench.reporting.claims import claims_as_json
    from bench.reporting.pages import render_all
    from bench.reporting.snapshot import render_snapshot, save_snapshot
    from bench.store.workspace import Workspace

    if snapshot and from_snapshot:
        raise UserError("Give --snapshot or --from-snapshot, not both.")
    workspace = Workspace.open(profile)
    if snapshot:
        rendered = save_snapshot(workspace)
    elif from_snapshot:
        rendered = render_snapshot(workspace)
    else:
        rendered = render_all(workspace)
    claims = [claim for result in rendered.results for claim in claims_as_json(result)]
    pages = [str(page.relative_to(workspace.root)) for page in rendered.pages]
    show(as_json, claims, "\n".join(pages))


def stage(
    name: Literal["data", "plan", "features", "train", "preview", "baselines", "score", "report"],
    study: Annotated[str, typer.Argument()] = "",
    profile: Profile = None,
) -> None:
    """Run one stage of dvc.yaml."""
    from bench.store.workspace import Workspace

    workspace = Workspace.open(profile)
    if name == "report":
        from bench.reporting.dvc_views import write_views
        from bench.reporting.pages import render_profile, scored_results

        write_views(scored_results(workspace, "score"), workspace)
        print(f"Open {render_profile(workspace, 'score')}")
        return

    from bench.experiment import stages
    from bench.experiment.resources import Resources

    with Resources(workspace) as resources:
        match name:
            case "data":
                stages.data_stage(resources)
            case "plan":
                stages.plan_stage(resources)
            case "features":
                stages.features_stage(resources)
            case "train":
                stages.train_stage(study, resources)
            case "preview":
                stages.preview_stage(resources)
            case "baselines":
                stages.baselines_stage(resources)
            case "score":
                stages.score_stage(resources)

    if name == "preview":
        from bench.reporting.pages import render_profile

        index = render_profile(workspace, "preview")
        if index:
            say(f"The first rows can be read in {index}.")
