"""Reading the scene graphs that users supply. docs/baselines.md describes both formats."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.config.text import read_text
from bench.data.names import spelled
from bench.data.parser import Fact
from bench.data.tables.structured import parse_structured
from bench.data.tokenizer import tokenize
from bench.errors import UserError

MAX_GRAPH_ROWS = 10_000

Relation = list[int]
"""The subject's region, the predicate, the object's region."""


def read_relations(path: Path, predicates: int) -> dict[str, list[Relation]]:
    """Return each image's relations, under the name that the file gives it."""
    found: dict[str, list[Relation]] = {}
    for name, rows in _entries(path, "image_id", ("relations",)):
        image = spelled(name)
        if image in found:
            raise UserError(f"{path} lists image {image} twice.")
        for row in rows:
            whole = isinstance(row, list) and all(type(n) is int and n >= 0 for n in row)
            if not whole or len(row) != 3:
                raise UserError(
                    f"{path}, image {image}: a relation is three whole numbers from 0 "
                    f"(subject, predicate, object), not {row!r:.80}."
                )
            if row[1] >= predicates:
                raise UserError(
                    f"{path}, image {image}: the predicate {row[1]} is not below "
                    f"graphs.predicates, {predicates}."
                )
        found[image] = rows
    return found


def read_caption_graphs(path: Path) -> dict[str, list[Fact]]:
    """By tokenized caption. Datasets repeat captions, so the graphs of one caption are merged."""
    entries = list(_entries(path, "caption", ("tuples", "test_tuples")))
    if odd := [caption for caption, _ in entries if not isinstance(caption, str)]:
        raise UserError(f"{path} has a caption that is not text: {odd[0]!r:.80}")
    found: dict[str, list[Fact]] = {}
    for tokens, (caption, rows) in zip(tokenize([c for c, _ in entries]), entries, strict=True):
        facts = [_fact(row, f"{path}, caption {caption!r:.60}") for row in rows]
        found[tokens] = list(dict.fromkeys([*found.get(tokens, []), *facts]))
    return found


def _fact(row: Any, where: str) -> Fact:
    parts = row.get("tuple") if isinstance(row, dict) else row  # SPICE wraps each in an object
    parts = parts if isinstance(parts, list) else []
    if not 1 <= len(parts) <= 3 or not all(isinstance(p, str) and p.strip() for p in parts):
        raise UserError(f"{where}: a tuple is a list of one to three words, not {row!r:.80}.")
    return tuple(" ".join(part.lower().split()) for part in parts)


def _entries(path: Path, name: str, graph: tuple[str, ...]) -> Iterator[tuple[Any, list[Any]]]:
    """From a list of objects, JSON Lines, or a map from each name to its graph."""
    content = parse_structured(read_text(path), str(path))
    if content is None:
        raise UserError(f"{path} must be JSON or JSON Lines.")
    if isinstance(content, dict) and name not in content:
        content = [{name: key, graph[0]: rows} for key, rows in content.items()]
    for number, item in enumerate(content if isinstance(content, list) else [content], 1):
        keys = {key.lower(): v for key, v in item.items()} if isinstance(item, dict) else {}
        rows = next((keys[key] for key in graph if key in keys), None)
        if name not in keys or not isinstance(rows, list):
            raise UserError(
                f"{path}, item {number} needs `{name}` and a list of `{graph[0]}`: {item!r:.120}"
            )
        if len(rows) > MAX_GRAPH_ROWS:
            raise UserError(f"{path}, item {number} is past the limit of {MAX_GRAPH_ROWS:,} rows.")
        yield keys[name], rows
