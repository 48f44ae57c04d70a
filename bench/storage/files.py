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

from bench.errors import UserError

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


def check_format(header: Any, name: str, version: int, path: Path) -> None:
    if not isinstance(header, dict) or header.get("format") != f"captionbench.{name}":
        raise UserError(f"{path} is not a captionbench {name} file.")
    if header.get("version") != version:
        raise UserError(
            f"{path} has {name} format version {header.get('version')}, and this captionbench "
            f"reads version {version}. Upgrade captionbench."
        )


def format_header(name: str, version: int) -> dict[str, Any]:
    return {"format": f"captionbench.{name}", "version": version}


def tensor_metadata(name: str, version: int) -> dict[str, str]:
    """For safetensors, as one item: it writes several in an order that differs from run to run."""
    return {"captionbench": json.dumps(format_header(name, version))}


def check_tensor_format(
    metadata: dict[str, str] | None, name: str, version: int, path: Path
) -> None:
    try:
        header = json.loads((metadata or {})["captionbench"])
    except (KeyError, ValueError):
        header = None
    check_format(header, name, version, path)


class Document(BaseModel):
    """A stored JSON file. Raise VERSION, and migrate in `load`, when its meaning changes."""

    FORMAT: ClassVar[str]
    VERSION: ClassVar[int] = 1

    def save(self, path: Path) -> None:
        content = format_header(self.FORMAT, self.VERSION) | self.model_dump(mode="json")
        write_text(path, json.dumps(content, allow_nan=False) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            content = json.loads(path.read_bytes())
            check_format(content, cls.FORMAT, cls.VERSION, path)
            return cls.model_validate(content)
        except FileNotFoundError:
            raise UserError(f"The {cls.FORMAT} file {path} is missing.") from None
        except (ValidationError, ValueError, RecursionError) as error:
            raise UserError(f"{path} is damaged: {error}") from error
