"""Removing runs from the store, with whatever no other run shares."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from bench.errors import UserError
from bench.store.damage import Outline, damaged_entries, entries_of, read_records
from bench.store.records import (
    RunSpec,
    attempt_path,
    document_path,
    drop_resume_state,
    resume_path,
)
from bench.store.store import Entry, Store, exported_folders
from bench.store.workspace import Workspace


def remove_runs(
    workspace: Workspace, ids: Sequence[str], find_users: Callable[[Workspace], Mapping[str, Path]]
) -> int:
    """Remove all of them, or none if one is in use. Return the bytes of the files removed.

    A damaged run is removed even if a table uses it, and leaves its sound checkpoints behind, so
    that making it again costs as little as it can.
    """
    store = workspace.store
    records, unreadable = read_records(store)
    runs = {run.id: run for run in records}
    others: list[RunSpec | Outline] = [run for run in runs.values() if run.id not in ids]
    others += [run.outline for run in unreadable if run.id not in ids]
    shared = {entry for run in others for entry in entries_of(run)}

    doomed: dict[str, list[Entry]] = {}
    damaged = set()
    for key in ids:
        lost = _lost_entries(store, runs[key]) if key in runs else []
        if key not in runs or lost:
            damaged.add(key)
            entries = lost
        else:
            entries = [entry for entry in entries_of(runs[key]) if entry not in shared]
        # Each entry goes before what it was made from, so that a kill leaves nothing dangling.
        doomed[key] = [("runs", key), *reversed(entries)]

    users = find_users(workspace) if doomed.keys() - damaged else {}
    for key, entries in doomed.items():
        if key in users and key not in damaged:
            raise UserError(f"Run {key} is used by {users[key]}. Nothing was removed.")
        if any(store.is_locked(*entry) for entry in entries):
            raise UserError(f"Run {key} is running. Nothing was removed.")

    freed = 0
    for key, entries in doomed.items():
        attempt_path(store, key).unlink(missing_ok=True)
        for entry in entries:
            if key in damaged:
                _remove_links(workspace, entry)
            freed += _remove(store, entry)
    return freed


def _lost_entries(store: Store, run: RunSpec) -> list[Entry]:
    """Return a run's first damaged entry, and all that come after it."""
    entries = entries_of(run)
    places = [entries.index(entry) for entry in damaged_entries(store, run)]
    return entries[min(places) :] if places else []


def _remove_links(workspace: Workspace, entry: Entry) -> None:
    """DVC's outputs hold the same damaged files, and the next command would take them in again."""
    for root in {workspace.root, *workspace.store.workspaces()}:
        for folder in list(exported_folders(root / "outputs", *entry)):
            shutil.rmtree(folder)


def _remove(store: Store, entry: Entry) -> int:
    """Delete one entry, and return its size."""
    _, key = entry
    folder = store.folder(*entry)
    with store.lock(*entry):
        files = [*folder.glob("*"), resume_path(store, key)]
        size = sum(file.stat().st_size for file in files if file.exists())
        document_path(store, *entry).unlink(missing_ok=True)  # first, as it marks a whole entry
        if folder.exists():
            shutil.rmtree(folder)
        drop_resume_state(store, key)
    return size
