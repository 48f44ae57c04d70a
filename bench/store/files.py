"""Atomic writes, and documents that carry their format and version.

To change what a format means, add a migration to it. That raises its version. An older file is
migrated in memory each time it is read, and stays as it is on disk.
"""

import errno
import json
import lzma
import os
import pickle
import shutil
import struct
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import IO, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors import SafetensorError, safe_open

from bench.config.schema import STORED
from bench.errors import DamagedError, NewerVersionError, UserError, first_few

Content = dict[str, Any]
Migration = Callable[[Content], Content]
"""Turns the content of one version into that of the next: parsed JSON, or tensors by name."""

_METADATA_KEY = "captionbench"


@dataclass(frozen=True)
class Format:
    name: str
    migrations: tuple[Migration, ...] = ()
    """The first leads from version 1 to version 2, and so on."""

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def header(self) -> Content:
        return {"format": f"captionbench.{self.name}", "version": self.version}

    def tensor_metadata(self, **more: str) -> dict[str, str]:
        """Return the header as one item, since safetensors writes several in a random order."""
        return {_METADATA_KEY: json.dumps(self.header() | more)}

    def version_of(self, header: Any, path: Path) -> int:
        """Return the version that a file's header names, if this code can read it."""
        if not isinstance(header, dict) or header.get("format") != self.header()["format"]:
            raise DamagedError(path, f"it is not a captionbench {self.name} file")
        version = header.get("version")
        if type(version) is not int or version < 1:
            raise DamagedError(path, f"its version is {version!r:.40}")
        if version > self.version:
            raise NewerVersionError(
                path,
                f"it has {self.name} format version {version}, and {self.version} is read here",
            )
        return version

    def version_of_tensors(self, metadata: dict[str, str] | None, path: Path) -> int:
        return self.version_of(tensor_header(metadata), path)

    def migrate(self, content: Content, version: int) -> Content:
        """Return the content of a file of that version as today's code would have written it."""
        for migration in self.migrations[version - 1 :]:
            content = migration(content)
        return content

    def read(self, content: Any, path: Path) -> Content:
        """Check and migrate content that carries its own header."""
        return self.migrate(content, self.version_of(content, path))


def tensor_header(metadata: dict[str, str] | None) -> Any:
    """Return what `Format.tensor_metadata` wrote, or None for a file that is not ours."""
    try:
        return json.loads((metadata or {})[_METADATA_KEY])
    except (KeyError, ValueError):
        return None


PARTIAL = ".partial"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        yield temporary
        # A hard link to a finished file needs no flush: its data is on disk already.
        if temporary.stat().st_nlink == 1:
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    """Write a file so that a reader finds either all of it or none of it."""
    with atomic(path) as temporary:
        temporary.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file so that a reader finds either all of it or none of it."""
    write_bytes(path, text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """Return the content of a JSON file that we wrote ourselves."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        raise DamagedError(path, "it is missing") from None
    except (ValueError, RecursionError) as error:
        raise DamagedError(path, f"it is not whole JSON ({error})") from error


def link(source: Path, target: Path) -> None:
    """Give a finished file a second name: a hard link, or a copy on another file system."""
    with atomic(target) as temporary:
        try:
            os.link(source, temporary)
        except OSError:
            shutil.copyfile(source, temporary)


class Frozen(BaseModel):
    """A value that is never changed. `replaced` makes another."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Document(Frozen):
    """A stored JSON file."""

    FORMAT: ClassVar[Format]

    def save(self, path: Path) -> None:
        """Write the document atomically, headed by its format and version."""
        write_json(path, self.FORMAT.header() | self.model_dump(mode="json"))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a document from a file. A missing or broken file raises `DamagedError`."""
        return cls.parse(read_json(path), path)

    @classmethod
    def parse(cls, content: Any, path: Path) -> Self:
        """Return the document that a file's parsed JSON holds, in any version up to today's."""
        try:
            migrated = cls.FORMAT.read(content, path)
            return cls.model_validate(migrated, context=STORED)
        except ValidationError as error:
            faults = error.errors()
            names = [".".join(map(str, fault["loc"])) for fault in faults]
            # If unknown fields are all that is wrong, a later version must have added them.
            if all(fault["type"] == "extra_forbidden" for fault in faults):
                raise NewerVersionError(path, f"this version lacks {first_few(names)}") from error
            raise DamagedError(path, f"{names[0]}: {faults[0]['msg']}") from error
        except (KeyError, TypeError, AttributeError) as error:
            raise DamagedError(path, f"it could not be migrated ({error!r})") from error


_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_ENCRYPTED = 0x1
_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error, EOFError)


@contextmanager
def opened_zip(path: Path, content: IO[bytes] | None = None) -> Iterator[zipfile.ZipFile]:
    """Yield the archive. A fault of it, which may only show inside the block, is named."""
    try:
        with zipfile.ZipFile(content or path) as archive:
            for member in archive.infolist():
                if member.flag_bits & _ENCRYPTED:
                    raise UserError(f"{path} is encrypted. Pack it again without a password.")
                if member.compress_type not in _METHODS:
                    method = zipfile.compressor_names.get(member.compress_type, "an unknown method")  # type: ignore[attr-defined]
                    raise UserError(
                        f"{path} is packed with {method}, which Python cannot unpack. "
                        "Pack it again with plain Deflate."
                    )
            yield archive
    except (*_FAULTS, NotImplementedError, UnicodeDecodeError, OSError) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise UserError(
            f"{path} is not a readable zip file: {str(error) or 'it is cut short'}."
        ) from error


Framework = Literal["numpy", "pt"]
WEIGHTS_FORMAT = Format("weights")
FEATURES_FORMAT = Format("features")
RESUME_FORMAT = Format("resume")


def open_tensors(path: Path, file_format: Format, framework: Framework) -> tuple[Any, int]:
    """Return the memory-mapped file and its version. A file that was cut short is refused."""
    try:
        file: Any = safe_open(path, framework)
    except FileNotFoundError:
        raise DamagedError(path, "it is missing") from None
    except SafetensorError as error:
        raise DamagedError(path, str(error)) from error
    return file, file_format.version_of_tensors(file.metadata(), path)


def read_tensors(path: Path, file_format: Format, framework: Framework) -> dict[str, Any]:
    """Return all of a file's tensors by name, migrated to the current version."""
    file, version = open_tensors(path, file_format, framework)
    names = file.keys()
    return file_format.migrate({name: file.get_tensor(name) for name in names}, version)


def count_weights(path: Path) -> int:
    """Return the number of parameters in a checkpoint, from its header alone."""
    file, _ = open_tensors(path, WEIGHTS_FORMAT, "numpy")
    names = file.keys()
    return sum(prod(file.get_slice(name).get_shape()) for name in names)


def read_resume(path: Path, mmap: bool) -> Any:
    """Return the state of an unfinished phase. `mmap` spares reading its tensors."""
    import torch

    try:
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError) as error:
        raise UserError(
            f"{path} is damaged or holds more than tensors. Delete it to start the phase again."
        ) from error
    return RESUME_FORMAT.read(state, path)
