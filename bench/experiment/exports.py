"""Linking what the store has into `outputs/`, where DVC finds it. Nothing here imports torch."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from bench.experiment.values import Experiment
from bench.store.store import Entry
from bench.store.workspace import Workspace


def trained_entries(experiment: Experiment) -> list[Entry]:
    """Return all that the store holds of an executed experiment, up to its captions."""
    entries: list[Entry] = []
    for captioning in experiment.wanted:
        for run in captioning.runs:
            entries += [("runs", run.id), ("data", run.data)]
            entries += [("checkpoints", key) for key in run.checkpoints.values()]
        entries.append(("predictions", captioning.key))
    for row in experiment.outline.rows:
        if not row.captioner:  # the stage that scores makes a captioner's captions
            entries += [("predictions", key) for key in row.file_keys]
        entries += [("runs", run) for run in row.imported]
    return entries


def export(workspace: Workspace, stage: str, entries: Iterable[Entry]) -> Path:
    """Replace a stage's output with links to these entries, and return its folder."""
    folder = emptied(workspace.outputs / stage)
    workspace.store.export(dict.fromkeys(entries), folder)
    return folder


def emptied(folder: Path) -> Path:
    if folder.exists():
        shutil.rmtree(folder)
    return folder
