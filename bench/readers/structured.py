"""Tables whose cells may be lists and objects: JSON in its usual layouts, and Parquet.

Photos inside a Parquet file, as Hugging Face ships datasets, are unpacked once.
"""

import hashlib
import io
import re
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from PIL import Image, UnidentifiedImageError

from bench.config.text import MAX_TEXT_BYTES, numbered_lines, parse_json
from bench.errors import UserError
from bench.progress import progress_bar, say
from bench.readers.columns import Wanted, choose_columns
from bench.readers.listing import is_file_name, known_split, without_query
from bench.readers.table import (
    MAX_COLUMNS,
    Cells,
    Table,
    joined_splits,
    pairs_table,
    path_root,
    path_step,
)
from bench.store.cache import cached_value, user_cache, writing_cache
from bench.store.files import write_bytes
from bench.store.keys import digest, stamp

_WRAPPERS = ("annotations", "predictions", "results", "data", "images", "imgToEval")
_ROWS_AT_ONCE = 64
_UNPACKED = re.compile(r"^(\w+/)?[0-9a-f]{16}/[^/]+$")


def parse_structured(text: str, source: str) -> Any:
    """Return the content of JSON, the list of JSON Lines' objects, or None for other text."""
    if not re.match(r"\s*[\[{]", text):
        return None
    if re.match(r"\s*\{[^\r\n]*\}\s*[\r\n]\s*\{", text):
        return [parse_json(line, f"{source}, line {n}") for n, line in numbered_lines(text)]
    # These two are most of a Karpathy file's memory. Any other file keeps its `tokens`.
    unused = ("tokens", "sentids") if '"sentids"' in text[:100_000] else ()
    return parse_json(text, source, unused)


def json_table(content: Any, source: str, wanted: Wanted) -> Table:
    """Read parsed JSON as a table, whichever of the usual layouts it has."""
    if isinstance(content, list):
        return _list_table(content, source)
    keys = list(content)
    is_record = wanted.is_header(keys)

    root = path_root(wanted.caption)
    if (
        root
        and _are_objects(content.get(root))
        and (path_root(wanted.image) == root or not is_record)
    ):
        # `results[*].caption` makes each of `results` a row. It has itself alone under that key.
        if not re.search(r"^[^.]*\[\*?\]", wanted.caption or ""):
            raise UserError(f"{source}: a path into its rows must start with {root}[*].")
        return objects_table((item | {root: [item]} for item in content[root]), source)
    if _is_by_split(content):
        filled = [split for split in keys if content[split]]
        parts = {
            split: json_table(content[split], f"{source}, {split}", wanted) for split in filled
        }
        return joined_splits(parts, source)
    for key in ("predictions", "results") if wanted.role == "predictions" else ():
        if isinstance(content.get(key), list):  # `annotations` beside them are the ground truth
            return _list_table(content[key], source)

    if isinstance(content.get("columns"), list) and isinstance(content.get("data"), list):
        return _split_table(content, source)
    if is_record and _are_columns(content):
        return _columns_table(content, source)
    for wrapper in _WRAPPERS:
        if isinstance(content.get(wrapper), list):
            return _list_table(content[wrapper], source)
        if isinstance(content.get(wrapper), dict) and not is_record:
            return _map_table(content[wrapper], source)
    if is_record:
        return objects_table([content], source)
    if isinstance(content.get("captions"), list) and _are_objects(content["captions"][:1]):
        return _list_table(content["captions"], source)
    first = next(iter(content.values()), None)
    if isinstance(first, dict) and _are_columns(content):
        # The rows are numbered, or they are named and the captions have a known column.
        is_numbered = bool(first) and all(key.isdigit() for key in first)
        if is_numbered or wanted.is_header(["id", "index", *keys]):
            return _columns_table(content, source)
    _refuse_rows_beside_summary(content, source, wanted)
    return _map_table(content, source)


def _refuse_rows_beside_summary(content: Mapping[str, Any], source: str, wanted: Wanted) -> None:
    """Refuse an object whose keys would be taken for images, and name the path to its rows."""
    if all(isinstance(value, list) for value in content.values()):
        return
    for key, items in content.items():
        if key.isidentifier() and _are_objects(items) and wanted.is_header(list(items[0])):
            columns = choose_columns(objects_table(items, f"{source}, {key}"), wanted)
            name = columns.table.header[columns.captions[0]]
            inner = name if name in columns.table.paths else path_step(name)
            option = wanted.option("caption", f"{path_step(key)}[*].{inner}")
            raise UserError(f"{source} has rows under {key!r}, beside other things. Give {option}.")


def _are_objects(items: Any) -> bool:
    return isinstance(items, list) and bool(items) and all(isinstance(i, dict) for i in items)


def _is_by_split(content: dict[str, Any]) -> bool:
    """Tell whether JSON is like `{"train": [{...}], "val": [{...}]}`."""
    if not all(map(known_split, content)):
        return False
    if all(isinstance(items, dict) for items in content.values()):
        return any(content.values())
    lists = [items for items in content.values() if isinstance(items, list)]
    return len(lists) == len(content) and any(i and isinstance(i[0], dict) for i in lists)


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
    rows = [Cells(place, list(map(item.get, header))) for place, item in items]
    return Table(source, unit, list(header), rows)


