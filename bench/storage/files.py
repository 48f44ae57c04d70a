"""Atomic writes, and JSON documents that carry their format and version."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ValidationError

from bench.errors import DamagedError, NewerVersionError, first_few
from bench.storage.formats import Format

PARTIAL = ".partial"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        yield temporary
        if temporary.stat().st_nlink == 1:  # a further link is to data that is on disk already
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def link(source: Path, target: Path) -> None:
    """Give a finished file a second name: a hard link, or a copy on another file system."""
    with atomic(target) as temporary:
        try:
            os.link(source, temporary)
        except OSError:
            shutil.copyfile(source, temporary)


class Document(BaseModel):
    """A stored JSON file."""

    FORMAT: ClassVar[Format]

    def save(self, path: Path) -> None:
        content = self.FORMAT.header() | self.model_dump(mode="json")
        write_text(path, json.dumps(content, allow_nan=False) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            content = json.loads(path.read_bytes())
        except FileNotFoundError:
            raise DamagedError(path, "it is missing") from None
        except (ValueError, RecursionError) as error:
            raise DamagedError(path, f"it is not whole JSON ({error})") from error
        return cls.parse(content, path)

    @classmethod
    def parse(cls, content: Any, path: Path) -> Self:
        """Return the document that a file's parsed JSON holds, in any version up to today's."""
        try:
            return cls.model_validate(cls.FORMAT.read(content, path))
        except ValidationError as error:
            faults = error.errors()
            names = [".".join(map(str, fault["loc"])) for fault in faults]
            if all(fault["type"] == "extra_forbidden" for fault in faults):
                raise NewerVersionError(path, f"this version lacks {first_few(names)}") from error
            raise DamagedError(path, f"{names[0]}: {faults[0]['msg']}") from error
        except (KeyError, TypeError, AttributeError) as error:
            raise DamagedError(path, f"it could not be migrated ({error!r})") from error
