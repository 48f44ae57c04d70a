"""A report to commit: its pages, and the data from which they render on any machine.

It has no photos, reference captions, vocabulary or weights. `data/` is laid out like the store.
"""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from bench.config.workspace import Workspace
from bench.errors import UserError
from bench.reporting.pages import render_overview, scored_results, site_in
from bench.reporting.results import StudyResult
from bench.runs.records import Checkpoint, Run, document_path
from bench.scoring.predictions import Predictions
from bench.scoring.scores import Scores
from bench.storage.files import Document
from bench.storage.store import Entry, Store


def snapshot_data(workspace: Workspace) -> Path:
    return workspace.root / "reports" / "snapshots" / workspace.profile_name / "data"


def save_snapshot(workspace: Workspace) -> Path:
    """Of what `dvc repro` has scored. An older snapshot goes only once the new data are whole."""
    if not (results := scored_results(workspace, "score") or scored_results(workspace, "preview")):
        raise UserError(
            f"Profile {workspace.profile_name} has no scores to keep. Run `dvc repro` first."
        )
    data = snapshot_data(workspace)
    with tempfile.TemporaryDirectory() as folder:
        for entry, document in dict(_documents(workspace.store, results)).items():
            document.save(document_path(Store(Path(folder)), *entry))
        for place, result in enumerate(results):
            result.without_photos().save(Path(folder, "studies", f"{place:03}-{result.name}.json"))
        if data.exists():
            shutil.rmtree(data.parent)
        shutil.copytree(folder, data)
    data.chmod(data.parent.stat().st_mode)  # a temporary folder is private
    return render_snapshot(workspace)


def render_snapshot(workspace: Workspace) -> Path:
    """It needs neither the dataset nor the store."""
    data = snapshot_data(workspace)
    if not (results := [StudyResult.load(path) for path in sorted(data.glob("studies/*.json"))]):
        raise UserError(f"There is no snapshot in {data.parent}. `--snapshot` makes one.")
    site = replace(site_in(workspace, "snapshots", workspace.profile_name), store=Store(data))
    return render_overview(site, workspace, results)


def _documents(store: Store, results: Sequence[StudyResult]) -> Iterator[tuple[Entry, Document]]:
    for row in (row for result in results for row in result.rows):
        for key in row.runs if row.predictions else []:
            run = Run.load(document_path(store, "runs", key))
            yield ("runs", run.id), run
            for key in run.checkpoints.values():
                phase = Checkpoint.load(document_path(store, "checkpoints", key))
                yield ("checkpoints", key), phase.model_copy(update={"vocabulary": []})
        for key in row.predictions:
            yield ("predictions", key), Predictions.load(document_path(store, "predictions", key))
        for key in (key for measured in row.measured.values() for key in measured.stored):
            yield ("scores", key), Scores.load(document_path(store, "scores", key))
