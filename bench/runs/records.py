"""What the store keeps about runs, checkpoints and predictions. Nothing here imports torch."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from bench.config.settings import RunSettings, Split
from bench.errors import UserError, first_few
from bench.registry import Models
from bench.revisions import REVISIONS
from bench.scoring.scores import Scores
from bench.storage.files import Document
from bench.storage.formats import Format
from bench.storage.store import Kind, Store

Key = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
WEIGHTS = "weights.safetensors"
_DOCUMENTS = {
    "runs": "run.json",
    "checkpoints": "checkpoint.json",
    "predictions": "predictions.json",
    "scores": "scores.json",
}


def document_path(store: Store, kind: Kind, key: str) -> Path:
    """The file whose presence marks an entry as finished."""
    return store.folder(kind, key) / _DOCUMENTS[kind]


def once(store: Store, kind: Kind, key: str, make: Callable[[], Document]) -> Path:
    """Make an entry unless it is finished, and return its document's path."""
    return store.once(kind, key, _DOCUMENTS[kind], make)


class Checkpoint(Document):
    """The outcome of one phase. Its weights lie beside it."""

    FORMAT = Format("checkpoint")

    phase: str
    vocabulary: list[str]
    widths: dict[str, int]
    sources: dict[str, dict[str, Any]]
    history: list[dict[str, float]]
    selected_epoch: int
    seconds: float
    environment: dict[str, Any]


class Run(Document):
    FORMAT = Format("run")

    id: Key
    model: str
    profile: str
    settings: RunSettings
    departures: list[str]
    code: str
    revisions: dict[str, int]
    data: Key
    checkpoints: dict[str, Key]
    """By phase, in order."""
    predictions: dict[Split, Key]
    scores: dict[Split, Key]
    """Where each split's results are, once something has asked for them."""
    created: str
    environment: dict[str, Any]

    @property
    def checkpoint(self) -> str:
        return self.checkpoints[self.settings.stage]

    def is_outdated(self, models: Models) -> bool:
        """Whether today's code would compute anything of it differently."""
        entry = models.entries.get(self.model)
        same_model = entry is not None and entry.code == self.code
        return not (same_model and self.revisions.items() <= REVISIONS.items())

    def stored_scores(self, store: Store) -> dict[str, dict[str, float]]:
        paths = {split: document_path(store, "scores", key) for split, key in self.scores.items()}
        return {split: Scores.load_totals(path) for split, path in paths.items() if path.exists()}


def find_run(store: Store, prefix: str) -> Run:
    paths = run_paths(store)
    return Run.load(paths[matching_id(paths, prefix)])


def matching_id(ids: Iterable[str], prefix: str) -> str:
    """An id by itself, or by a start of it that no other has."""
    matches = sorted(key for key in ids if prefix and key.startswith(prefix))
    if len(matches) > 1:
        raise UserError(f"Several runs start with {prefix!r}: {first_few(matches)}.")
    if not matches:
        raise UserError(f"There is no run {prefix!r}, or it is not finished. See `bench runs`.")
    return matches[0]


def find_ensemble(store: Store, prefixes: list[str]) -> list[Run]:
    runs = [find_run(store, prefix) for prefix in prefixes]
    if len({run.checkpoint for run in runs}) < len(runs):
        raise UserError("Two of these runs have the same weights, which makes no ensemble.")
    return runs


def run_paths(store: Store) -> dict[str, Path]:
    return {path.parent.name: path for path in store.root.glob(f"runs/*/{_DOCUMENTS['runs']}")}
