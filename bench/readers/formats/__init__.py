"""The layouts of caption files. Each file of this folder registers a reader for one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from bench.doubts import Doubt
from bench.errors import UserError
from bench.readers.columns import Wanted
from bench.readers.listing import Record
from bench.readers.records import read_content
from bench.workspace.plugins import FolderRegistry

READERS = FolderRegistry("dataset reader", "bench.readers.formats")

FLICKR_TOKENS = "Flickr tokens"


@dataclass(frozen=True)
class CaptionFile:
    path: Path
    wanted: Wanted
    """The file's role, and the columns that the user has named."""

    @cached_property
    def content(self) -> Any:
        """Its JSON or its table, parsed once for all readers."""
        return read_content(self.path, self.wanted)

    @property
    def first_image(self) -> dict[str, Any] | None:
        """The first object of the list `images`, if the file is a JSON object with one."""
        images = self.content.get("images") if isinstance(self.content, dict) else None
        first = images[0] if isinstance(images, list) and images else None
        return first if isinstance(first, dict) else None


class FileRecords(NamedTuple):
    """What one caption file holds."""

    format: str
    """The layout's name, as `bench data` prints it."""
    records: list[Record]
    note: str = ""
    photos: Path | None = None
    """The folder that the photos were unpacked into, if the file holds them."""
    doubts: Sequence[Doubt] = ()


class Reader:
    """Reads one layout. The first reader that recognises a file gets it."""

    position: ClassVar[int] = 0
    """Readers are asked in this order. The built-in ones come after the default."""

    def recognises(self, file: CaptionFile) -> bool:
        raise NotImplementedError

    def read(self, file: CaptionFile) -> FileRecords:
        raise NotImplementedError


def read_records(file: CaptionFile) -> FileRecords:
    """Read a caption file with the first reader that recognises it."""
    for reader_class in sorted(READERS.members().values(), key=lambda each: each.position):
        reader: Reader = reader_class()
        if reader.recognises(file):
            return reader.read(file)
    raise UserError(f"No reader recognises {file.path}.")


def required_field(record: Any, name: str, kind: Any, where: str) -> Any:
    """Return a field of a JSON object. A missing one, or one of another type, is refused."""
    if not isinstance(record, dict) or not isinstance(record.get(name), kind):
        raise UserError(f"{where} has no usable {name!r}: {record!r:.120}")
    return record[name]
