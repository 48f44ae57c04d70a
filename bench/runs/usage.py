"""Which runs something still points to, in any workspace that shares the store."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bench.errors import DamagedError
from bench.experiment.published import ServerResult
from bench.experiment.table import StudyResult
from bench.store.records import RunRecord, run_paths
from bench.store.store import exported_folders
from bench.store.workspace import Workspace


def users_of_runs(workspace: Workspace) -> dict[str, Path]:
    """Return, for each run that is in use, one file or folder that uses it."""
    store = workspace.store
    users = {marker.name: marker for marker in store.scratch("trials").glob("*")}
    for root in dict.fromkeys([*store.workspaces(), workspace.root]):
        users.update(_users_in(root))
    for path in run_paths(store).values():
        with suppress(DamagedError):  # a damaged run is no use of another
            start = RunRecord.load(path).settings.start_from
            if start:
                users[start] = path
    return users


def _users_in(root: Path) -> Iterator[tuple[str, Path]]:
    for folder in exported_folders(root / "outputs", "runs"):
        yield folder.name, folder.parents[1]

    results = [*root.glob("outputs/*/*/studies/*.json"), *root.glob("reports/**/result.json")]
    for path in results:
        for run in _runs_shown(StudyResult.load(path)):
            yield run, path

    for path in root.glob("ablations/server/*.json"):
        for run in ServerResult.load(path).runs:
            yield run, path


def _runs_shown(result: StudyResult) -> list[str]:
    """Return the runs of a table's rows, and that of a search's best trial."""
    runs = [run for row in result.rows for run in row.needed_runs]
    if result.search:
        for trial in result.search.trials:
            if trial.run and trial.number == result.search.best:
                runs.append(trial.run)
    return runs
