"""The store: one folder for each computed thing, named by its key."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from filelock import BaseFileLock, FileLock, Timeout

from bench.errors import UserError
from bench.progress import say
from bench.store.cache import cached_value
from bench.store.files import PARTIAL, Document, link, read_json, write_json, write_text
from bench.store.keys import digest, file_checksum, stamp

Kind = Literal["data", "features", "checkpoints", "predictions", "scores", "figures", "runs"]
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
        """Return a folder for what is never exported: locks, resume state and caches."""
        return self.root / "local" / name

    def file_lock(self, name: str) -> BaseFileLock:
        """Return a lock across processes. The system frees the lock of a killed one."""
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
        """Return the path of an entry's document. The first process that lacks it makes it."""
        path = self.folder(kind, key) / name
        if not path.exists():
            with self.lock(kind, key):
                if not path.exists():
                    make().save(path)
        return path

    def remembered(self, what: str, files: Sequence[Path], compute: Callable[[], Any]) -> Any:
        """Return a JSON value that follows from some files. It is kept until one changes."""
        try:
            stamps = [stamp(file) for file in files]
        except OSError as error:
            raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
        path = self.scratch(what) / f"{digest(stamps)}.json"
        return cached_value(path, compute, must_keep=False)  # a read-only store can still be read

    def checksum(self, path: Path, members: Callable[[Path], list[Path]] = lambda p: [p]) -> str:
        """Return the checksum of a user's file, or of a folder's `members`."""

        def compute() -> str:
            say(f"Computing the checksum of {path}.")
            is_folder = path.is_dir()  # there, a name says which image a file belongs to
            return digest([(is_folder and file.stem, file_checksum(file)) for file in files])

        if path not in self._checksums:  # even the stamps of a large folder take seconds
            files = members(path)
            self._checksums[path] = self.remembered("checksums", files, compute)
        return self._checksums[path]

    def register(self, workspace: Path) -> None:
        """Note that a workspace uses this store, so that no other one removes its runs."""
        path = self.scratch("workspaces") / digest(str(workspace))
        if not path.exists():
            write_json(path, str(workspace))
        ignore = self.root / ".gitignore"  # it has copies of photos, wherever it lies
        if not ignore.exists() and not workspace.is_relative_to(self.root):
            write_text(ignore, "*\n")

    def workspaces(self) -> list[Path]:
        notes = self.scratch("workspaces").glob("[!.]" * 16)
        return [Path(read_json(note)) for note in notes]

    def export(self, entries: Iterable[Entry], target: Path) -> None:
        """Link entries into a DVC output, in the store's own layout."""
        target.mkdir(parents=True, exist_ok=True)
        for kind, key in entries:
            _link_missing(self.folder(kind, key), target / kind / key)


def exported_folders(outputs: Path, kind: Kind, key: str = "*") -> Iterator[Path]:
    """Yield the copies of the store's entries that DVC's stages have linked into `outputs`."""
    for stage in ("*/*", "*/train/*"):  # earlier releases had a `train` output for each study
        yield from outputs.glob(f"{stage}/{kind}/{key}/")


def _link_missing(source: Path, target: Path) -> None:
    present = {file.name for file in target.glob("*")}
    wanted = [file for file in source.iterdir() if file.name not in present]
    # The JSON document marks an entry as finished, so it comes last.
    for file in sorted(wanted, key=lambda file: file.suffix == ".json"):
        if file.is_file() and file.suffix != PARTIAL:
            link(file, target / file.name)
