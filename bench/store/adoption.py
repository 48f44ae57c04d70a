"""Taking into the store what `dvc pull` has brought to `outputs/`."""

import filecmp
from contextlib import suppress
from pathlib import Path
from typing import get_args

from bench.errors import DamagedError
from bench.progress import warn
from bench.store.damage import entries_of
from bench.store.records import RunRecord, document_path, is_stored, weights_path
from bench.store.store import Entry, Kind, Store, exported_folders


def adopt(store: Store, outputs: Path) -> None:
    """Link what the store lacks, but not the results of other weights than its own."""
    lacking: list[tuple[Entry, Store]] = []
    for kind in get_args(Kind):
        for folder in exported_folders(outputs, kind):
            present = {file.name for file in store.folder(kind, folder.name).glob("*")}
            if any(file.name not in present for file in folder.iterdir()):
                lacking.append(((kind, folder.name), Store(folder.parents[1])))

    foreign = _of_other_weights(store, outputs) if lacking else set()
    for entry, source in lacking:
        if entry not in foreign:
            source.export([entry], store.root)


def has_other_weights(store: Store, other: Store, checkpoint: str) -> bool:
    """Tell whether two stores have different weights under one key."""
    if not all(is_stored(each, "checkpoints", checkpoint) for each in (store, other)):
        return False
    # Each training's record has its own time, so equal records spare reading the weights.
    records = [document_path(each, "checkpoints", checkpoint) for each in (store, other)]
    weights = [weights_path(each, checkpoint) for each in (store, other)]
    if records[0].read_bytes() == records[1].read_bytes():
        return False
    return not all(map(Path.is_file, weights)) or not filecmp.cmp(
        weights[0], weights[1], shallow=False
    )


def _of_other_weights(store: Store, outputs: Path) -> set[Entry]:
    foreign: set[Entry] = set()
    for folder in exported_folders(outputs, "runs"):
        source = Store(folder.parents[1])
        with suppress(DamagedError):
            run = RunRecord.load(document_path(source, "runs", folder.name))
            if any(has_other_weights(store, source, key) for key in run.checkpoints.values()):
                foreign |= {("runs", run.id), *entries_of(run)}
                warn(f"{source.root} has run {run.id} with other weights. The store keeps its own.")
    return foreign
