"""Reading the text, JSON and YAML files that users bring."""

import gzip
import json
import zlib
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from bench.errors import UserError
from bench.progress import say

MAX_TEXT_BYTES = 4 * 2**30
MAX_YAML_BYTES = 2**20
MAX_YAML_DEPTH = 32
MAX_YAML_VALUES = 100_000
_LARGE_BYTES = 50_000_000


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    """Return a file's content, unpacked if its name ends in `.gz`."""
    try:
        size = path.stat().st_size
        if size > limit:
            raise UserError(f"{path} is larger than the limit of {limit:,} bytes.")
        if size > _LARGE_BYTES:
            say(f"Reading {path} ({size / 1e6:,.0f} MB).")
        if path.suffix.lower() != ".gz":
            return path.read_bytes()
        with gzip.open(path) as file:
            # Seeking measures the content without holding it in memory.
            if file.seek(limit + 1) > limit:
                raise UserError(f"{path} unpacks to more than the limit of {limit:,} bytes.")
            file.rewind()
            return file.read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a whole gzip file: {error}.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path, limit: int = MAX_TEXT_BYTES, empty: bool = False) -> str:
    """Return a file's text, and say which encoding was taken if that is not UTF-8."""
    data = read_bytes(path, limit)
    if not data and empty:
        return ""
    if not data:
        raise UserError(f"{path} is empty.")
    # Every command reads params.yaml, and importing the decoder would add a fifth to a quick one.
    if data.isascii() and not data.isspace() and b"\0" not in data:
        return data.decode()

    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup or ""
    if text and (decoded.contains_replacement_characters or "\0" in text):
        raise UserError(f"{path} is not text. Save it as UTF-8.")
    if not empty and (not text or text.isspace()):
        raise UserError(f"{path} is empty.")
    if decoded.original_encoding != "utf-8":
        say(
            f"Warning: {path} is not UTF-8, and was read as {decoded.original_encoding}. "
            "If it has another encoding, save it as UTF-8."
        )
    return text


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """Return the lines that are not blank, each with its number, counted from 1."""
    # `splitlines` would also split a caption at a form feed or at U+2028.
    separator = "\n" if "\n" in text else "\r"
    lines = []
    for number, line in enumerate(text.split(separator), 1):
        if line.strip():
            lines.append((number, line.strip("\r")))
    return lines


def parse_json(text: str, where: str, unused: Collection[str] = ()) -> Any:
    """Parse JSON, and refuse a key that appears twice. `unused` keys are dropped while reading."""

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs):
            counts = Counter(key for key, _ in pairs)
            repeated, _ = counts.most_common(1)[0]
            raise ValueError(f"the key {repeated!r} appears twice in one object")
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
    """Parse YAML 1.2, as DVC does: `1e-5` is a number, and no tag runs code."""
    try:
        value = YAML(typ="safe", pure=True).load(text)
    except RecursionError:
        raise UserError(f"{where} is nested past the limit of {MAX_YAML_DEPTH} levels.") from None
    except (YAMLError, ValueError) as error:
        raise UserError(f"{where} is not valid YAML: {error}") from error
    _check_extent(value, where)
    return value


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping that a YAML file holds."""
    value = parse_yaml(read_text(path, MAX_YAML_BYTES), str(path))
    if not isinstance(value, dict):
        raise UserError(f"{path} must hold `name: value` lines.")
    return value


def _check_extent(root: Any, where: str) -> None:
    """Refuse parsed YAML that is too deep or has too many values.

    Aliases let a small file expand without bound, or contain itself.
    """
    pending = [(root, 0)]
    visited = 0
    while pending:
        value, depth = pending.pop()
        visited += 1
        if depth > MAX_YAML_DEPTH:
            raise UserError(f"{where} is nested past the limit of {MAX_YAML_DEPTH} levels.")
        if visited > MAX_YAML_VALUES:
            raise UserError(f"{where} expands past the limit of {MAX_YAML_VALUES:,} values.")
        if isinstance(value, dict | list):
            children = value.values() if isinstance(value, dict) else value
            pending.extend((child, depth + 1) for child in children)
