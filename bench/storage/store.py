"""The store: one folder for each computed thing, named by its key."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from filelock import FileLock, Timeout

from bench.progress import say
from bench.storage.files import PARTIAL, link

Kind = Literal["data", "features", "checkpoints", "predictions", "scores", "runs"]
Entry = tuple[Kind, str]


@dataclass(frozen=True)
class Store:
    """Files are written atomically and never changed in place, so they can be hard-linked.

    An entry's JSON document is written after its other files and marks it as finished.
    """

    root: Path

    def folder(self, kind: Kind, key: str) -> Path:
        return self.root / kind / key

    def scratch(self, name: str) -> Path:
        """A place for what is never exported: locks, resume state and caches."""
        return self.root / "local" / name

    @contextmanager
    def lock(self, kind: Kind, key: str) -> Iterator[None]:
        """Exclude other processes from an entry. The system frees the lock of a killed one."""
        path = self.scratch("locks") / f"{kind}-{key}.lock"
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path)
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

    def export(self, entries: Iterable[Entry], target: Path) -> None:
        """Link entries into a DVC output, in the store's own layout."""
        target.mkdir(parents=True, exist_ok=True)
        for kind, key in entries:
            _link_missing(self.folder(kind, key), target / kind / key)

    def adopt(self, outputs: Path) -> None:
        """Take in whatever `dvc pull` brought to `outputs` that the store lacks."""
        for kind in get_args(Kind):
            for pattern in (f"*/*/{kind}/*/", f"*/train/*/{kind}/*/"):
                for folder in outputs.glob(pattern):
                    _link_missing(folder, self.folder(kind, folder.name))


def _link_missing(source: Path, target: Path) -> None:
    present = {file.name for file in target.glob("*")}
    wanted = [file for file in source.iterdir() if file.name not in present]
    for file in sorted(wanted, key=lambda file: file.suffix == ".json"):
        if file.is_file() and file.suffix != PARTIAL:
            link(file, target / file.name)
