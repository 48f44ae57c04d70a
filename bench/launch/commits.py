"""The git commits of captionbench and of the workspace.

`hatch_build.py` runs this file alone, so it imports only the standard library.
"""

import json
import subprocess
from pathlib import Path
from typing import NamedTuple

STAMP = Path(__file__).with_name("commit.json")
"""Where a built package has the commit that it was built from."""


class Commit(NamedTuple):
    """Both are None outside a repository, and without git."""

    name: str | None = None
    is_dirty: bool | None = None


def own_commit() -> Commit:
    """Return the commit of the code that is running, whether it is installed or a checkout."""
    if STAMP.is_file():
        return Commit(**json.loads(STAMP.read_bytes()))
    checkout = Path(__file__).parents[2]
    # A copy of the source may lie inside a repository that is not its own.
    if not (checkout / ".git").exists():
        return Commit()
    return _commit_of(checkout, "--", "bench", "models")


def workspace_commit() -> Commit:
    """Return the commit of the repository that the current folder is in."""
    return _commit_of(Path(), "--untracked-files=no")


def _commit_of(folder: Path, *watched: str) -> Commit:
    try:
        name = _git(folder, "rev-parse", "HEAD")
        changes = _git(folder, "status", "--porcelain", *watched)
    except (OSError, subprocess.CalledProcessError):
        return Commit()
    return Commit(name, bool(changes))


def _git(folder: Path, *arguments: str) -> str:
    command = ["git", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return done.stdout.strip()
