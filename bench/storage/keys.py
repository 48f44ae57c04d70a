"""Hashes that name things by their content."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

from bench.storage.stamps import Stamp, stamp


def digest(*parts: Any) -> str:
    """A key for JSON-like values. The order of a mapping's items does not matter."""
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def derived_seed(*parts: Any) -> int:
    """A seed that depends on its parts alone, so that no generator's state needs saving."""
    return int(digest(*parts), 16) >> 1


def file_checksum(path: Path) -> str:
    return _checksum(stamp(path))


@cache
def _checksum(unchanged: Stamp) -> str:
    with open(unchanged.path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
