"""Telling that a user's file has not changed, without reading it."""

import os
import time
from pathlib import Path
from typing import NamedTuple

_FINE_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000  # of a file system that keeps whole seconds


class Stamp(NamedTuple):
    """What git keeps about a file. `cp -p` and `tar` restore `modified`, but never `changed`."""

    path: str
    size: int
    modified: int
    changed: int
    inode: int


def stamp(path: Path) -> Stamp:
    """Return a stamp that any later change to the file will change too."""
    status = os.stat(path)

    # A second write within one tick of the file system's clock would get the same times, so the
    # file is only read once that tick is over.
    tick = _FINE_TICK_NS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
    age = time.time_ns() - status.st_ctime_ns
    if 0 <= age < tick:
        time.sleep((tick - age) / 1e9)
    return Stamp(
        os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    )
