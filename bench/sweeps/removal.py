"""Removing runs from the store, with whatever no other run shares."""

import shutil
from collections.abc import Sequence

from bench.config.workspace import Workspace
from bench.errors import UserError
from bench.runs.attempts import all_attempts, attempt_path, drop_resume_state, resume_path
from bench.runs.records import Run, all_runs, document_path
from bench.storage.store import Entry, Store
from bench.sweeps.usage import users_of_runs


def remove_runs(workspace: Workspace, ids: Sequence[str]) -> int:
    """All of them, or none if one is in use. Returns the bytes of the files removed."""
    store = workspace.store
    users = users_of_runs(store, workspace.root)
    known = {run.id: run for run in all_runs(store) + [a.run for a in all_attempts(store)]}
    doomed = [known.pop(key) for key in dict.fromkeys(ids)]
    kept = {entry for run in known.values() for entry in _entries(run)}
    entries = dict.fromkeys(entry for run in doomed for entry in _entries(run) if entry not in kept)
    for run in doomed:
        if run.id in users:
            raise UserError(f"Run {run.id} is used by {users[run.id]}. Nothing was removed.")
        if any(store.is_locked(*entry) for entry in _entries(run) if entry in entries):
            raise UserError(f"Run {run.id} is running. Nothing was removed.")
    for run in doomed:
        attempt_path(store, run.id).unlink(missing_ok=True)
    return sum(_remove(store, entry) for entry in entries)


def _entries(run: Run) -> list[Entry]:
    """Each before what it was made from."""
    entries: list[Entry] = [("runs", run.id)]
    entries += [("scores", key) for key in run.scores.values()]
    entries += [("predictions", key) for key in run.predictions.values()]
    entries += [("checkpoints", key) for key in reversed(run.checkpoints.values())]
    return entries


def _remove(store: Store, entry: Entry) -> int:
    folder, key = store.folder(*entry), entry[1]
    with store.lock(*entry):
        files = [*folder.glob("*"), *filter(lambda path: path.exists(), [resume_path(store, key)])]
        size = sum(file.stat().st_size for file in files)
        document_path(store, *entry).unlink(missing_ok=True)  # first, as it marks a whole entry
        if folder.exists():
            shutil.rmtree(folder)
        drop_resume_state(store, key)
    return size
