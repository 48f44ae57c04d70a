"""A report to commit: its pages, and the data from which they render on any machine.

It has no photos, reference captions, vocabulary or weights.
"""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from bench.config.settings import DataSettings
from bench.errors import UserError, first_few
from bench.experiment.measure.analysis import judged_by_todays_rules
from bench.experiment.results import ResultRow, StudyResult
from bench.progress import note
from bench.reporting.album import LEFT_OUT, Album, Albums, open_dataset
from bench.reporting.pages import WITH_PHOTOS, Report, render_index, scored_results
from bench.reporting.reading import data_settings
from bench.reporting.site import Site, site_in
from bench.reporting.studies import render_overview
from bench.store.files import Document
from bench.store.privacy import shareable
from bench.store.records import Checkpoint, RunRecord, Scores, document_path, load_predictions
from bench.store.snapshots import ARCHIVE, pack, remove_unpacked, snapshot_data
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

    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder)
        for entry, document in documents.items():
            shareable(document, workspace).save(document_path(Store(data), *entry))
        for place, result in enumerate(results):
            shareable(result.without_photos(), workspace).save(
                data / "studies" / f"{place:03}-{result.name}.json"
            )

        pack(data, workspace.snapshot / ARCHIVE)
        remove_unpacked(workspace.snapshot)
        return _render_as_kept(data, workspace)


def render_snapshot(workspace: Workspace) -> Report:
    """Render a snapshot's pages from its own data. This needs neither the dataset nor the store.

    If the dataset is here, a second copy of the pages gets its photos and references.
    """
    with snapshot_data(workspace.snapshot) as data:
        kept = _render_as_kept(data, workspace)
        site = _site(data, workspace, workspace.profile_name + WITH_PHOTOS)

        pages = kept.pages
        albums = _LocalCopies(workspace)
        if workspace.params.photos and albums.cover(kept.results, site.store):
            pages = [*pages, render_overview(kept.results, site, albums)]
        else:
            site.files.sweep()
    render_index(workspace)
    return Report(pages, kept.results)


def _render_as_kept(data: Path, workspace: Workspace) -> Report:
    results = []
    for path in sorted(data.glob("studies/*.json")):
        results.append(judged_by_todays_rules(StudyResult.load(path), Store(data)))
    if not results:
        raise UserError(f"There is no snapshot in {workspace.snapshot}. `--snapshot` makes one.")
    site = _site(data, workspace, workspace.profile_name)
    overview = render_overview(results, site, _NoAlbums(workspace))
    render_index(workspace)
    return Report([overview], results)


def _site(data: Path, workspace: Workspace, folder: str) -> Site:
    return replace(site_in(workspace, "snapshots", folder), store=Store(data))


class _NoAlbums(Albums):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.absence = (
            f"{LEFT_OUT} of a snapshot. Where the dataset is present, `bench report "
            f"--from-snapshot --profile {workspace.profile_name}` renders a copy that has them."
        )

    def _find(self, key: str, settings: DataSettings) -> Album | None:
        return None


class _LocalCopies(Albums):
    """The datasets as this machine has them, which may be other copies than a snapshot's."""

    def cover(self, results: Sequence[StudyResult], store: Store) -> bool:
        """Tell whether every image of these tables is here. If not, say why."""
        for result in results:
            keys = [key for row in result.rows for key in row.predictions]
            try:
                album = self.open(result.data.key, data_settings(result, store, self.workspace))
            except UserError as error:
                note(f"No copy with photos is rendered. {error}")
                return False
            images = load_predictions(store, keys[0]).captions.keys() if keys else set()
            lacking = sorted(images - album.images.keys()) if album else []
            if lacking:
                note(f"No copy with photos is rendered. The dataset lacks {first_few(lacking)}.")
                return False
        return True

    def _find(self, key: str, settings: DataSettings) -> Album | None:
        dataset = open_dataset(settings, self.workspace)
        origin = "The snapshot has no photos or references. These were put back from your dataset"
        if dataset.key == key:
            origin += ", which is the one that its runs used."
        else:
            origin += (
                ", by the images' names. Its files or captions differ from those that the runs "
                "used, and the scores are the snapshot's."
            )
        return Album(dataset.manifest, settings, self.workspace, origin)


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
