"""Runs that were started and are not finished. Nothing here imports torch."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from bench.runs.records import Run, document_path
from bench.storage.files import Document
from bench.storage.formats import Format
from bench.storage.store import Store

Outcome = Literal["unfinished", "failed", "pruned"]


class Attempt(Document):
    """Written before training starts, so that a killed run leaves one too."""

    FORMAT = Format("attempt")

    run: Run
    outcome: Outcome = "unfinished"
    cause: str = ""

    def record(self, store: Store) -> None:
        with suppress(OSError):  # a full disk must not hide the error that it caused
            self.save(attempt_path(store, self.run.id))

    def status(self, store: Store) -> str:
        lacking = unfinished_checkpoints(store, self.run.checkpoints)
        return "running" if lacking and store.is_locked("checkpoints", lacking[0]) else self.outcome


def attempt_path(store: Store, run: str) -> Path:
    return store.scratch("attempts") / f"{run}.json"


def resume_path(store: Store, checkpoint: str) -> Path:
    return store.scratch("resume") / f"{checkpoint}.pt"


def drop_resume_state(store: Store, checkpoint: str) -> None:
    """With whatever a killed write left of it."""
    for file in store.scratch("resume").glob(f"{checkpoint}.*"):
        file.unlink(missing_ok=True)


def unfinished_checkpoints(store: Store, phases: dict[str, str]) -> list[str]:
    return [key for key in phases.values() if not document_path(store, "checkpoints", key).exists()]


def attempt_paths(store: Store) -> dict[str, Path]:
    """Return the file of each run that was started and has not finished since, by its id."""
    paths = sorted(store.scratch("attempts").glob("*.json"))
    return {p.stem: p for p in paths if not document_path(store, "runs", p.stem).exists()}
