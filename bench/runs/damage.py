"""Finding the runs whose stored files cannot be read. Nothing here imports torch."""

import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from bench.config.settings import Split
from bench.errors import DamagedError, NewerVersionError
from bench.runs.attempts import Attempt, attempt_paths
from bench.runs.records import WEIGHTS, Checkpoint, Key, Run, document_path, run_paths
from bench.scoring.predictions import Predictions
from bench.scoring.scores import Scores
from bench.storage.store import Entry, Store
from bench.storage.tensors import WEIGHTS_FORMAT, open_tensors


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


@dataclass(frozen=True)
class Records:
    finished: list[Run]
    attempts: list[Attempt]
    unreadable: list[Unreadable]


def read_records(store: Store) -> Records:
    """Return every run that the store knows of, the oldest first. A bad record hides no other."""
    finished, attempts, unreadable = [], [], []
    for key, path in run_paths(store).items():
        try:
            finished.append(Run.load(path))
        except DamagedError as error:
            unreadable.append(Unreadable(key, _outline(path), error))
    for key, path in attempt_paths(store).items():
        try:
            attempts.append(Attempt.load(path))
        except DamagedError as error:
            unreadable.append(Unreadable(key, _outline(path), error))
    return Records(
        sorted(finished, key=lambda run: (run.created, run.id)),
        sorted(attempts, key=lambda attempt: attempt.run.created),
        sorted(unreadable, key=lambda run: run.id),
    )


def _outline(path: Path) -> Outline:
    try:
        content = json.loads(path.read_bytes())
        return Outline.model_validate(content.get("run", content))
    except (OSError, ValueError, ValidationError, AttributeError, RecursionError):
        return Outline()


def entries_of(run: Run | Outline) -> list[Entry]:
    """Return a run's checkpoints, captions and scores, each after what it is made from."""
    entries: list[Entry] = [("checkpoints", key) for key in run.checkpoints.values()]
    entries += [("predictions", key) for key in run.predictions.values()]
    entries += [("scores", key) for key in run.scores.values()]
    return entries


def damaged_entries(store: Store, run: Run) -> dict[Entry, DamagedError]:
    """Return the fault of each finished entry of a run that cannot be read."""
    faults = {}
    for kind, key in entries_of(run):
        path = document_path(store, kind, key)
        if not path.exists():
            continue
        try:
            if kind == "checkpoints":
                Checkpoint.load(path)
                open_tensors(path.with_name(WEIGHTS), WEIGHTS_FORMAT, "numpy")
            elif kind == "predictions":
                Predictions.load(path)
            else:
                Scores.load_totals(path)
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
