"""Packing runs into one file for a colleague, and taking such a file into a store."""

import re
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from bench.errors import UserError
from bench.store.damage import damaged_entries, entries_of
from bench.store.files import PARTIAL, atomic
from bench.store.records import RunRecord, run_paths, untrained_phases
from bench.store.store import Entry, Kind, Store

_MEMBER = re.compile(rf"({'|'.join(get_args(Kind))})/[0-9a-f]{{16}}/\w[\w.]*")


def export_runs(store: Store, runs: Sequence[RunRecord], out: Path) -> None:
    """Write a zip with the runs' records, manifests, weights, captions and scores."""
    if out.exists():
        raise UserError(f"{out} exists. Name another file, or delete it.")
    entries: list[Entry] = []
    for run in runs:
        _refuse_damaged(store, run)
        entries += [("runs", run.id), ("data", run.data), *entries_of(run)]

    with atomic(out) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for kind, key in dict.fromkeys(entries):
            for file in sorted(store.folder(kind, key).glob("*")):
                if file.suffix != PARTIAL:
                    archive.write(file, f"{kind}/{key}/{file.name}")


def import_runs(store: Store, file: Path) -> list[str]:
    """Add what the store lacks of a file that `export_runs` wrote, and return its runs' ids.

    Nothing is added unless every run in it is whole, and nothing is overwritten.
    """
    store.scratch("imports").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=store.scratch("imports")) as folder:
        packed = Store(Path(folder))
        _unpack(file, packed.root)
        runs = [RunRecord.load(path) for path in run_paths(packed).values()]
        if not runs:
            raise UserError(f"{file} holds no runs.")
        for run in runs:
            _refuse_damaged(packed, run)

        # A run's record goes last, because it says that the rest is there.
        for run in runs:
            for entry in [("data", run.data), *entries_of(run), ("runs", run.id)]:
                if packed.folder(*entry).is_dir():
                    with store.lock(*entry):
                        packed.export([entry], store.root)
    return [run.id for run in runs]


def _refuse_damaged(store: Store, run: RunRecord) -> None:
    for error in damaged_entries(store, run).values():
        raise error
    if untrained_phases(store, run):
        raise UserError(f"Run {run.id} lacks its weights.")


def _unpack(file: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(file) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            for member in members:
                if not _MEMBER.fullmatch(member.filename):
                    raise UserError(f"{file} is no file of runs: it holds {member.filename!r:.80}.")
            if sum(member.file_size for member in members) > shutil.disk_usage(folder).free:
                raise UserError(f"{file} unpacks to more than the store's disk has free.")
            archive.extractall(folder, members)
    except (zipfile.BadZipFile, FileNotFoundError, IsADirectoryError) as error:
        raise UserError(f"Cannot read {file}: {error}") from error
