"""The pages of every finished run in the store, whether or not a table shows it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bench.config.settings import DEMO
from bench.errors import DamagedError
from bench.evidence.estimates import Estimate
from bench.evidence.statistics import estimates, resample
from bench.experiment.results import DEMO_DATA, DataSummary
from bench.metrics.registry import metrics_of
from bench.progress import progress_bar, warn
from bench.reporting import explorer
from bench.reporting.album import Albums
from bench.reporting.dataset_page import dataset_address, render_dataset
from bench.reporting.run_pages import SplitScores, render_run, run_title
from bench.reporting.site import Link, site_in
from bench.store.listing import damage_note, outdated_runs, read_records, unusual_settings
from bench.store.privacy import shareable
from bench.store.records import RunRecord, Scores, document_path, is_stored
from bench.store.revisions import edits
from bench.store.store import Store
from bench.store.workspace import Workspace

FOLDER = "_runs"
"""No profile can have this name."""


def finished_runs(store: Store) -> list[RunRecord]:
    """Return the store's finished runs, the newest first."""
    records, _ = read_records(store)
    return [run for run in reversed(records) if run.status == "finished"]


def render_all_runs(runs: Sequence[RunRecord], workspace: Workspace, albums: Albums) -> Path:
    """Render each run, the runs' datasets and an explorer. Return the page that lists them."""
    runs = [shareable(run, workspace) for run in runs]
    newest_by_data = {run.data: run for run in reversed(runs) if run.predictions}
    links = [Link("../index.html", "All reports"), Link("index.html", "Runs")]
    links.append(Link(explorer.PAGE, "Images"))
    for key, run in newest_by_data.items():
        links.append(Link(dataset_address(key), f"Dataset: {_data_name(run)}"))
    site = replace(site_in(workspace, FOLDER), links=tuple(links))

    outdated = outdated_runs(workspace, runs)
    listed = []
    systems = []
    with progress_bar("Run pages", len(runs), "run") as bar:
        for run, unusual in zip(runs, unusual_settings(runs), strict=True):
            bar.update()
            try:
                scores = _own_scores(run, site.store)
            except DamagedError as error:
                warn(f"Run {run.id} gets no page. {damage_note(run.id, error)}")
                continue
            title = run_title(run, unusual)
            is_outdated = run.id in outdated
            if render_run(site, workspace.root, run, title, is_outdated, scores=scores):
                listed.append((run, title, _data_name(run), scores, is_outdated))
                systems += _systems(run, title + " (outdated)" * is_outdated, site.store)

    opened = {}
    for key, run in newest_by_data.items():
        opened[key] = albums.open(key, run.settings.data)
        data = DataSummary(key=key, name=_data_name(run), images={})
        render_dataset(site, data, run.settings.vocabulary, opened[key], albums.absence)
    systems.sort(key=lambda system: system.group, reverse=True)  # validation comes before test
    explorer.render_explorer(site, systems, opened, albums.absence, metrics_of(workspace.root))
    page = site.page("index.html", "runs.html", title="All runs", listed=listed)
    if workspace.params.photos:
        site.keep_out_of_git()
    site.files.sweep()
    return page


def _data_name(run: RunRecord) -> str:
    path = run.settings.data.path
    return DEMO_DATA if path == DEMO else Path(path).absolute().name


def _own_scores(run: RunRecord, store: Store) -> SplitScores:
    """Return a run's official scores with their intervals, which the store remembers."""
    by_split = {}
    for split, key in run.scores.items():
        if is_stored(store, "scores", key):
            by_split[str(split)] = _estimates(document_path(store, "scores", key), store)
    return by_split


def _estimates(path: Path, store: Store) -> dict[str, Estimate]:
    def compute() -> dict[str, object]:
        found = estimates(resample([Scores.load(path)]))
        return {metric: estimate.model_dump() for metric, estimate in found.items()}

    kept = store.remembered("-".join(["intervals", *edits(resample.__module__)]), [path], compute)
    return {metric: Estimate.model_validate(values) for metric, values in kept.items()}


def _systems(run: RunRecord, title: str, store: Store) -> list[explorer.System]:
    systems = []
    for split, key in run.scores.items():
        if is_stored(store, "scores", key):
            system = explorer.System(
                id=f"{run.id}.{split}",
                group=f"{_data_name(run)}, {split} split",
                label=f"{title} ({run.id[:8]})",
                data=run.data,
                split=split,
                predictions=run.predictions[split],
                scores=(key,),
                train_images=run.settings.data.train_images,
            )
            systems.append(system)
    return systems
