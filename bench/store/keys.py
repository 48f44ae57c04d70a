"""Hashes that name things by their content, and stamps that tell when a file has changed."""

import hashlib
import json
import os
import time
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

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


def digest(*parts: Any) -> str:
    """Return a key for JSON-like values. The order of a mapping's items does not matter."""
    # Every stored key depends on this exact spelling of the JSON.
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def derived_seed(*parts: Any) -> int:
    """Return a seed that depends on its parts alone, so that no generator's state needs saving."""
    return int(digest(*parts), 16) >> 1  # 63 bits fit a signed 64-bit integer


def file_checksum(path: Path) -> str:
    """Return a file's SHA-256. A process reads the file again only if it has changed."""
    return _checksum(stamp(path))


@cache
def _checksum(file_stamp: Stamp) -> str:
    with open(file_stamp.path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
