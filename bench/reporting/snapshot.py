"""A report to commit: its pages, and the data from which they render on any machine.

It has no photos, reference captions, vocabulary or weights. `data/` is laid out like the store.
"""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bench.errors import UserError
from bench.experiment.measure.analysis import judged_by_todays_rules
from bench.experiment.results import ResultRow, StudyResult
from bench.reporting.pages import Report, render_overview, scored_results
from bench.reporting.site import site_in
from bench.store.files import Document
from bench.store.records import Checkpoint, RunRecord, document_path, load_predictions
from bench.store.scores import Scores
from bench.store.store import Entry, Store
from bench.store.workspace import Workspace


def save_snapshot(workspace: Workspace) -> Report:
    """Keep what `dvc repro` has scored. An older snapshot goes only once the new data are whole."""
    results = scored_results(workspace, "score") or scored_results(workspace, "preview")
    if not results:
        raise UserError(
            f"Profile {workspace.profile_name} has no scores to keep. Run `dvc repro` first."
        )
    documents: dict[Entry, Document] = {}
    for result in results:
        for row in result.rows:
            documents.update(_documents(row, workspace.store))

    data = workspace.snapshot
    with tempfile.TemporaryDirectory() as folder:
        for entry, document in documents.items():
            document.save(document_path(Store(Path(folder)), *entry))
        for place, result in enumerate(results):
            result.without_photos().save(Path(folder, "studies", f"{place:03}-{result.name}.json"))
        if data.exists():
            shutil.rmtree(data.parent)
        shutil.copytree(folder, data)
    data.chmod(data.parent.stat().st_mode)  # a temporary folder is private
    return render_snapshot(workspace)


def render_snapshot(workspace: Workspace) -> Report:
    """Render a snapshot's pages from its own data. This needs neither the dataset nor the store."""
    data = workspace.snapshot
    results = []
    for path in sorted(data.glob("studies/*.json")):
        results.append(judged_by_todays_rules(StudyResult.load(path), Store(data)))
    if not results:
        raise UserError(f"There is no snapshot in {data.parent}. `--snapshot` makes one.")
    site = replace(site_in(workspace, "snapshots", workspace.profile_name), store=Store(data))
    return Report([render_overview(results, site, workspace)], results)


def _documents(row: ResultRow, store: Store) -> Iterator[tuple[Entry, Document]]:
    """Yield the records, captions and scores behind a row. A row that is pending has none."""
    if not row.predictions:
        return
    for run_id in row.runs:
        run = RunRecord.load(document_path(store, "runs", run_id))
        yield ("runs", run_id), run
        for key in run.checkpoints.values():
            phase = Checkpoint.load(document_path(store, "checkpoints", key))
            yield ("checkpoints", key), phase.model_copy(update={"vocabulary": []})
    for key in row.predictions:
        yield ("predictions", key), load_predictions(store, key)
    for measured in row.measured.values():
        for key in measured.stored:
            yield ("scores", key), Scores.load(document_path(store, "scores", key))
