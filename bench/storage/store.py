"""The store: one folder for each computed thing, named by its key."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from filelock import BaseFileLock, FileLock, Timeout

from bench.errors import UserError
from bench.progress import say
from bench.storage.files import PARTIAL, Document, link, write_text
from bench.storage.keys import digest, file_checksum
from bench.storage.stamps import stamp

Kind = Literal["data", "features", "checkpoints", "predictions", "scores", "runs"]
Entry = tuple[Kind, str]


@dataclass(frozen=True)
class Store:
    """Files are written atomically and never changed in place, so they can be hard-linked.

    An entry's JSON document is written after its other files and marks it as finished.
    """

    root: Path
    _checksums: dict[Path, str] = field(default_factory=dict, compare=False)

    def folder(self, kind: Kind, key: str) -> Path:
        return self.root / kind / key

    def scratch(self, name: str) -> Path:
        """A place for what is never exported: locks, resume state and caches."""
        return self.root / "local" / name

    def file_lock(self, name: str) -> BaseFileLock:
        """The system frees the lock of a killed process."""
        path = self.scratch("locks") / f"{name}.lock"
        path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(path)

    def is_locked(self, kind: Kind, key: str) -> bool:
        try:
            with self.file_lock(f"{kind}-{key}").acquire(blocking=False):
                return False
        except Timeout:
            return True

    @contextmanager
    def lock(self, kind: Kind, key: str) -> Iterator[None]:
        """Exclude other processes from an entry."""
        lock = self.file_lock(f"{kind}-{key}")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            say(f"Waiting for another process that is computing {kind} {key}.")
            lock.acquire()
        try:
            for leftover in self.folder(kind, key).glob(f"*{PARTIAL}"):
                leftover.unlink()
            yield
        finally:
            lock.release()

    def once(self, kind: Kind, key: str, name: str, make: Callable[[], Document]) -> Path:
        """The path of an entry's document. The first process to find it missing makes it."""
        path = self.folder(kind, key) / name
        if not path.exists():
            with self.lock(kind, key):
                if not path.exists():
                    make().save(path)
        return path

    def checksum(self, path: Path, members: Callable[[Path], list[Path]] = lambda p: [p]) -> str:
        """Return the checksum of a user's file or folder, read again only if a stamp changed."""
        if path not in self._checksums:
            files = members(path)
            try:
                stamps = [stamp(file) for file in files]
            except OSError as error:
                raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
            known = self.scratch("checksums") / digest(stamps)
            if not known.exists():
                say(f"Computing the checksum of {path}.")
                named = path.is_dir()  # there, a name says which image a file belongs to
                write_text(known, digest([(named and f.stem, file_checksum(f)) for f in files]))
            self._checksums[path] = known.read_text()
        return self._checksums[path]

    def register(self, workspace: Path) -> None:
        """So that no other workspace removes the runs of this one."""
        if not (path := self.scratch("workspaces") / digest(str(workspace))).exists():
            write_text(path, json.dumps(str(workspace)))

    def workspaces(self) -> list[Path]:
        notes = self.scratch("workspaces").glob("[!.]" * 16)
        return [Path(json.loads(note.read_text())) for note in notes]

    def export(self, entries: Iterable[Entry], target: Path) -> None:
        """Link entries into a DVC output, in the store's own layout."""
        target.mkdir(parents=True, exist_ok=True)
        for kind, key in entries:
            _link_missing(self.folder(kind, key), target / kind / key)

    def adopt(self, outputs: Path) -> None:
        """Take in whatever `dvc pull` brought to `outputs` that the store lacks."""
        for kind in get_args(Kind):
            for folder in exported_folders(outputs, kind):
                _link_missing(folder, self.folder(kind, folder.name))


def exported_folders(outputs: Path, kind: Kind, key: str = "*") -> Iterator[Path]:
    """Yield the copies of the store's entries that DVC's stages have linked into `outputs`."""
    for stage in ("*/*", "*/train/*"):
        yield from outputs.glob(f"{stage}/{kind}/{key}/")


def _link_missing(source: Path, target: Path) -> None:
    present = {file.name for file in target.glob("*")}
    wanted = [file for file in source.iterdir() if file.name not in present]
    for file in sorted(wanted, key=lambda file: file.suffix == ".json"):
        if file.is_file() and file.suffix != PARTIAL:
            link(file, target / file.name)
