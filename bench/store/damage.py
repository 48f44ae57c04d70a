"""Finding the runs whose stored files cannot be read. Nothing here imports torch."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from bench.config.settings import Split
from bench.errors import DamagedError, NewerVersionError
from bench.store.files import read_json
from bench.store.predictions import Predictions
from bench.store.records import (
    Checkpoint,
    Key,
    RunRecord,
    RunSpec,
    attempt_paths,
    document_path,
    load_attempt,
    run_paths,
    weights_path,
)
from bench.store.scores import Scores
from bench.store.store import Entry, Store
from bench.store.tensors import WEIGHTS_FORMAT, open_tensors


class Outline(BaseModel):
    """What can often still be read of a record that does not load, such as a newer one."""

    model: str = ""
    profile: str = ""
    created: str = ""
    checkpoints: dict[str, Key] = {}
    predictions: dict[Split, Key] = {}
    scores: dict[Split, Key] = {}


@dataclass(frozen=True)
class Unreadable:
    """A run whose own record does not load."""

    id: str
    outline: Outline
    error: DamagedError


def read_records(store: Store) -> tuple[list[RunRecord], list[Unreadable]]:
    """Return every run that the store knows of, and those whose records do not load.

    Finished runs come first, and older ones before newer ones.
    """
    places: list[tuple[dict[str, Path], Callable[[Path], RunRecord]]] = [
        (run_paths(store), RunRecord.load),
        (attempt_paths(store), load_attempt),
    ]
    records = []
    unreadable = []
    for paths, load in places:
        for key, path in sorted(paths.items()):
            try:
                records.append(load(path))
            except DamagedError as error:
                unreadable.append(Unreadable(key, _outline(path), error))
    records.sort(key=lambda run: (run.status != "finished", run.created, run.id))
    return records, unreadable


def _outline(path: Path) -> Outline:
    try:
        content = read_json(path)
        return Outline.model_validate(content.get("run", content))
    except (DamagedError, ValidationError, AttributeError):
        return Outline()


def entries_of(run: RunSpec | Outline) -> list[Entry]:
    """Return a run's checkpoints, captions and scores, each after what it is made from."""
    entries: list[Entry] = [("checkpoints", key) for key in run.checkpoints.values()]
    entries += [("predictions", key) for key in run.predictions.values()]
    entries += [("scores", key) for key in run.scores.values()]
    return entries


def damaged_entries(store: Store, run: RunSpec) -> dict[Entry, DamagedError]:
    """Return the fault of each finished entry of a run that cannot be read."""
    faults = {}
    for kind, key in entries_of(run):
        path = document_path(store, kind, key)
        if not path.exists():
            continue
        try:
            if kind == "checkpoints":
                Checkpoint.load(path)
                open_tensors(weights_path(store, key), WEIGHTS_FORMAT, "numpy")
            elif kind == "predictions":
                Predictions.load(path)
            else:
                Scores.load(path)
        except DamagedError as error:
            faults[kind, key] = error
    return faults


def damage_note(run: str, error: DamagedError) -> str:
    """Say what is wrong with a run, and what to do about it."""
    remove = f"`bench runs --remove {run}`"
    if isinstance(error, NewerVersionError):
        return f"{error} To discard the run instead: {remove}."
    return (
        f"{error.path} is damaged: {error.reason}. Restore it, or clear it away with {remove}. "
        "The command that made the run then repeats only what was lost."
    )
