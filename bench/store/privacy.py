"""Keeping this machine's paths, and the secrets in web addresses, out of all that leaves it.

A path inside the workspace becomes relative. Of any other, the folder becomes `elsewhere/HASH/`.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel

from bench.config.schema import STORED, flatten
from bench.store.files import read_json, write_json
from bench.store.keys import digest
from bench.store.workspace import Workspace

M = TypeVar("M", bound=BaseModel)

# A folder's name may have spaces inside it, so these marks are what ends a path within a sentence.
_FOLDER = re.compile(r"""(?<![^\s=,:("'“])/(?:[^/\s](?:[^/\n,=:(|]*[^/\s,=:(|])?/)+""")
_HIDDEN = re.compile(r"elsewhere/([0-9a-f]{8})/(.*)", re.DOTALL)
_SECRET = re.compile(r"(?<=://)[^/@\s]+@|(?<=\w)\?[\w%-]+=\S*")
_NO_NAMES = {"photo", "references", "vocabulary", "statistics", "shuffled", "sources"}
"""These fields hold data, which must stay as it is."""


def shareable(document: M, workspace: Workspace) -> M:
    """Return a document as others may see it."""
    content = document.model_dump(mode="json")
    changed = without_paths(content, workspace)
    return document if changed == content else document.model_validate(changed, context=STORED)


def without_paths(content: Any, workspace: Workspace) -> Any:
    """Return JSON as others may see it. The store notes each hidden folder, for `restored`."""
    seen = set()

    def hide(folder: re.Match[str]) -> str:
        tag = digest(folder[0])[:8]
        record = workspace.store.scratch("folders") / tag
        if tag not in seen and not record.exists():
            with suppress(OSError):  # a read-only store can still be reported on
                write_json(record, folder[0])
        seen.add(tag)
        return f"elsewhere/{tag}/"

    inside = re.compile(rf"(?<![\w./-]){re.escape(str(workspace.root))}/(?=[^\s/])")

    def cleaned(text: str) -> str:
        if "/" not in text and "?" not in text:
            return text
        return _FOLDER.sub(hide, inside.sub("", _SECRET.sub("", text)))

    return _with_texts(content, cleaned)


def restored(content: Any, workspace: Workspace) -> Any:
    """Return settings with the paths that were hidden, as far as this workspace knows them.

    It knows those that it has hidden itself, and those of its profiles that end in the same name.
    """

    def found(text: str) -> str:
        hidden = _HIDDEN.fullmatch(text)
        if hidden is None:
            return text
        tag, name = hidden.groups()
        record = workspace.store.scratch("folders") / tag
        if record.exists():
            return f"{read_json(record)}{name}"
        values = flatten(workspace.params.model_dump()["profiles"]).values()
        paths = {v for v in values if isinstance(v, str) and name and os.path.basename(v) == name}
        return paths.pop() if len(paths) == 1 else text

    return _with_texts(content, found)


def _with_texts(content: Any, change: Callable[[str], str]) -> Any:
    """Return JSON in which every name and every text is changed, but for those that are data."""
    if isinstance(content, str):
        return change(content)
    if isinstance(content, list):
        return [_with_texts(item, change) for item in content]
    if not isinstance(content, dict):
        return content
    changed = {}
    for name, value in content.items():
        if name == "captions" and isinstance(value, dict):
            value = {change(image): caption for image, caption in value.items()}
        elif name not in _NO_NAMES:
            value = _with_texts(value, change)
        changed[_with_texts(name, change)] = value  # in YAML, a name may be a number
    return changed
