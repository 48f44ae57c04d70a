"""Static HTML pages that open from disk."""

from collections.abc import Sequence
from pathlib import Path

from bench.config.workspace import Workspace
from bench.errors import DamagedError, UserError
from bench.progress import say
from bench.reporting.exports import as_csv, as_latex, as_markdown
from bench.reporting.plots import axis_plots, cost_plots, search_plots
from bench.reporting.published import difference_table, published_table, read_published
from bench.reporting.rendering import Site
from bench.reporting.results import DEMO_DATA, FEWEST_FOR_IMPORTANCES, ResultRow, StudyResult
from bench.reporting.run_pages import render_runs
from bench.reporting.server import server_results
from bench.reporting.tables import comparison_table, interval_note, measured_table, server_table
from bench.runs.pictures import PhotoFigures
from bench.runs.records import Run
from bench.storage.keys import digest

_RESULT = "result.json"


def scored_results(workspace: Workspace, stage: str) -> list[StudyResult]:
    """Of the studies that a stage of `dvc repro` has scored."""
    paths = [workspace.outputs / stage / "studies" / f"{n}.json" for n in workspace.params.studies]
    return [_shown(StudyResult.load(path), workspace) for path in paths if path.exists()]


def render_profile(workspace: Workspace, stage: str) -> Path | None:
    if not (results := scored_results(workspace, stage)):
        return None
    return render_overview(site_in(workspace, workspace.profile_name), workspace, results)


def render_overview(site: Site, workspace: Workspace, results: Sequence[StudyResult]) -> Path:
    """A page for each study and run, their overview, and the index that leads to it."""
    studies = [(f"{result.name}.html", result) for result in results]
    linked = _render_studies(site, workspace, studies, "index.html")
    # A model's departures are those of the first table whose baseline it is, in each budget.
    subjects: dict[tuple[str, str], ResultRow] = {}
    for row in (row for result in results for row in result.rows if row.baseline and row.model):
        subjects.setdefault((str(row.model), row.budget), row)
    overview = site.page(
        "index.html",
        "overview.html",
        title=f"Overview: profile {results[0].profile}",
        studies=[(page, result, measured_table(result)) for page, result in studies],
        subjects=subjects.values(),
        linked=linked,
        demo=results[0].data.name == DEMO_DATA,
    )
    _render_index(workspace)
    return overview


def site_in(workspace: Workspace, *folder: str) -> Site:
    store = workspace.store
    return Site(workspace.root.joinpath("reports", *folder), store, store.scratch("plots"))


def sweep_page(workspace: Workspace, name: str) -> Path:
    return workspace.root / "reports" / "sweeps" / name / "index.html"


def save_sweep(workspace: Workspace, result: StudyResult) -> Path:
    """Keep an ad hoc sweep's result, and return its page."""
    page = sweep_page(workspace, result.name)
    result.save(page.with_name(_RESULT))
    _render_sweep(workspace, result.name, StudyResult.load(page.with_name(_RESULT)))
    _render_index(workspace)
    return page


def render_all(workspace: Workspace) -> list[Path]:
    overview = render_profile(workspace, "score") or render_profile(workspace, "preview")
    sweeps = _sweep_results(workspace, warn=True)
    if not (overview or sweeps):
        raise UserError(
            f"Nothing to report for profile {workspace.profile_name}. "
            "Run `dvc repro` or `bench ablate` first, or give --from-snapshot."
        )
    for name, result in sweeps.items():
        _render_sweep(workspace, name, result)
    return [_render_index(workspace), *filter(None, [overview])]


def render_photos(workspace: Workspace, run: Run, figures: Sequence[PhotoFigures]) -> Path:
    """One file that holds all it shows. These photos are the user's own, so they are always in."""
    name = f"{run.id[:8]}-{digest([each.model_dump() for each in figures])[:8]}.html"
    site = site_in(workspace, "captions")
    return site.page(name, "photos.html", title=f"{run.model} {run.id}", figures=figures)


def _sweep_results(workspace: Workspace, warn: bool = False) -> dict[str, StudyResult]:
    """Return each sweep's result by its folder. A damaged one keeps no other from its page."""
    results = {}
    for path in sorted(workspace.root.glob(f"reports/sweeps/*/{_RESULT}")):
        try:
            results[path.parent.name] = StudyResult.load(path)
        except DamagedError as error:
            if warn:
                say(f"Warning: {error}")
    return results


def _shown(result: StudyResult, workspace: Workspace) -> StudyResult:
    return result if workspace.params.photos else result.without_photos()


def _render_sweep(workspace: Workspace, name: str, result: StudyResult) -> None:
    site = site_in(workspace, "sweeps", name)
    studies = [("index.html", _shown(result, workspace))]
    _render_studies(site, workspace, studies, "../../index.html")


def _render_index(workspace: Workspace) -> Path:
    site = site_in(workspace)
    profiles = [n for n in workspace.params.profiles if (site.folder / n / "index.html").exists()]
    sweeps = list(_sweep_results(workspace).items())
    snapshots = [page.parent.name for page in sorted(site.folder.glob("snapshots/*/index.html"))]
    lists = {"profiles": profiles, "snapshots": snapshots, "sweeps": sweeps}
    return site.page("index.html", "index.html", title="Reports", **lists)


def _render_studies(
    site: Site, workspace: Workspace, studies: Sequence[tuple[str, StudyResult]], up: str
) -> set[str]:
    site.clear()
    linked = render_runs(site, workspace.root, studies)
    for page, result in studies:
        _render_study(site, workspace, page, result, up, linked)
    return linked


def _render_study(
    site: Site, workspace: Workspace, page: str, result: StudyResult, up: str, linked: set[str]
) -> None:
    published, measured = read_published(workspace.published, result), measured_table(result)
    run = [row for row in result.rows if row.runs]
    settings = [d for row in run[:1] for d in row.departures if d not in row.notes]
    online = published is not None and set(published["split"]) == {"online"}
    servers = server_results(workspace, result.profile) if online else []

    context = {"profile": result.profile, "data": result.data.name, "split": result.split}
    caption = (
        f"{result.title}. Measured with the {result.profile} profile on the {result.split} split "
        f"of {result.data}. {result.profile_description} {interval_note(result)}"
    )
    site.write(f"{result.name}.csv", as_csv(measured, context))
    site.write(f"{result.name}.md", as_markdown(measured, caption))
    site.write(f"{result.name}.tex", as_latex(measured, caption))
    site.page(
        page,
        "study.html",
        title=result.title,
        up=up,
        linked=linked,
        result=result,
        demo=result.data.name == DEMO_DATA,
        measured=measured,
        published=None if published is None else published_table(result, published),
        online=online,
        server=server_table(result, servers) if servers else None,
        comparison=comparison_table(result),
        difference=None if published is None else difference_table(result, published),
        measured_rows=[row for row in result.rows if row.seeds],
        shared_departures=[d for d in settings if all(d in row.departures for row in run)],
        axis_plots=site.plots(axis_plots(result)),
        cost_plots=[] if result.references[0] else site.plots(cost_plots(result)),
        search_plots=site.plots(search_plots(result.search)) if result.search else [],
        fewest_for_importances=FEWEST_FOR_IMPORTANCES,
    )
