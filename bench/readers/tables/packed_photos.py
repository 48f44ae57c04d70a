"""Photos inside a Parquet file, as Hugging Face ships datasets. They are unpacked once."""

import hashlib
import io
import re
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from PIL import Image, UnidentifiedImageError

from bench.progress import progress_bar, say
from bench.readers.listing import is_file_name, known_split, without_query
from bench.store.cache import cached_value, user_cache, writing_cache
from bench.store.files import write_bytes
from bench.store.keys import digest, stamp

_ROWS_AT_ONCE = 64
_UNPACKED = re.compile(r"^(\w+/)?[0-9a-f]{16}/[^/]+$")


def photo_cache() -> Path:
    """Return the folder of all unpacked photos. It may be deleted at any time."""
    return user_cache("photos")


def photo_columns(file: Any) -> list[str]:
    """Return the columns of a `ParquetFile` that may hold photos, as their bytes and paths."""
    import pyarrow as pa

    columns = []
    for field in file.schema_arrow:
        kind = field.type
        if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
            columns.append(field.name)
    return columns


def unpacked_names(path: Path, file: Any, column: str) -> list[str | None] | None:
    """Return each row's photo as a name in `photo_cache`, or None if the column has only paths."""
    index = photo_cache() / f".{digest(stamp(path), column)}.json"
    names: list[str | None] | None = cached_value(
        index, partial(_unpack_all, path, file, column), _photos_named
    )
    return names


def _photos_named(names: list[str | None] | None) -> list[Path]:
    """Return the unpacked files among these. A row without bytes keeps the name that it gives."""
    return [photo_cache() / name for name in names or [] if name and _UNPACKED.search(name)]


def _unpack_all(path: Path, file: Any, column: str) -> list[str | None] | None:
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