def _list_table(items: list[Any], source: str) -> Table:
    if all(isinstance(item, list) and len(item) == 2 for item in items):
        return pairs_table(source, "item", [Cells(n, item) for n, item in enumerate(items, 1)])
    if _are_objects(items) and all(len(item) == 1 for item in items):
        pairs = [next(iter(item.items())) for item in items]
        if len(dict(pairs)) > 1:  # the keys are images, and not a column's name
            return pairs_table(source, "item", [Cells(n, pair) for n, pair in enumerate(pairs, 1)])
    return objects_table(items, source)


def _map_table(content: Mapping[str, Any], source: str) -> Table:
    """Read `{image: captions}`, where captions may be objects, as pycocoevalcap has them."""
    items = []
    for key, value in content.items():
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, dict):
                return pairs_table(source, "image", [Cells(k, [k, v]) for k, v in content.items()])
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
    rows = [Cells(label, [*row, label]) for label, row in zip(index, cells, strict=True)]
    return Table(source, "row", [*header, "index"], rows)


def parquet_table(path: Path) -> Table:
    """Return the table. Photos that are inside the file become the names of unpacked files."""
    import pandas as pd
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            packed = _unpacked_columns(path, file)
            others = [name for name in file.schema_arrow.names if name not in packed]
            if not packed and path.stat().st_size > MAX_TEXT_BYTES:
                raise UserError(f"{path} is larger than the limit of {MAX_TEXT_BYTES:,} bytes.")
            frame = file.read(others).to_pandas(types_mapper=pd.ArrowDtype)
    except (ValueError, OSError) as error:
        raise UserError(f"{path} is not a readable Parquet file: {error}") from error
    for column, names in packed.items():
        frame.insert(0, column, pd.Series(names, frame.index, dtype=object))
    if any(frame.index.names) or not isinstance(frame.index, pd.RangeIndex):
        frame = frame.reset_index(drop=bool(set(frame.index.names) & set(frame.columns)))
    header = [str(name) for name in frame.columns]
    records = frame.to_dict("records")
    rows = [Cells(number, list(record.values())) for number, record in enumerate(records, 1)]
    return Table(str(path), "row", header, rows, photos=photo_cache() if packed else None)


def photo_cache() -> Path:
    """Return the folder of all unpacked photos. It may be deleted at any time."""
    return user_cache("photos")


def _unpacked_columns(path: Path, file: Any) -> dict[str, list[str | None]]:
    """Return each column that holds photos, as their names in `photo_cache`."""
    import pyarrow as pa

    columns = {}
    for field in file.schema_arrow:
        if pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0:
            index = photo_cache() / f".{digest(stamp(path), field.name)}.json"
            names = cached_value(index, partial(_unpack_all, path, file, field.name), _photos_named)
            if names is not None:
                columns[field.name] = names
    return columns


def _photos_named(names: list[str | None] | None) -> list[Path]:
    """Return the unpacked files among these. A row without bytes keeps the name that it gives."""
    return [photo_cache() / name for name in names or [] if name and _UNPACKED.search(name)]


def _unpack_all(path: Path, file: Any, column: str) -> list[str | None] | None:
    """Write a column's photos, and return their names. Return None if it has only paths."""
    names: list[str | None] = []
    has_photos = False
    listed = _names_beside(file, column)
    with progress_bar(f"Unpacking {path.name}", file.metadata.num_rows, "row") as bar:
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[column]):
            for cell in batch.column(0).to_pylist():
                cell = cell or {}
                if listed:
                    cell["path"] = listed[len(names)]
                has_photos |= bool(cell.get("bytes"))
                names.append(_unpack(cell) if cell.get("bytes") else cell.get("path"))
            bar.update(batch.num_rows)
    if not has_photos:
        return None
    say(f"Unpacked the photos of {path} into {photo_cache()}.")
    return names


def _names_beside(file: Any, column: str) -> list[str]:
    """Return another column's file names, if the photos' own paths are missing or repeated."""
    import pyarrow as pa

    own: list[str | None] = [None]
    if file.schema_arrow.field(column).type.get_field_index("path") >= 0:
        own = file.read([f"{column}.path"]).flatten().column(0).to_pylist()

    for field in file.schema_arrow:
        if not pa.types.is_string(field.type) and not pa.types.is_large_string(field.type):
            continue
        names: list[str] = file.read([field.name]).column(0).to_pylist()
        are_file_names = all(name and is_file_name(name) for name in names)
        if are_file_names and (None in own or len(set(own)) < len(set(names))):
            return names
    return []


def _unpack(cell: dict[str, Any]) -> str:
    """Write one photo, and return its name.

    Its folder is named by its content, because different photos may come with one name, or none.
    """
    content: bytes = cell["bytes"]
    checksum = hashlib.sha256(content).hexdigest()[:16]
    given = PurePosixPath(
        without_query(cell.get("path") or "").replace("\\", "/").replace("\0", "")
    )
    base = given.name.lstrip(".")[-120:] or checksum
    if not is_file_name(base):
        base += _suffix(content)
    splits = [folder for folder in given.parts[:-1] if known_split(folder)]

    name = "/".join([*splits[:1], checksum, base])
    photo = photo_cache() / name
    with writing_cache(photo):
        if not photo.is_file() or photo.read_bytes() != content:
            write_bytes(photo, content)
    return name


def _suffix(content: bytes) -> str:
    try:
        with Image.open(io.BytesIO(content)) as image:
            return ".jpg" if image.format in ("JPEG", "MPO") else f".{str(image.format).lower()}"
    except (UnidentifiedImageError, Image.DecompressionBombError):
        return ".jpg"  # checking the images will name it
