"""Packing runs into one file for a colleague, and taking such a file into a store."""

import json
import re
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from bench.config.text import check_extent
from bench.errors import DamagedError, NewerVersionError, UserError
from bench.store.files import PARTIAL, atomic, link, opened_zip, read_json, write_json
from bench.store.listing import damaged_entries
from bench.store.manifests import check_manifest
from bench.store.privacy import restored, without_paths
from bench.store.records import (
    RunRecord,
    document_path,
    entries_of,
    is_stored,
    run_paths,
    untrained_phases,
)
from bench.store.removal import claim, discard_results_of
from bench.store.store import Entry, Kind, Store
from bench.store.workspace import Workspace, has_other_weights

_MEMBER = re.compile(rf"({'|'.join(get_args(Kind))})/[0-9a-f]{{16}}/\w[\w.]*")


def export_runs(workspace: Workspace, runs: Sequence[RunRecord], out: Path) -> None:
    """Write a zip with the runs' records, manifests, weights, captions and scores."""
    if out.exists():
        raise UserError(f"{out} exists. Name another file, or delete it.")
    store = workspace.store
    entries: list[Entry] = []
    for run in runs:
        _refuse_damaged(store, run)
        entries += _all_entries(run)

    with atomic(out) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for kind, key in dict.fromkeys(entries):
            for file in sorted(store.folder(kind, key).glob("*")):
                name = f"{kind}/{key}/{file.name}"
                if file.suffix == ".json":
                    archive.writestr(name, _shared_document(file, kind, workspace))
                elif file.suffix != PARTIAL:
                    archive.write(file, name)


def _shared_document(file: Path, kind: Kind, workspace: Workspace) -> str:
    stored = read_json(file)
    content = without_paths(stored, workspace)
    if kind == "data":
        if [each["id"] for each in content["images"]] != [each["id"] for each in stored["images"]]:
            raise UserError(
                f"An earlier version put paths or signed addresses into the ids of {file}. "
                "Train its runs again, and export those."
            )
        if not workspace.params.photos:
            content["images"] = [image | {"references": []} for image in content["images"]]
            content["has_references"] = False
    return json.dumps(content) + "\n"


def import_runs(workspace: Workspace, file: Path) -> list[str]:
    """Take in a file that `export_runs` wrote, and return its runs' ids.

    Nothing is added unless every run in it is whole. Only what is damaged is replaced.
    """
    store = workspace.store
    store.scratch("imports").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=store.scratch("imports")) as folder:
        packed = Store(Path(folder))
        _unpack(file, packed.root)
        try:
            runs = _checked_runs(packed, workspace)
        except DamagedError as error:
            member = error.path.relative_to(packed.root)
            if isinstance(error, NewerVersionError):
                raise NewerVersionError(file / member, error.reason) from error
            raise UserError(
                f"{file} is damaged: of its {member}, {error.reason}. Nothing was imported."
            ) from error
        if not runs:
            raise UserError(f"{file} holds no runs.")

        for run in runs:
            damaged = damaged_entries(store, run)
            sound = [key for key in run.checkpoints.values() if ("checkpoints", key) not in damaged]
            if any(has_other_weights(store, packed, key) for key in sound):
                raise UserError(
                    f"The store has other weights under the keys of run {run.id}, which were "
                    "trained in another precision or on another machine. Remove your run, or "
                    "import into a workspace with another store. Nothing was imported."
                )
        for run in runs:
            claim(workspace, run.id)
            _take_in(run, packed, store)
    return [run.id for run in runs]


def _checked_runs(packed: Store, workspace: Workspace) -> list[RunRecord]:
    """Return an unpacked file's runs, with their hidden paths as this workspace has them."""
    for document in packed.root.glob("*/*/*.json"):
        check_extent(read_json(document), f"The file's {document.relative_to(packed.root)}")
    runs = []
    for key, path in run_paths(packed).items():
        if RunRecord.load(path).id != key:
            raise DamagedError(path, "it is the record of another run")
        content = read_json(path)
        write_json(path, content | {"settings": restored(content["settings"], workspace)})
        runs.append(RunRecord.load(path))
        _refuse_damaged(packed, runs[-1])
    return runs


def _take_in(run: RunRecord, packed: Store, store: Store) -> None:
    damaged = set(damaged_entries(store, run))
    try:
        RunRecord.load(document_path(store, "runs", run.id))
    except DamagedError:
        damaged.add(("runs", run.id))
    try:
        check_manifest(store, run.data)
    except DamagedError:
        damaged.add(("data", run.data))
    weights: Entry = ("checkpoints", run.checkpoint)
    if weights in damaged or not is_stored(store, *weights):
        discard_results_of(store, run.checkpoint)

    for entry in _all_entries(run):
        if not packed.folder(*entry).is_dir():
            continue
        with store.lock(*entry):
            if entry in damaged:
                # An entry's document goes last, because it marks the entry as finished.
                for file in sorted(
                    packed.folder(*entry).iterdir(), key=lambda f: f.suffix == ".json"
                ):
                    link(file, store.folder(*entry) / file.name)
            packed.export([entry], store.root)


def _all_entries(run: RunRecord) -> list[Entry]:
    """A run's record goes last, because it says that the rest is there."""
    return [("data", run.data), *entries_of(run), ("runs", run.id)]


def _refuse_damaged(store: Store, run: RunRecord) -> None:
    for error in damaged_entries(store, run).values():
        raise error
    if untrained_phases(store, run):
        raise UserError(f"Run {run.id} lacks its weights.")
    if run.predictions:  # imported weights have no data until they are evaluated
        check_manifest(store, run.data)


def _unpack(file: Path, folder: Path) -> None:
    with opened_zip(file) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        for member in members:
            if not _MEMBER.fullmatch(member.filename):
                raise UserError(f"{file} is no file of runs: it holds {member.filename!r:.80}.")
        if sum(member.file_size for member in members) > shutil.disk_usage(folder).free:
            raise UserError(f"{file} unpacks to more than the store's disk has free.")
        archive.extractall(folder, members)
