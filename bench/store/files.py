"""Atomic writes, and JSON documents that carry their format and version."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from bench.config.schema import STORED
from bench.errors import DamagedError, NewerVersionError, first_few
from bench.store.formats import Format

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
    """A value that is never changed. `model_copy(update=...)` makes another."""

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
