"""A search's Optuna study, in a journal file that workers share and a killed one may tear."""

import os
from pathlib import Path
from typing import Literal

import optuna
from filelock import BaseFileLock
from optuna.storages.journal import JournalFileBackend, JournalStorage

from bench.errors import UserError
from bench.experiment.study import SearchSettings
from bench.store.files import Format
from bench.store.store import Store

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
