"""Rendering results as static HTML pages that open from disk, in `reports/`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bench.errors import DamagedError, UserError
from bench.experiment.measure.analysis import judged_by_todays_rules
from bench.experiment.pictures import PhotoFigures
from bench.experiment.results import StudyResult
from bench.progress import note, warn
from bench.reporting import all_runs
from bench.reporting.album import Albums
from bench.reporting.site import Link, site_in
from bench.reporting.studies import render_alone, render_overview
from bench.store.keys import digest
from bench.store.privacy import shareable
from bench.store.records import RunRecord
from bench.store.workspace import Workspace

WITH_PHOTOS = ".with-photos"
"""Ends the folder of a snapshot's copy that has the dataset's photos. No profile can end so."""
_RESULT = "result.json"
_OF_DVC = (
    "This folder is an output of DVC. `dvc repro` deletes it, with all that is in it, before it\n"
    "renders the report again. Keep your own files elsewhere.\n"
)


class Report(NamedTuple):
    pages: list[Path]
    """Those to start reading from."""
    results: list[StudyResult]


def render(result: StudyResult, workspace: Workspace) -> Path:
    """Keep the result of a sweep or a search, and return the page that shows it."""
    page = _sweep_page(result, workspace)
    shareable(result, workspace).save(page.with_name(_RESULT))
    # The page comes from the file, as it will whenever `bench report` renders it again.
    _render_sweep(result.name, StudyResult.load(page.with_name(_RESULT)), Albums(workspace))
    render_index(workspace)
    return page


def render_pending(pending: StudyResult, workspace: Workspace) -> None:
    """Give a sweep a page before it trains, so that its runs count as used from the start."""
    if not _sweep_page(pending, workspace).exists():
        render(pending, workspace)


def render_profile(workspace: Workspace, stage: str) -> Path | None:
    """Render all that a stage of `dvc repro` has scored, and return the overview, if any."""
    results = scored_results(workspace, stage)
    if not results:
        return None
    overview = _render_profile(results, Albums(workspace))
    render_index(workspace)
    return overview


def render_all(workspace: Workspace) -> Report:
    """Render the profile's tables, every sweep and every run again."""
    studies = scored_results(workspace, "score") or scored_results(workspace, "preview")
    sweeps = _sweep_results(workspace, name_damaged=True)
    runs = all_runs.finished_runs(workspace.store)
    if not studies and not sweeps and not runs:
        raise UserError(
            f"Nothing to report for profile {workspace.profile_name}. "
            "Run `dvc repro`, `bench train` or `bench ablate` first, or give --from-snapshot."
        )

    albums = Albums(workspace)
    results = list(studies)
    for folder, stored in sweeps.items():
        results.append(judged_by_todays_rules(stored, workspace.store))
        _render_sweep(folder, results[-1], albums)
    pages = []
    if studies:
        pages.append(_render_profile(studies, albums))
    if runs:
        pages.append(all_runs.render_all_runs(runs, workspace, albums))
    return Report([render_index(workspace), *pages], results)


def render_photos(workspace: Workspace, run: RunRecord, figures: Sequence[PhotoFigures]) -> Path:
    """Write one file that holds all it shows. The photos are the user's own, so they are in it."""
    content = digest([each.model_dump() for each in figures])
    name = f"{run.id[:8]}-{content[:8]}.html"
    site = site_in(workspace, "captions")
    site.keep_out_of_git()
    run = shareable(run, workspace)
    return site.page(
        name, "photos.html", title=f"What {run.model} looks at", run=run, figures=figures
    )


def scored_results(workspace: Workspace, stage: str) -> list[StudyResult]:
    """Return the results of the studies that a stage of `dvc repro` has scored."""
    results = []
    for name in workspace.studies:
        path = workspace.outputs / stage / "studies" / f"{name}.json"
        if path.exists():
            result = judged_by_todays_rules(StudyResult.load(path), workspace.store)
            results.append(result if workspace.params.photos else result.without_photos())
    return results


def _sweep_page(result: StudyResult, workspace: Workspace) -> Path:
    return site_in(workspace, "sweeps", result.name).folder / "index.html"


def _sweep_results(workspace: Workspace, name_damaged: bool = False) -> dict[str, StudyResult]:
    """Return each sweep's result by its folder. A damaged one keeps no other from its page."""
    results = {}
    for path in sorted(workspace.root.glob(f"reports/sweeps/*/{_RESULT}")):
        try:
            results[path.parent.name] = StudyResult.load(path)
        except DamagedError as error:
            if name_damaged:
                warn(str(error))
    return results


def _render_profile(results: Sequence[StudyResult], albums: Albums) -> Path:
    site = site_in(albums.workspace, albums.workspace.profile_name)
    site.write("README.txt", _OF_DVC)
    return render_overview(results, site, albums, up=[Link("../index.html", "All reports")])


def _render_sweep(folder: str, result: StudyResult, albums: Albums) -> None:
    site = site_in(albums.workspace, "sweeps", folder)
    render_alone(result, site, albums, up=Link("../../index.html", "All reports"))


def render_index(workspace: Workspace) -> Path:
    """Write the page that leads to all the workspace's reports."""
    site = site_in(workspace)
    profiles = []
    for profile in workspace.params.profiles:
        if (site.folder / profile / "index.html").exists():
            profiles.append(profile)
    snapshots = [page.parent.name for page in sorted(site.folder.glob("snapshots/*/index.html"))]
    name = "index.html"
    if site.files.is_foreign(name):
        name = "all-reports.html"
        note(f"reports/index.html is not captionbench's, so its list of reports is reports/{name}.")
    return site.page(
        name,
        "index.html",
        title="Reports",
        profiles=profiles,
        snapshots=[(name, *name.partition(WITH_PHOTOS)[:2]) for name in snapshots],
        all_runs=all_runs.FOLDER if (site.folder / all_runs.FOLDER / "index.html").exists() else "",
        sweeps=[
            (folder, shareable(each, workspace))
            for folder, each in _sweep_results(workspace).items()
        ],
    )
