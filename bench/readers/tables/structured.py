"""Tables in JSON: lists of objects, JSON Lines, maps by image, and what pandas writes."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from bench.config.text import numbered_lines, parse_json
from bench.errors import UserError
from bench.readers.listing import is_file_name
from bench.readers.tables.table import HeaderTest, Row, Table, pairs_table

_WRAPPERS = ("annotations", "predictions", "results", "data", "images", "imgToEval")
_UNUSED_KEYS = frozenset({"tokens", "sentids"})  # most of a Karpathy file's memory
MAX_COLUMNS = 1000


def parse_structured(text: str, source: str) -> Any:
    """Return the content of JSON, the list of JSON Lines' objects, or None for other text."""
    if not re.match(r"\s*[\[{]", text):
        return None
    if re.match(r"\s*\{[^\r\n]*\}\s*[\r\n]\s*\{", text):
        return [parse_json(line, f"{source}, line {n}") for n, line in numbered_lines(text)]
    return parse_json(text, source, _UNUSED_KEYS)


def json_table(content: Any, source: str, is_header: HeaderTest) -> Table:
    """Read parsed JSON as a table, whichever of the usual layouts it has."""
    if isinstance(content, list):
        return _list_table(content, source)

    if isinstance(content.get("columns"), list) and isinstance(content.get("data"), list):
        return _split_table(content, source)
    if is_header(list(content)) and _are_columns(content):
        return _columns_table(content, source)
    for wrapper in _WRAPPERS:
        if isinstance(content.get(wrapper), list):
            return _list_table(content[wrapper], source)
        if isinstance(content.get(wrapper), dict) and not is_header(list(content)):
            return _map_table(content[wrapper], source, is_header)
    if is_header(list(content)):
        return objects_table([content], source)
    listed = content.get("captions")
    if isinstance(listed, list) and listed and isinstance(listed[0], dict):
        return _list_table(listed, source)
    first = next(iter(content.values()), None)
    if isinstance(first, dict) and _are_columns(content):
        # The rows are numbered, or they are named and the captions have a known column.
        is_numbered = bool(first) and all(key.isdigit() for key in first)
        if is_numbered or is_header(["id", "index", *content]):
            return _columns_table(content, source)
    return _map_table(content, source, is_header)


def objects_table(items: Iterable[Any], source: str) -> Table:
    """Return a table with a row for each object, and a column for each key that any has."""
    return _keyed_rows(list(enumerate(items, 1)), source, "item")


def _keyed_rows(items: list[tuple[Any, Any]], source: str, unit: str) -> Table:
    header: dict[str, None] = {}
    for place, item in items:
        if not isinstance(item, Mapping):
            raise UserError(f"{source}, {unit} {place} needs an image and a caption: {item!r:.120}")
        header.update(dict.fromkeys(item))
        if len(header) > MAX_COLUMNS:
            raise UserError(f"{source} has more than the limit of {MAX_COLUMNS:,} columns.")
    rows = [Row(place, list(map(item.get, header))) for place, item in items]
    return Table(source, unit, list(header), rows)


def _list_table(items: list[Any], source: str) -> Table:
    if all(isinstance(item, list) and len(item) == 2 for item in items):
        return pairs_table(source, "item", [Row(n, item) for n, item in enumerate(items, 1)])
    return objects_table(items, source)


def _map_table(content: Mapping[str, Any], source: str, is_header: HeaderTest) -> Table:
    """Read `{image: captions}`, where captions may be objects, as pycocoevalcap has them."""
    items = []
    for key, value in content.items():
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, dict):
                return pairs_table(source, "image", [Row(k, [k, v]) for k, v in content.items()])
            # In a list, an object's own `id` numbers the captions.
            has_own_id = "id" in item and not isinstance(value, list)
            if is_file_name(key) and "file_name" not in item:
                item = item | {"file_name": key}
            elif not has_own_id:
                item = item | {"id": key}
            items.append((key, item))
    return _keyed_rows(items, source, "image") if items else pairs_table(source, "image", [])


def _are_columns(content: Mapping[str, Any]) -> bool:
    """Tell whether the values are all lists of one length, or all maps with the same keys."""
    columns = list(content.values())
    if columns and all(isinstance(column, dict) for column in columns):
        return all(column.keys() == columns[0].keys() for column in columns)
    lists = [column for column in columns if isinstance(column, list)]
    return len(lists) == len(columns) and len(set(map(len, lists))) == 1


def _columns_table(content: Mapping[str, Any], source: str) -> Table:
    """Read `{column: {row: value}}`, which is pandas' default, or `{column: [value]}`."""
    first = next(iter(content.values()))
    index = list(first) if isinstance(first, dict) else list(range(len(first)))
    cells = [[column[label] for column in content.values()] for label in index]
    return _indexed_table(list(content), index, cells, source)


def _split_table(content: Mapping[str, Any], source: str) -> Table:
    """Read what pandas writes with `orient="split"`."""
    header = [str(name) for name in content["columns"]]
    cells = content["data"]
    index = content.get("index", list(range(len(cells))))
    is_even = all(isinstance(row, list) and len(row) == len(header) for row in cells)
    if not is_even or not isinstance(index, list) or len(index) != len(cells):
        raise UserError(f"{source}: its `data` does not fit its `columns` and `index`.")
    return _indexed_table(header, index, cells, source)


def _indexed_table(header: list[str], index: list[Any], cells: list[Any], source: str) -> Table:
    """Return a table whose last column is pandas' index, for the user to name if it has the ids."""
    rows = [Row(label, [*row, label]) for label, row in zip(index, cells, strict=True)]
    return Table(source, "row", [*header, "index"], rows)
