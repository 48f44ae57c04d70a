"""All the pages of some studies in one folder: their tables, runs, images and datasets."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bench.config.settings import VocabularySettings
from bench.experiment.results import StudyResult
from bench.metrics.registry import metrics_of
from bench.reporting import explorer
from bench.reporting.album import Album, Albums
from bench.reporting.claims import shown_claims
from bench.reporting.dataset_page import dataset_address, render_dataset
from bench.reporting.overview import write_overview
from bench.reporting.reading import data_settings, for_readers, runs_of, with_photos
from bench.reporting.run_pages import render_runs
from bench.reporting.site import Link, Site
from bench.reporting.study_page import render_study
from bench.store.privacy import shareable


def render_overview(
    results: Sequence[StudyResult], site: Site, albums: Albums, up: Sequence[Link] = ()
) -> Path:
    """Render a page for each study, and return the overview that leads to them."""
    studies = [(f"{result.name}.html", result) for result in results]
    tables = tuple(Link(page, result.title) for page, result in studies)
    site = replace(site, links=(*up, Link("index.html", "Overview")), tables=tables)
    _render(studies, site, albums, has_overview=True)
    return site.folder / "index.html"


def render_alone(result: StudyResult, site: Site, albums: Albums, up: Link) -> None:
    """Render a sweep or a search as the first page of its own folder."""
    site = replace(site, links=(up, Link("index.html", "Table")))
    _render([("index.html", result)], site, albums, has_overview=False)


def _render(
    stored: Sequence[tuple[str, StudyResult]], site: Site, albums: Albums, has_overview: bool
) -> None:
    workspace = albums.workspace
    stored = [(page, shareable(result, workspace)) for page, result in stored]

    # Of the tables on one dataset, the one with the most training images describes it.
    describing = {}
    for _, result in sorted(stored, key=lambda study: study[1].data.images.get("train", 0)):
        describing[result.data.key] = result
    links = [Link(explorer.PAGE, "Images")]
    for key, result in describing.items():
        name = f"Dataset: {result.data.name}" if len(describing) > 1 else "Dataset"
        links.append(Link(dataset_address(key), name))
    site = replace(site, links=(*site.links, *links))

    opened = {key: _dataset(result, site, albums) for key, result in describing.items()}
    notes = {key: album.note if album else albums.absence for key, album in opened.items()}
    studies = []
    for page, result in stored:
        result = for_readers(result, site.store, workspace)
        album = opened[result.data.key]
        if album and album.is_shown and not result.photos:
            result = with_photos(result, album)
        studies.append((page, result))

    linked = render_runs(site, workspace, studies)
    claims = {page: shown_claims(result, workspace) for page, result in studies}
    for page, result in studies:
        render_study(result, claims[page], page, site, workspace, linked, notes[result.data.key])
    systems = [system for _, result in studies for system in explorer.systems_of(result)]
    explorer.render_explorer(site, systems, opened, albums.absence, metrics_of(workspace.root))
    if has_overview:
        write_overview(site, studies, claims, linked, notes[studies[0][1].data.key])
    if any(album and album.is_shown for album in opened.values()):
        site.keep_out_of_git()
    site.files.sweep()


def _dataset(result: StudyResult, site: Site, albums: Albums) -> Album | None:
    """Render the page of a table's dataset, and return its album."""
    runs = runs_of(result, site.store)
    vocabulary = runs[0].settings.vocabulary if runs else VocabularySettings()
    album = albums.open(result.data.key, data_settings(result, site.store, albums.workspace))
    render_dataset(site, result.data, vocabulary, album, albums.absence)
    return album
