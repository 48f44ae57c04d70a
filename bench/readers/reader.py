"""What a reader is, and which one gets a file. A file that none recognises is a table."""

import inspect
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from bench.config.text import read_text
from bench.doubts import Doubt, doubt_of
from bench.errors import BenchError, UserError, cause, first_few
from bench.readers.columns import Wanted, choose_columns
from bench.readers.delimited import excel_table, text_table
from bench.readers.listing import Record
from bench.readers.records import table_records
from bench.readers.structured import json_table, objects_table, parquet_table, parse_structured
from bench.readers.table import Table
from bench.workspace.plugins import Plugins

_PARQUET = (".parquet", ".pq")
_EXCEL = (".xlsx", ".xlsm")
_PACKED = (".tar", ".tar.gz", ".tgz", ".zip")


@dataclass(frozen=True)
class CaptionFile:
    """A file or a folder that is to be read. It is parsed on demand, and once for all readers."""

    path: Path
    wanted: Wanted
    """The file's role, and the columns that the user has named."""

    @cached_property
    def text(self) -> str:
        """Its text, unpacked and decoded. A folder, a workbook or a Parquet file has none."""
        has_text = self._suffix not in _PARQUET + _EXCEL and not self.path.is_dir()
        return read_text(self.path) if has_text else ""

    @cached_property
    def json(self) -> Any:
        """Its JSON, the list of its JSON Lines, or None."""
        return parse_structured(self.text, str(self.path))

    @cached_property
    def table(self) -> Table:
        """Its rows, as they are read where no reader recognises it."""
        if self.path.is_dir():
            raise UserError(f"{self.path} is a folder. Name the file of captions in it.")
        if self._suffix in _PARQUET:
            return parquet_table(self.path)
        if self._suffix in _EXCEL:
            return excel_table(self.path, self.wanted)
        if self.json is None:
            return text_table(self.text, str(self.path), self.wanted)
        return json_table(self.json, str(self.path), self.wanted)

    @property
    def _suffix(self) -> str:
        return Path(self.path.name.lower().removesuffix(".gz")).suffix


class Contents(NamedTuple):
    """What one caption file holds."""

    format: str
    """The layout's name, as `bench data` prints it."""
    records: list[Record]
    note: str = ""
    """Which columns were taken, where there was a choice."""
    doubts: Sequence[Doubt] = ()
    photos: Path | None = None
    """The folder that the photos were unpacked into, if the file holds them."""
    has_split_lists: bool = False
    """Whether a `train.txt` beside the file can only be the list of its training images."""
    repeats_rows: bool = False
    """Whether predictions stand beside references, so that each reference may repeat them."""
    is_stored: bool = False
    """Whether a run wrote it, so that its ids are the store's."""
    references: Sequence[list[str]] = ()
    """Those of each record, where a file of predictions brings its own."""
    is_numbered: bool = False
    """Whether its ids only number its rows, so that nothing but the references tells the images."""


class ReaderError(UserError):
    """The fault is a reader's, and not the file's."""


class Reader:
    """Reads one layout of captions, be they a dataset, references or predictions.

    A subclass defines `recognises` and `read`, and goes into the workspace's `readers/` folder.
    """

    name: ClassVar[str] = ""
    """What messages call the layout. Without one, they use the name of the class."""

    def recognises(self, file: CaptionFile) -> bool:
        """Tell whether a file or folder has this layout, by its `path`, `text` or `json`."""
        raise NotImplementedError("a reader needs the method `recognises(self, file)`")

    def read(self, file: CaptionFile) -> Iterable[Mapping[str, Any]]:
        """Yield rows such as `{"image": "1.jpg", "caption": "a dog"}`. Their keys are columns."""
        raise NotImplementedError("a reader needs the method `read(self, file)`")

    def contents(self, file: CaptionFile) -> Contents:
        """Read the rows as a table. A layout that fixes its images' ids overrides this instead."""
        name = self.name or type(self).__name__
        rows = []
        with _blamed(type(self), file):
            given = self.read(file)
            is_many = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
            for row in given if is_many else ():
                if not isinstance(row, Mapping) or not all(isinstance(key, str) for key in row):
                    raise ReaderError(f"The reader {name} gave the row {row!r:.80}. {_ROWS}")
                rows.append(dict(row))  # a reader may fill one dict again and again
        if not rows:
            what = "no rows" if is_many else f"{given!r:.80}"
            raise ReaderError(f"The reader {name} gave {what} for {file.path}. {_ROWS}")
        return table_contents(name, objects_table(rows, f"{file.path} (read by {name})"), file)


_ROWS = "Its `read` must yield a dict for each row, such as {'image': '1.jpg', 'caption': 'a dog'}."

READERS = Plugins("reader", Reader, "bench.readers", "readers")


def read_file(file: CaptionFile, root: Path) -> Contents:
    """Read a file with a reader of the workspace at `root`, or one of ours, or else as a table."""
    reader = workspace_reader(file, root)
    if reader is not None:
        return reader.contents(file)
    if file.path.name.lower().endswith(_PACKED):
        raise UserError(f"{file.path} is an archive. Unpack it into a folder, and name that.")
    for kind in READERS.members(None).values():
        reader = kind()
        if reader.recognises(file):
            return reader.contents(file)
    try:
        name = "Table" if file.table.unit in ("line", "row") else "JSON records"
        name = "Parquet with photos" if file.table.photos else name
        return table_contents(name, file.table, file)
    except UserError as error:
        raise UserError(f"{error}\n{_why_no_reader(root)}") from error


def _why_no_reader(root: Path) -> str:
    """Say that a file was read as a table, and what the workspace has in the way of readers."""
    text = "No reader recognised the file, so it was read as a table."
    files = [file for file in READERS.files(root) if file not in READERS.files()]
    idle = [f"readers/{file.name}" for file in files if not READERS.classes_in(file)]
    if idle:
        return f"{text} No class derives from an imported `bench.Reader` in {first_few(idle)}."
    if files:
        return f"{text} Yours were asked too."
    return f"{text} For another layout, work in a workspace that has one in its folder readers/."


def workspace_reader(file: CaptionFile, root: Path) -> Reader | None:
    """Return the user's reader that recognises a file, if one does. Two that do are refused."""
    ours = READERS.members(None)
    claims = {}
    for name, kind in READERS.members(root).items():
        if name not in ours:
            with _blamed(kind, file):
                reader = kind()
                if reader.recognises(file):
                    claims[f"{name} ({inspect.getfile(kind)})"] = reader
    if len(claims) > 1:
        raise ReaderError(
            f"Several readers recognise {file.path}: {', '.join(claims)}. "
            "Make their `recognises` stricter, so that only one does."
        )
    return next(iter(claims.values()), None)


@contextmanager
def _blamed(kind: type[Reader], file: CaptionFile) -> Iterator[None]:
    """Turn a reader's own exception into an error that names its line and the file."""
    try:
        yield
    except BenchError:
        raise
    except Exception as error:
        source = inspect.getfile(kind)
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == source]
        where = source + (lines[-1] if lines else "")
        raise ReaderError(f"The reader in {where} failed on {file.path}: {cause(error)}") from error


def table_contents(name: str, table: Table, file: CaptionFile) -> Contents:
    """Choose a table's columns, and read its rows."""
    columns = choose_columns(table, file.wanted)
    note = columns.described() if table.has_header else ""
    records = list(table_records(columns))
    if file.wanted.role != "predictions":
        return Contents(name, records, note, photos=table.photos)
    doubts = doubt_of("rival_column", columns.rivals(), file.path.name)
    return Contents(name, records, note, doubts, repeats_rows=columns.has_other_captions())
