"""The command that checks a profile before it is run."""

from typing import Annotated

import typer

from bench.cli.common import AsIs, Json, Profile, Set, check_workspace, show
from bench.errors import UserError
from bench.progress import notes_so_far


def doctor(
    studies: Annotated[
        list[str] | None, typer.Argument(help="Default: the studies of params.yaml.")
    ] = None,
    settings: Set = None,
    as_is: AsIs = False,
    profile: Profile = None,
    as_json: Json = False,
) -> None:
    """Check all that a profile needs, and project its time and disk."""
    from bench.config.overrides import parse_assignments

    check_workspace(profile)
    typed = parse_assignments(settings or [])

    from bench.experiment.doctor import examine
    from bench.experiment.resources import Resources
    from bench.launch.launchers import open_launcher
    from bench.reporting.terminal import cost_totals
    from bench.store.workspace import Workspace

    workspace = Workspace.open(profile)
    with Resources(workspace, as_is) as resources, open_launcher(workspace, resources) as launcher:
        checkup = examine(studies or workspace.studies, typed, resources, launcher)

    projection = checkup.projection
    value = {
        "passed": checkup.passed,
        "problems": [problem._asdict() for problem in checkup.problems],
        "skipped": checkup.skipped,
        "notes": [*checkup.notes, *notes_so_far()],
        "seconds": round(projection.seconds, 1) if projection else None,
        "bytes": round(projection.peak_bytes) if projection else None,
    }

    lines = [f"Passed: {', '.join(checkup.passed) or 'nothing'}."]
    for problem in checkup.problems:
        lines.append(f"Problem ({problem.check}): {problem.problem}\n  Remedy: {problem.remedy}")
    lines += [f"Not checked ({check}): {why}" for check, why in checkup.skipped.items()]
    lines += [f"Note: {note}" for note in checkup.notes]
    if projection:
        lines.append(cost_totals(projection))
    show(as_json, value, "\n".join(lines))

    if checkup.problems:
        failed = dict.fromkeys(problem.check for problem in checkup.problems)
        raise UserError(f"Profile {workspace.profile_name} is not ready: {', '.join(failed)}.")
