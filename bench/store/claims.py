"""Which workspaces have asked for each run, so that no other one removes it from a shared store."""

import os
from pathlib import Path
from typing import NamedTuple

from bench.store.files import read_json, write_json
from bench.store.keys import digest
from bench.store.records import is_stored
from bench.store.store import Store
from bench.store.workspace import Workspace


class Claim(NamedTuple):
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
    own = Claim(_place_of(workspace), workspace.root.stat().st_ino, by_id)
    write_json(workspace.store.scratch("claims") / run / digest(own.place), own)


def claims_on(store: Store, run: str) -> dict[Path, Claim]:
    """Return a run's claims, by the files that hold them."""
    files = (store.scratch("claims") / run).glob("[!.]" * 16)
    return {file: Claim(*read_json(file)) for file in files}


def _place_of(workspace: Workspace) -> str:
    root = workspace.root.resolve()
    store = workspace.store.root.resolve()
    return os.path.relpath(root, store) if store.is_relative_to(root) else str(root)
