"""All the pages of some studies in one folder: their tables with the exports, runs and images."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bench.config.schema import replaced
from bench.config.settings import VocabularySettings
from bench.evidence.facts import Verdict
from bench.experiment.published import is_online, read_published, server_results
from bench.experiment.table import FEWEST_FOR_IMPORTANCES, StudyResult
from bench.metrics.registry import metrics_of
from bench.reporting import explorer
from bench.reporting.album import Album, Albums
from bench.reporting.claims import ShownClaim, forests, shown_claims
from bench.reporting.dataset_page import dataset_address, render_dataset
from bench.reporting.differences import difference_details
from bench.reporting.explorer import Systems, systems_of
from bench.reporting.exports import as_csv, as_markdown, pairs_as_csv
from bench.reporting.findings import shown_finding
from bench.reporting.latex import as_latex
from bench.reporting.overview import write_overview
from bench.reporting.plots import axis_plots, cost_plots, search_plots
from bench.reporting.published import difference_table, published_table
from bench.reporting.ranking import pairs_table, ranking_table
from bench.reporting.rows import changed_settings_of, for_readers, runs_of
from bench.reporting.run_pages import render_runs
from bench.reporting.site import Link, Site
from bench.reporting.tables import comparison_table, folded, page_table, server_table, table_notes
from bench.reporting.wording import data_name, data_text, images_text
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


def render_alone(result: StudyResult, site: Site, albums: Albums, *up: Link) -> None:
    """Render a sweep or a search as the first page of its own folder."""
    site = replace(site, links=(*up, Link("index.html", "Table")))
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
        name = f"Dataset: {data_name(result.data)}" if len(describing) > 1 else "Dataset"
        links.append(Link(dataset_address(key), name))
    site = replace(site, links=(*site.links, *links))

    tables = [result for _, result in stored]
    opened = {key: _dataset(result, tables, site, albums) for key, result in describing.items()}
    for _, result in stored:
        for other in result.datasets.values():
            opened.setdefault(other.data.key, albums.open(other.data.key, other.settings))
    notes = {key: album.note if album else albums.absence for key, album in opened.items()}
    studies = []
    for page, result in stored:
        if not result.verdicts:  # nothing is measured yet
            result = replaced(result, verdicts=[Verdict(claim=claim) for claim in result.claims])
        result = for_readers(result, site.store, workspace)
        album = opened[result.data.key]
        if album and album.is_shown and not result.photos:
            result = album.illustrated(result)
        studies.append((page, result))

    runs = {run.id: run for _, result in studies for run in runs_of(result, site.store)}
    systems = {page: systems_of(result, runs) for page, result in studies}
    linked = render_runs(site, workspace, studies, systems)
    claims = {page: shown_claims(result, workspace) for page, result in studies}
    for page, result in studies:
        note = notes[result.data.key]
        render_study(result, claims[page], page, site, systems[page], linked, note)
    explored = [system for own in systems.values() for system in own.values()]
    explorer.render_explorer(site, explored, opened, albums.absence, metrics_of(workspace.root))
    if has_overview:
        write_overview(site, studies, claims, linked, notes[studies[0][1].data.key])
    if any(album and album.is_shown for album in opened.values()):
        site.keep_out_of_git()
    site.files.sweep()


def _dataset(
    result: StudyResult, tables: Sequence[StudyResult], site: Site, albums: Albums
) -> Album | None:
    """Render the page of a table's dataset, and return its album."""
    runs = runs_of(result, site.store)
    vocabulary = runs[0].settings.vocabulary if runs else VocabularySettings()
    album = albums.of_table(result, site.store)
    render_dataset(site, result.data, vocabulary, album, albums.absence, tables)
    return album


def render_study(
    result: StudyResult,
    claims: list[ShownClaim],
    page: str,
    site: Site,
    systems: Systems,
    linked: set[str],
    photo_note: str,
) -> None:
    """Write the page and its exports. `linked` has the runs with pages."""
    workspace = site.workspace
    published = read_published(workspace.published, result.published)
    servers = server_results(workspace, result.profile) if is_online(published) else []
    comparison = comparison_table(result)
    difference = None if published is None else difference_table(result, published)

    measured = page_table(result)
    notes = table_notes(result, measured)
    details = difference_details(result)
    caption = f"{result.title}. Measured on {images_text(result)}."
    if result.profile:
        caption = (
            f"{result.title}. Measured with the {result.profile} profile on the {result.split} "
            f"split of {data_text(result.data)}. {result.profile_description}"
        )
    site.write(f"{result.name}.csv", as_csv(result, [caption, *details, *notes]))
    site.write(f"{result.name}.md", as_markdown(measured, caption, [*notes, *details]))
    site.write(f"{result.name}.tex", as_latex(result, claims))
    if result.pairs:
        site.write(f"{result.name}-pairs.csv", pairs_as_csv(result))

    first_seeds: dict[int, str] = {}
    for (place, _, _), system in systems.items():
        first_seeds.setdefault(place, system.id)
    site.page(
        page,
        "study.html",
        title=result.title,
        linked=linked,
        result=result,
        demo=result.data.is_demo,
        measured=measured,
        notes=notes,
        details=details,
        published=None if published is None else published_table(result, published),
        online=is_online(published),
        shown_claims=claims,
        finding=shown_finding(result, claims),
        forests=forests(claims),
        ranking=ranking_table(result),
        pairs=pairs_table(result),
        server=server_table(result, servers) if servers else None,
        comparison=folded(comparison) if comparison else None,
        difference=folded(difference) if difference else None,
        systems=first_seeds,
        first_system=next((system for system in systems.values() if system.control), None),
        photo_note=photo_note,
        measured_rows=[row for row in result.rows if row.seeds],
        shared_departures=_shared_departures(result),
        axis_plots=site.plots(axis_plots(result)),
        cost_plots=[] if result.is_online_style else site.plots(cost_plots(result)),
        search_plots=site.plots(search_plots(result.search, result)) if result.search else [],
        fewest_for_importances=FEWEST_FOR_IMPORTANCES,
    )


def _shared_departures(result: StudyResult) -> list[str]:
    """Return the settings that differ from the recipe in every row that has runs."""
    rows = [row for row in result.rows if row.runs]
    if not rows:
        return []
    first, *others = map(changed_settings_of, rows)
    return [text for text in first if all(text in other for other in others)]
