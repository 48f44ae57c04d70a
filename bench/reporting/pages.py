"""Rendering results as static HTML pages that open from disk, in `reports/`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bench.errors import DamagedError, UserError
from bench.experiment.measure.analysis import judged_by_todays_rules
from bench.experiment.pictures import PhotoFigures
from bench.experiment.results import DEMO_DATA, ResultRow, StudyResult
from bench.progress import say
from bench.reporting.claims import ShownClaim, shown_claims
from bench.reporting.run_pages import render_runs
from bench.reporting.site import Site, site_in
from bench.reporting.study_page import render_study
from bench.reporting.tables import measured_table
from bench.store.keys import digest
from bench.store.records import RunRecord
from bench.store.workspace import Workspace

_RESULT = "result.json"


class Report(NamedTuple):
    pages: list[Path]
    """Those to start reading from."""
    results: list[StudyResult]


def render(result: StudyResult, workspace: Workspace) -> Path:
    """Keep the result of a sweep or a search, and return the page that shows it."""
    page = _sweep_page(result, workspace)
    result.save(page.with_name(_RESULT))
    # The page comes from the file, as it will whenever `bench report` renders it again.
    _render_sweep(result.name, StudyResult.load(page.with_name(_RESULT)), workspace)
    _render_index(workspace)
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
    return render_overview(results, site_in(workspace, workspace.profile_name), workspace)


def render_all(workspace: Workspace) -> Report:
    """Render the profile's tables and every sweep again."""
    studies = scored_results(workspace, "score") or scored_results(workspace, "preview")
    sweeps = _sweep_results(workspace, warn=True)
    if not studies and not sweeps:
        raise UserError(
            f"Nothing to report for profile {workspace.profile_name}. "
            "Run `dvc repro` or `bench ablate` first, or give --from-snapshot."
        )
    results = list(studies)
    for folder, stored in sweeps.items():
        results.append(judged_by_todays_rules(stored, workspace.store))
        _render_sweep(folder, results[-1], workspace)
    overviews = []
    if studies:
        site = site_in(workspace, workspace.profile_name)
        overviews.append(render_overview(studies, site, workspace))
    return Report([_render_index(workspace), *overviews], results)


def render_overview(results: Sequence[StudyResult], site: Site, workspace: Workspace) -> Path:
    """Render a page for each study and each run, and return the overview that leads to them."""
    studies = [(f"{result.name}.html", result) for result in results]
    claims = {page: shown_claims(result, workspace) for page, result in studies}
    linked = _render_studies(studies, claims, site, workspace, up="index.html")

    # A model's departures are those of the first table whose baseline row it is, in each budget.
    subjects: dict[tuple[str, str], ResultRow] = {}
    for result in results:
        for row in result.rows:
            if row.baseline and row.model:
                subjects.setdefault((row.model, row.budget), row)

    overview = site.page(
        "index.html",
        "overview.html",
        title=f"Overview: profile {results[0].profile}",
        studies=[(page, result, measured_table(result)) for page, result in studies],
        judged=[(page, shown) for page, shown in claims.items() if shown],
        subjects=subjects.values(),
        linked=linked,
        demo=results[0].data.name == DEMO_DATA,
    )
    _render_index(workspace)
    return overview


def render_photos(workspace: Workspace, run: RunRecord, figures: Sequence[PhotoFigures]) -> Path:
    """Write one file that holds all it shows. The photos are the user's own, so they are in it."""
    content = digest([each.model_dump() for each in figures])
    name = f"{run.id[:8]}-{content[:8]}.html"
    site = site_in(workspace, "captions")
    return site.page(name, "photos.html", title=f"{run.model} {run.id}", figures=figures)


def scored_results(workspace: Workspace, stage: str) -> list[StudyResult]:
    """Return the results of the studies that a stage of `dvc repro` has scored."""
    results = []
    for name in workspace.params.studies:
        path = workspace.outputs / stage / "studies" / f"{name}.json"
        if path.exists():
            result = judged_by_todays_rules(StudyResult.load(path), workspace.store)
            results.append(_as_shown(result, workspace))
    return results


def _sweep_page(result: StudyResult, workspace: Workspace) -> Path:
    return site_in(workspace, "sweeps", result.name).folder / "index.html"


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


def _as_shown(result: StudyResult, workspace: Workspace) -> StudyResult:
    return result if workspace.params.photos else result.without_photos()


def _render_sweep(folder: str, result: StudyResult, workspace: Workspace) -> None:
    studies = [("index.html", _as_shown(result, workspace))]
    site = site_in(workspace, "sweeps", folder)
    claims = {"index.html": shown_claims(result, workspace)}
    _render_studies(studies, claims, site, workspace, up="../../index.html")


def _render_studies(
    studies: Sequence[tuple[str, StudyResult]],
    claims: Mapping[str, list[ShownClaim]],
    site: Site,
    workspace: Workspace,
    up: str,
) -> set[str]:
    """Render each result to the page that it comes with. Return the runs that got a page."""
    site.clear()
    linked = render_runs(site, workspace.root, studies)
    for page, result in studies:
        render_study(result, claims[page], page, site, workspace, up, linked)
    return linked


def _render_index(workspace: Workspace) -> Path:
    site = site_in(workspace)
    profiles = []
    for name in workspace.params.profiles:
        if (site.folder / name / "index.html").exists():
            profiles.append(name)
    snapshots = [page.parent.name for page in sorted(site.folder.glob("snapshots/*/index.html"))]
    return site.page(
        "index.html",
        "index.html",
        title="Reports",
        profiles=profiles,
        snapshots=snapshots,
        sweeps=list(_sweep_results(workspace).items()),
    )
