"""A search's Optuna study, in a journal that workers share, and its next proposal."""

import os
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, Literal

import optuna
from filelock import BaseFileLock
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial

from bench.errors import UserError
from bench.experiment.study import SearchSettings
from bench.store.files import Format
from bench.store.keys import derived_seed
from bench.store.store import Store
from bench.tuning.space import Search

_FORMAT = Format("search")


def journal_path(store: Store, name: str) -> Path:
    return store.root / "searches" / name / "journal.log"


class _MendingLock:
    """Optuna's own lock outlives a killed worker, and a line that one left half-written would break
    the next record. Whoever holds this lock is the only writer, and so may cut that line off."""

    def __init__(self, lock: BaseFileLock, path: Path) -> None:
        self._lock, self._path = lock, path

    def acquire(self) -> bool:
        self._lock.acquire()
        with self._path.open("rb+") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
            if file.read(1) not in (b"", b"\n"):
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)
        return True

    def release(self) -> None:
        self._lock.release()


def open_study(
    store: Store,
    name: str,
    settings: SearchSettings,
    direction: Literal["maximize", "minimize"] = "maximize",
) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    path = journal_path(store, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = _MendingLock(store.file_lock(f"journal-{name}"), path)
    pruner = optuna.pruners.MedianPruner(settings.startup_trials)
    try:
        with store.file_lock(f"search-{name}"):
            storage = JournalStorage(JournalFileBackend(str(path), lock))  # type: ignore[arg-type]
            if name not in optuna.get_all_study_names(storage):
                optuna.create_study(storage=storage, study_name=name, direction=direction)
            study = optuna.load_study(study_name=name, storage=storage, pruner=pruner)
            if "captionbench" not in study.user_attrs:
                study.set_user_attr("captionbench", _FORMAT.header())
    except (ValueError, KeyError) as error:
        raise UserError(f"{path} is damaged ({error}). Delete it: the runs are kept.") from error
    _FORMAT.version_of(study.user_attrs["captionbench"], path)
    return study


_TPE_DRAWS = 10
_RANDOM_DRAWS = 50


def propose(search: Search, trials: Sequence[FrozenTrial]) -> dict[str, Any] | None:
    """Return settings that no trial has had, or None when there are none left.

    They depend on the earlier trials alone, so a resumed search goes on as an unbroken one would.
    """
    tried = [trial.params for trial in trials]
    for params in _candidates(search, trials):
        if params not in tried:
            return params
    return None


def _candidates(search: Search, trials: Sequence[FrozenTrial]) -> Iterator[dict[str, Any]]:
    """Yield TPE's proposals, then random ones, and then every point of the space."""
    for draw in range(_TPE_DRAWS + _RANDOM_DRAWS):
        seed = derived_seed(search.settings.seed, len(trials), draw) % 2**32
        # Each draw is made in a study of its own, so that a repeat leaves no trace in the journal.
        if draw < _TPE_DRAWS:
            startup = search.settings.startup_trials
            sampler = optuna.samplers.TPESampler(n_startup_trials=startup, seed=seed)
            copy = optuna.create_study(direction=search.direction, sampler=sampler)
            copy.add_trials(trials)
        else:
            copy = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        yield copy.ask(search.distributions).params

    # So many repeats mean a small space of choices that is nearly used up.
    for point in product(*map(_every_value, search.distributions.values())):
        yield dict(zip(search.distributions, point, strict=True))


def _every_value(distribution: BaseDistribution) -> Sequence[Any]:
    if isinstance(distribution, IntDistribution):
        return range(distribution.low, distribution.high + 1)
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices
    return []
