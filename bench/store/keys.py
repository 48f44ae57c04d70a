"""Hashes that name things by their content."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

from bench.store.stamps import Stamp, stamp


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
