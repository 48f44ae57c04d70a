"""Removing runs, and the claims that keep other workspaces from removing ours."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bench.errors import DamagedError, UserError, first_few
from bench.progress import note
from bench.store.files import read_json, write_json
from bench.store.keys import digest
from bench.store.listing import damaged_entries, read_records
from bench.store.records import (
    Outline,
    RunRecord,
    RunSpec,
    attempt_path,
    document_path,
    drop_resume_state,
    entries_of,
    is_stored,
    resume_path,
    run_paths,
)
from bench.store.store import Entry, Store, exported_folders
from bench.store.workspace import Workspace


class Owner(NamedTuple):
    place: str
    """The workspace's path. One that holds the store is named from there: they move as one."""
    inode: int
    """Of the workspace's folder, by which it is known after it was renamed."""
    by_id: bool
    """Whether the run was asked for by itself. Once it is finished, only its id removes it."""

    def is_of(self, workspace: Workspace) -> bool:
        was_renamed = os.path.isabs(self.place) and not os.path.exists(self.place)
        if was_renamed and self.inode == workspace.root.stat().st_ino:
            return True
        return self.place == _place_of(workspace)


def claim(workspace: Workspace, run: str, by_id: bool = True) -> None:
    """Note that a workspace has asked for a run."""
    claims = claims_on(workspace.store, run)
    # Of a finished run without a claim, nobody knows who made it, or with which command.
    by_id |= not claims and is_stored(workspace.store, "runs", run)
    if any(each.is_of(workspace) and each.by_id >= by_id for each in claims.values()):
        return
    own = Owner(_place_of(workspace), workspace.root.stat().st_ino, by_id)
    write_json(workspace.store.scratch("claims") / run / digest(own.place), own)


def claims_on(store: Store, run: str) -> dict[Path, Owner]:
    """Return a run's claims, by the files that hold them."""
    files = (store.scratch("claims") / run).glob("[!.]" * 16)
    return {file: Owner(*read_json(file)) for file in files}


def _place_of(workspace: Workspace) -> str:
    root = workspace.root.resolve()
    store = workspace.store.root.resolve()
    return os.path.relpath(root, store) if store.is_relative_to(root) else str(root)


class Removal(NamedTuple):
    runs: list[str]
    size: int
    """The bytes of the files that were removed."""


def remove_runs(
    workspace: Workspace,
    ids: Sequence[str],
    find_users: Callable[[Workspace], Mapping[str, Path]],
    by_id: bool,
) -> Removal:
    """Remove those that are this workspace's alone, or none if one is in use.

    `by_id` says that the user has named each one. A run that other workspaces have asked for too
    stays until the last of them removes it. A damaged run is removed even if a table uses it, and
    leaves its sound checkpoints behind, so that making it again costs as little as it can.
    """
    store = workspace.store
    records, unreadable = read_records(store)
    runs = {run.id: run for run in records}
    lost = {key: _lost_entries(store, runs[key]) for key in ids if key in runs}
    # Whoever names a run whose files are damaged may clear them away, as they are lost to all.
    ours = [key for key in ids if (by_id and lost.get(key)) or _is_ours(workspace, key, by_id)]
    if len(ours) < len(ids):
        note(
            f"Kept {len(ids) - len(ours):,} runs. Only the workspace that made a run removes it, "
            "and one of `bench train` only by its id."
        )
    ids = [key for key in ours if lost.get(key) or not _claims_of_others(workspace, key)]

    others: list[RunSpec | Outline] = [run for run in runs.values() if run.id not in ids]
    others += [run.outline for run in unreadable if run.id not in ids]
    shared = {entry for run in others for entry in entries_of(run)}

    doomed: dict[str, list[Entry]] = {}
    damaged = set()
    for key in ids:
        if key not in runs or lost[key]:
            damaged.add(key)
            entries = lost.get(key, [])
        else:
            entries = [entry for entry in entries_of(runs[key]) if entry not in shared]
        # Each entry goes before what it was made from, so that a kill leaves nothing dangling.
        doomed[key] = [("runs", key), *reversed(entries)]

    users = find_users(workspace) if set(ours) - damaged else {}
    for key in ours:
        if key in users and key not in damaged:
            raise UserError(f"Run {key} is used by {users[key]}. Nothing was removed.")
        if any(store.is_locked(*entry) for entry in doomed.get(key, [])):
            raise UserError(f"Run {key} is running. Nothing was removed.")

    freed = 0
    for key, entries in doomed.items():
        attempt_path(store, key).unlink(missing_ok=True)
        for entry in entries:
            if key in damaged:
                _remove_links(workspace, entry)
            freed += _remove(store, entry)
    for key in ours:
        if key not in doomed:
            note(f"Run {key} stays for {first_few(_claims_of_others(workspace, key))}.")
        for file, each in claims_on(store, key).items():
            if each.is_of(workspace):
                file.unlink()
    return Removal(list(doomed), freed)


def _is_ours(workspace: Workspace, run: str, by_id: bool) -> bool:
    """Tell whether a workspace may let a run go. One that nobody claims goes only by its id."""
    claims = claims_on(workspace.store, run).values()
    own = [each for each in claims if each.is_of(workspace)]
    if by_id and claims and not own:
        raise UserError(
            f"Run {run} was made by {first_few(_claims_of_others(workspace, run))}, which alone "
            "removes it. If that folder is gone, make a workspace there with this store. "
            "Nothing was removed."
        )
    needs_id = any(each.by_id for each in own) and is_stored(workspace.store, "runs", run)
    return by_id or (bool(own) and not needs_id)


def _claims_of_others(workspace: Workspace, run: str) -> list[str]:
    store = workspace.store
    places = [each.place for each in claims_on(store, run).values() if not each.is_of(workspace)]
    return [f"the workspace {(store.root.resolve() / place).resolve()}" for place in places]


def discard_results_of(store: Store, checkpoint: str) -> None:
    """Delete the captions and scores of weights that are gone, before others take their key."""
    for path in run_paths(store).values():
        if checkpoint.encode() not in path.read_bytes():
            continue
        with suppress(DamagedError):
            run = RunRecord.load(path)
            for entry in reversed(entries_of(run)) if run.checkpoint == checkpoint else []:
                if entry[0] != "checkpoints":
                    _remove(store, entry)


def _lost_entries(store: Store, run: RunSpec) -> list[Entry]:
    """Return a run's first damaged entry, and all that come after it."""
    entries = entries_of(run)
    places = [entries.index(entry) for entry in damaged_entries(store, entries)]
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


def trial_marker(store: Store, run: str) -> Path:
    """Return the file that exists while a search's trial needs this run."""
    return store.scratch("trials") / run
