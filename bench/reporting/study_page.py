"""One study's page, and the exports of its table."""

from bench.experiment.published import is_online, read_published
from bench.experiment.results import DEMO_DATA, FEWEST_FOR_IMPORTANCES, StudyResult
from bench.experiment.server import server_results
from bench.reporting.claims import ShownClaim
from bench.reporting.csv_export import as_csv
from bench.reporting.explorer import system_id, systems_of
from bench.reporting.forest import forests
from bench.reporting.latex_export import as_latex
from bench.reporting.markdown_export import as_markdown
from bench.reporting.plots import axis_plots, cost_plots, search_plots
from bench.reporting.published import difference_table, published_table
from bench.reporting.site import Site
from bench.reporting.table_notes import folded, page_table, table_notes
from bench.reporting.tables import comparison_table, server_table
from bench.store.workspace import Workspace


def render_study(
    result: StudyResult,
    claims: list[ShownClaim],
    page: str,
    site: Site,
    workspace: Workspace,
    linked: set[str],
    photo_note: str,
) -> None:
    """Write the page and its exports. `linked` has the runs with pages."""
    published = read_published(workspace.published, result)
    servers = server_results(workspace, result.profile) if is_online(published) else []
    comparison = comparison_table(result)
    difference = None if published is None else difference_table(result, published)

    measured = page_table(result)
    notes = table_notes(result, measured)
    caption = (
        f"{result.title}. Measured with the {result.profile} profile on the {result.split} split "
        f"of {result.data}. {result.profile_description}"
    )
    site.write(f"{result.name}.csv", as_csv(result, [caption, *notes]))
    site.write(f"{result.name}.md", as_markdown(measured, caption, notes))
    site.write(f"{result.name}.tex", as_latex(measured, caption, notes))

    systems = systems_of(result)
    shown = {system.id for system in systems}
    first_seeds = {place: system_id(result.name, place) for place in range(len(result.rows))}
    site.page(
        page,
        "study.html",
        title=result.title,
        linked=linked,
        result=result,
        demo=result.data.name == DEMO_DATA,
        measured=measured,
        notes=notes,
        published=None if published is None else published_table(result, published),
        online=is_online(published),
        shown_claims=claims,
        forests=forests(claims),
        server=server_table(result, servers) if servers else None,
        comparison=folded(comparison) if comparison else None,
        difference=folded(difference) if difference else None,
        systems={place: name for place, name in first_seeds.items() if name in shown},
        first_system=next((system for system in systems if system.control), None),
        photo_note=photo_note,
        measured_rows=[row for row in result.rows if row.seeds],
        shared_departures=_shared_departures(result),
        axis_plots=site.plots(axis_plots(result)),
        cost_plots=[] if result.references[0] else site.plots(cost_plots(result)),
        search_plots=site.plots(search_plots(result.search, result)) if result.search else [],
        fewest_for_importances=FEWEST_FOR_IMPORTANCES,
    )


def _shared_departures(result: StudyResult) -> list[str]:
    """Return the settings that differ from the recipe in every row that has runs."""
    rows = [row for row in result.rows if row.runs]
    if not rows:
        return []
    settings = [text for text in rows[0].departures if text not in rows[0].notes]
    return [text for text in settings if all(text in row.departures for row in rows)]
