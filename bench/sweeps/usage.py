"""Which runs something still points to, in any workspace that shares the store."""

from collections.abc import Iterator
from pathlib import Path

from bench.reporting.results import StudyResult
from bench.reporting.server import ServerResult
from bench.storage.store import Store


def trial_marker(store: Store, run: str) -> Path:
    """It exists while a search's trial needs the run."""
    return store.scratch("trials") / run


def users_of_runs(store: Store, root: Path) -> dict[str, Path]:
    """For each run that is in use, one file that uses it."""
    users = {path.name: path for path in store.scratch("trials").glob("*")}
    for folder in dict.fromkeys([*store.workspaces(), root]):
        users.update(_users(folder))
    return users


def _users(root: Path) -> Iterator[tuple[str, Path]]:
    for pattern in ("outputs/*/*/runs/*", "outputs/*/train/*/runs/*"):
        yield from ((path.name, path.parents[1]) for path in root.glob(pattern))
    for pattern in ("outputs/*/*/studies/*.json", "reports/**/result.json"):
        for path in root.glob(pattern):
            result = StudyResult.load(path)
            yield from ((run, path) for row in result.rows for run in row.runs)
            if search := result.search:
                yield from (
                    (t.run, path) for t in search.trials if t.run and t.number == search.best
                )
    for path in root.glob("ablations/server/*.json"):
        yield from ((run, path) for run in ServerResult.load(path).runs)
