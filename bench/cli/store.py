"""The command that lists and removes runs."""

from typing import Annotated

import typer

from bench.cli.common import Json, Profile, columns, show
from bench.errors import UserError


def runs(
    run: Annotated[
        list[str] | None, typer.Argument(help="Only these ids, or their starts.")
    ] = None,
    unused: Annotated[
        bool, typer.Option("--unused", help="Only those that no table, sweep or search uses.")
    ] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Delete the chosen runs.")] = False,
    profile: Profile = None,
    as_json: Json = False,
) -> None:
    """List the runs, failed and unfinished ones too, or remove some."""
    from bench.config.workspace import Workspace
    from bench.progress import say, size
    from bench.runs.listing import DAMAGED, list_runs
    from bench.runs.records import matching_id

    if remove and not (run or unused):
        raise UserError("Say which runs to remove: their ids, or --unused.")
    workspace = Workspace.open(profile)
    found = list_runs(workspace, profile)
    if run:
        chosen = {matching_id([each["run"] for each in found], prefix) for prefix in run}
        found = [each for each in found if each["run"] in chosen]
    if unused:
        from bench.sweeps.usage import users_of_runs

        users = users_of_runs(workspace.store, workspace.root)
        found = [r for r in found if r["run"] not in users and r["status"] != "running"]
    if remove:
        from bench.sweeps.removal import remove_runs

        freed = remove_runs(workspace, [each["run"] for each in found])
        say(f"Removed {len(found):,} runs, of {size(freed)}.")
        found = [each | {"cause": None} if each["status"] == DAMAGED else each for each in found]
    rows = [
        {name: each[name] for name in ("run", "model", "profile", "stage", "status")}
        | {f"{s} CIDEr": each["scores"].get(s, {}).get("CIDEr") for s in ("val", "test")}
        | {"settings": each["summary"] + (" (older revision)" if each["outdated"] else "")}
        for each in found
    ]
    causes = [f"{each['run']}: {each['cause']}" for each in found if each["cause"]]
    value = [{name: part for name, part in each.items() if name != "summary"} for each in found]
    text = "\n".join([columns(rows), *([""] if causes else []), *causes]) if rows else "No runs."
    show(as_json, value, text)
