"""Reading the text, JSON and YAML files that users bring."""

import json
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from bench.errors import UserError

MAX_TEXT_BYTES = 4 * 2**30
MAX_YAML_BYTES = 2**20
MAX_YAML_DEPTH = 32
MAX_YAML_VALUES = 100_000


def read_text(path: Path, limit: int = MAX_TEXT_BYTES, empty: bool = False) -> str:
    """The file's text: by its byte-order mark if it has one, else as UTF-8 or Windows-1252."""
    try:
        if path.stat().st_size > limit:
            raise UserError(f"{path} is larger than the limit of {limit:,} bytes.")
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if (text := _decoded(data)) is None or "\0" in text:
        raise UserError(f"{path} is not text. Save it as UTF-8.")
    if not empty and (not text or text.isspace()):
        raise UserError(f"{path} is empty.")
    return text


def _decoded(data: bytes) -> str | None:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        from bs4.dammit import UnicodeDammit  # its import would slow every command

        return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """Non-blank lines. Not `splitlines`, which also splits a caption at a form feed or U+2028."""
    lines = text.split("\n" if "\n" in text else "\r")
    return [(number, line.strip("\r")) for number, line in enumerate(lines, 1) if line.strip()]


def parse_json(text: str, where: str, unused: Collection[str] = ()) -> Any:
    """A key that appears twice is an error. `unused` keys are dropped as they are read."""

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise ValueError(f"the key {key!r} appears twice in one object")
        for key in unused:
            found.pop(key, None)
        return found

    try:
        return json.loads(text, object_pairs_hook=mapping, strict=False)
    except RecursionError:
        raise UserError(f"{where} is nested past the JSON parser's limit (about 1,000).") from None
    except ValueError as error:
        raise UserError(f"{where} is not valid JSON: {error}.") from error


def parse_yaml(text: str, where: str) -> Any:
    """YAML 1.2, as DVC reads it: `1e-5` is a number, and no tag runs code."""
    try:
        value = YAML(typ="safe", pure=True).load(text)
    except RecursionError:
        raise UserError(f"{where} is nested past the limit of {MAX_YAML_DEPTH} levels.") from None
    except (YAMLError, ValueError) as error:
        raise UserError(f"{where} is not valid YAML: {error}") from error
    _check_extent(value, where)
    return value


def read_yaml(path: Path) -> dict[str, Any]:
    value = parse_yaml(read_text(path, MAX_YAML_BYTES), str(path))
    if not isinstance(value, dict):
        raise UserError(f"{path} must hold `name: value` lines.")
    return value


def _check_extent(root: Any, where: str) -> None:
    """Aliases let a small file expand without bound, or contain itself."""
    pending, values = [(root, 0)], 0
    while pending:
        value, depth = pending.pop()
        values += 1
        if depth > MAX_YAML_DEPTH:
            raise UserError(f"{where} is nested past the limit of {MAX_YAML_DEPTH} levels.")
        if values > MAX_YAML_VALUES:
            raise UserError(f"{where} expands past the limit of {MAX_YAML_VALUES:,} values.")
        if isinstance(value, dict | list):
            children = value.values() if isinstance(value, dict) else value
            pending.extend((child, depth + 1) for child in children)
