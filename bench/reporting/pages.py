"""The folders of `reports/`, each of which has static HTML pages that open from disk."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bench.errors import DamagedError, UserError
from bench.experiment.pictures import PhotoFigures
from bench.experiment.table import StudyResult
from bench.progress import note, warn
from bench.reporting.album import Albums, LocalCopies, NoAlbums
from bench.reporting.run_pages import ALL_RUNS
from bench.reporting.site import LEDGER, Folder, Link, Site, site_in
from bench.reporting.study_pages import render_alone, render_overview
from bench.store.keys import digest
from bench.store.privacy import shareable
from bench.store.records import RunRecord
from bench.store.store import Store
from bench.store.workspace import Workspace

WITH_PHOTOS = ".with-photos"
"""Ends the folder of a snapshot's copy that has the dataset's photos. No profile can end so."""
SWEEP_RESULT = "result.json"
_OF_DVC = (
    "This folder is an output of DVC. `dvc repro` deletes it, with all that is in it, before it\n"
    "renders the report again. Keep your own files elsewhere.\n"
)


def render_sweep(result: StudyResult, albums: Albums) -> Path:
    """Keep the result of a sweep or a search, and return the page that shows it."""
    path = sweep_folder(result.name, albums.workspace) / SWEEP_RESULT
    shareable(result, albums.workspace).save(path)
    # The page comes from the file, as it will whenever `bench report` renders it again.
    render_kept_sweep(result.name, StudyResult.load(path), albums)
    render_index(albums.workspace)
    return path.with_name("index.html")


def render_kept_sweep(folder: str, result: StudyResult, albums: Albums) -> None:
    site = site_in(albums.workspace, "sweeps", folder)
    render_alone(result, site, albums, Link("../../index.html", "All reports"))


def check_free(folder: Path) -> None:
    """Refuse a folder for a report if it holds anything but an earlier comparison."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file, and a report needs a folder.")
    is_ours = (folder / LEDGER).is_file() and (folder / "ranking.csv").is_file()
    if folder.exists() and any(folder.iterdir()) and not is_ours:
        raise UserError(f"{folder} is not empty. Name a new folder for the report.")


def render_comparison(result: StudyResult, folder: Path, albums: Albums) -> Path:
    """Render the table of `bench compare` into any folder, and return its page."""
    render_alone(result, Site(Folder(folder), albums.workspace.store, albums.workspace), albums)
    return folder / "index.html"


def sweep_folder(name: str, workspace: Workspace) -> Path:
    return workspace.root / "reports" / "sweeps" / name


def render_profile(results: Sequence[StudyResult], albums: Albums) -> Path:
    """Render the tables of `dvc repro`, and return their overview."""
    site = site_in(albums.workspace, albums.workspace.profile_name)
    site.write("README.txt", _OF_DVC)
    overview = render_overview(results, site, albums, up=[Link("../index.html", "All reports")])
    render_index(albums.workspace)
    return overview


def render_snapshot(
    results: Sequence[StudyResult], data: Store, albums: NoAlbums, copies: LocalCopies | None
) -> list[Path]:
    """Render a snapshot's pages from its own data, with no photos and no references.

    With `copies`, render a second copy that has them, if the dataset is here.
    """
    workspace = albums.workspace
    site = replace(site_in(workspace, "snapshots", workspace.profile_name), store=data)
    overviews = [render_overview(results, site, albums)]
    if copies:
        files = site_in(workspace, "snapshots", workspace.profile_name + WITH_PHOTOS).files
        if workspace.params.photos and copies.cover(results, data):
            overviews.append(render_overview(results, replace(site, files=files), copies))
        else:
            files.sweep()
    render_index(workspace)
    return overviews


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


def sweep_results(workspace: Workspace, name_damaged: bool = False) -> dict[str, StudyResult]:
    """Return each sweep's result by its folder. A damaged one keeps no other from its page."""
    results = {}
    for path in sorted(workspace.root.glob(f"reports/sweeps/*/{SWEEP_RESULT}")):
        try:
            results[path.parent.name] = StudyResult.load(path)
        except DamagedError as error:
            if name_damaged:
                warn(str(error))
    return results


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
        all_runs=ALL_RUNS if (site.folder / ALL_RUNS / "index.html").exists() else "",
        sweeps=[
            (folder, shareable(each, workspace))
            for folder, each in sweep_results(workspace).items()
        ],
    )
