"""Which runs something still points to, in any workspace that shares the store."""

import json
from collections.abc import Iterator
from pathlib import Path

from bench.reporting.results import StudyResult
from bench.reporting.server import ServerResult
from bench.storage.files import write_text
from bench.storage.keys import digest
from bench.storage.store import Store


def register_workspace(store: Store, root: Path) -> None:
    if not (path := store.scratch("workspaces") / digest(str(root))).exists():
        write_text(path, json.dumps(str(root)))


def trial_marker(store: Store, run: str) -> Path:
    """It exists while a search's trial needs the run."""
    return store.scratch("trials") / run


def users_of_runs(store: Store, root: Path) -> dict[str, Path]:
    """For each run that is in use, one file that uses it."""
    known = (Path(json.loads(p.read_text())) for p in store.scratch("workspaces").glob("[!.]" * 16))
    users = {path.name: path for path in store.scratch("trials").glob("*")}
    for folder in dict.fromkeys([*known, root]):
        users.update(_users(folder))
    return users


def _users(root: Path) -> Iterator[tuple[str, Path]]:
    for pattern in ("outputs/*/*/runs/*", "outputs/*/train/*/runs/*"):
        yield from ((path.name, path.parents[1]) for path in root.glob(pattern))
    for pattern in ("outputs/*/*/studies/*.json", "reports/**/result.json"):
        for path in root.glob(pattern):
            yield from ((run, path) for row in StudyResult.load(path).rows for run in row.runs)
    for path in root.glob("ablations/server/*.json"):
        yield from ((run, path) for run in ServerResult.load(path).runs)
