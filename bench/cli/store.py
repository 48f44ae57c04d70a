"""Commands on the store's runs: listing, removing and sharing them."""

from pathlib import Path
from typing import Annotated, Any

import typer

from bench.cli.common import Json, Profile, show
from bench.errors import UserError
from bench.progress import note, size
from bench.reporting.columns import columns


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
    from bench.store.listing import DAMAGED, list_runs
    from bench.store.records import matching_id
    from bench.store.workspace import Workspace

    if remove and not (run or unused):
        raise UserError("Say which runs to remove: their ids, or --unused.")
    workspace = Workspace.open(profile)
    found = list_runs(workspace, profile)
    if run:
        chosen = {matching_id([each["run"] for each in found], prefix) for prefix in run}
        found = [each for each in found if each["run"] in chosen]
    if unused:
        from bench.experiment.usage import users_of_runs

        users = users_of_runs(workspace)
        found = [each for each in found if each["run"] not in users and each["status"] != "running"]
    if remove:
        from bench.experiment.usage import users_of_runs
        from bench.store.removal import remove_runs

        removed = remove_runs(workspace, [each["run"] for each in found], users_of_runs, bool(run))
        found = [each for each in found if each["run"] in removed.runs]
        note(f"Removed {len(found):,} runs, of {size(removed.size)}.")
        # A damaged run's cause tells the user to remove it, which is now done.
        found = [each | {"cause": None} if each["status"] == DAMAGED else each for each in found]

    value = []
    for each in found:
        value.append({name: part for name, part in each.items() if name != "summary"})
    show(as_json, value, _listing(found) if found else "No runs.")


def _listing(found: list[dict[str, Any]]) -> str:
    """Return a line for each run, and below them why any is not finished."""
    rows = []
    for run in found:
        row = {name: run[name] for name in ("run", "model", "profile", "stage", "status")}
        for split in ("val", "test"):
            row[f"{split} CIDEr"] = run["scores"].get(split, {}).get("CIDEr")
        row["settings"] = run["summary"] + (" (older revision)" if run["outdated"] else "")
        rows.append(row)

    causes = []
    for run in found:
        causes += [f"{run['run']}: {run[name]}" for name in ("cause", "warning") if run[name]]
    return "\n".join([columns(rows), "", *causes]) if causes else columns(rows)


def export(
    run: Annotated[list[str], typer.Argument(help="Runs' ids, or a sweep's folder or page.")],
    out: Annotated[Path, typer.Option(help="The zip to write.")] = Path("runs.zip"),
    profile: Profile = None,
) -> None:
    """Pack runs into one file, which a colleague takes in with `bench import`."""
    from bench.experiment.results import StudyResult
    from bench.store.records import find_run
    from bench.store.sharing import export_runs
    from bench.store.workspace import Workspace

    ids = []
    for name in run:
        folder = Path(name).parent if Path(name).is_file() else Path(name)
        if (folder / "result.json").is_file():
            rows = StudyResult.load(folder / "result.json").rows
            ids += [each for row in rows if row.predictions for each in row.runs + row.imported]
        else:
            ids.append(name)
    workspace = Workspace.open(profile)
    records = {record.id: record for record in (find_run(workspace.store, each) for each in ids)}
    if not records:
        raise UserError("That sweep has no finished runs.")
    export_runs(workspace, list(records.values()), out)
    print(f"Wrote {len(records):,} runs to {out}, of {size(out.stat().st_size)}.")


def import_(
    file: Annotated[Path, typer.Argument(help="A file that `bench export` wrote.")],
    profile: Profile = None,
) -> None:
    """Take a colleague's runs into the store. Only damaged files in it are replaced."""
    from bench.store.sharing import import_runs
    from bench.store.workspace import Workspace

    ids = import_runs(Workspace.open(profile), file)
    print(f"The store now has these runs: {' '.join(sorted(ids))}")
