"""The versions of stored files, and reading those of an older one.

To change what a format means, add a migration to it. That raises its version. An older file is
migrated in memory each time it is read, and stays as it is on disk.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.errors import DamagedError, NewerVersionError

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
