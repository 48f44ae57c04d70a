"""Checking a workspace that a release made."""

import json
from pathlib import Path

import pytest


def computed():
    """Every stored feature, checkpoint, caption, score and run. A new file has a new inode."""
    kinds = ("features", "checkpoints", "predictions", "scores", "runs")
    files = (file for kind in kinds for file in Path(".store", kind).glob("*/*"))
    return {file: (file.stat().st_ino, file.read_bytes()) for file in files}


def stored(kind, key):
    (document,) = Path(".store", kind, key).glob("*.json")
    return json.loads(document.read_text())


def assert_includes(found, expected):
    """A later release may print more keys, but none fewer and no other value."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_includes(found[key], value)
    elif isinstance(expected, list):
        for ours, theirs in zip(found, expected, strict=True):
            assert_includes(ours, theirs)
    else:
        assert found == (pytest.approx(expected) if isinstance(expected, float) else expected)
