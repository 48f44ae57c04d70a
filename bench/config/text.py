"""Reading the text, JSON and YAML files that users bring."""

import gzip
import json
import zlib
from collections import Counter
from collections.abc import Collection
from itertools import chain
from math import inf
from pathlib import Path
from typing import Any

from bs4.dammit import UnicodeDammit
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent

from bench.errors import UserError
from bench.progress import note, say

MAX_TEXT_BYTES = 4 * 2**30
MAX_YAML_BYTES = 2**20
MAX_DEPTH = 32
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
    """Return a file's text. Unless it may be `empty`, a blank file is refused."""
    text = decoded(read_bytes(path, limit), str(path))
    if not empty and (not text or text.isspace()):
        raise UserError(f"{path} is empty.")
    return text


def decoded(data: bytes, where: str) -> str:
    """Return the text in a user's bytes, and note which encoding was taken if it is not UTF-8."""
    found = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    if found.original_encoding not in ("utf-8", None):
        note(f"{where} is not UTF-8, and was read as {found.original_encoding}.")
    return found.unicode_markup or ""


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
        value = json.loads(text, object_pairs_hook=mapping, strict=False)
    except RecursionError:
        raise _too_deep(where) from None
    except ValueError as error:
        raise UserError(f"{where} is not valid JSON: {error}.") from error
    check_extent(value, where)
    return value


def parse_yaml(text: str, where: str) -> Any:
    """Parse YAML 1.2, as DVC does: `1e-5` is a number, and no tag runs code."""
    try:
        value = YAML(typ="safe", pure=True).load(text)
    except RecursionError:
        raise _too_deep(where) from None
    except (YAMLError, ValueError) as error:
        raise UserError(f"{where} is not valid YAML: {error}") from error
    check_extent(value, where, MAX_YAML_VALUES)  # aliases let a small file expand without bound
    return value


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping that a YAML file holds."""
    value = parse_yaml(read_text(path, MAX_YAML_BYTES), str(path))
    if not isinstance(value, dict):
        raise UserError(f"{path} must hold `name: value` lines.")
    return value


def yaml_aliases(text: str) -> list[str]:
    """Return the aliases that valid YAML uses."""
    events = YAML(typ="safe", pure=True).parse(text)
    return sorted({f"*{event.anchor}" for event in events if isinstance(event, AliasEvent)})


def check_extent(root: Any, where: str, most_values: float = inf) -> None:
    """Refuse parsed JSON or YAML that is nested too deeply, or has too many values."""
    level = [root] if isinstance(root, dict | list) else []
    count = 0
    for _ in range(MAX_DEPTH):
        count += sum(map(len, level))
        if count > most_values:
            raise UserError(f"{where} expands past the limit of {most_values:,} values.")
        children = chain.from_iterable(v.values() if type(v) is dict else v for v in level)
        level = [child for child in children if type(child) in (dict, list)]
    if level:
        raise _too_deep(where)


def _too_deep(where: str) -> UserError:
    return UserError(f"{where} is nested past the limit of {MAX_DEPTH} levels.")
