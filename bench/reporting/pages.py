"""Static HTML pages that open from disk."""

from collections.abc import Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from bench.config.workspace import Workspace
from bench.errors import UserError
from bench.reporting.results import StudyResult
from bench.reporting.server import server_results
from bench.reporting.tables import (
    comparison_table,
    difference_table,
    interval_note,
    measured_table,
    published_table,
    read_published,
    server_table,
)
from bench.storage.files import write_text

_RESULT = "result.json"


def render_profile(workspace: Workspace, stage: str) -> Path | None:
    """The pages of the studies that a stage of `dvc repro` has scored, and their index."""
    paths = [workspace.outputs / stage / "studies" / f"{n}.json" for n in workspace.params.studies]
    results = [StudyResult.load(path) for path in paths if path.exists()]
    if not results:
        return None
    folder = workspace.root / "reports" / workspace.profile_name
    for result in results:
        _render_study(result, workspace, folder / f"{result.name}.html", "index.html")
    links = [(f"{result.name}.html", result) for result in results]
    return _render_index(f"Profile {workspace.profile_name}", links, folder)


def sweep_page(workspace: Workspace, name: str) -> Path:
    return workspace.root / "reports" / "sweeps" / name / "index.html"


def save_sweep(workspace: Workspace, result: StudyResult) -> Path:
    """Keep an ad hoc sweep's result, and return its page."""
    page = sweep_page(workspace, result.name)
    result.save(page.with_name(_RESULT))
    render_sweeps(workspace)
    return page


def render_sweeps(workspace: Workspace) -> Path | None:
    folder = workspace.root / "reports" / "sweeps"
    links = []
    for path in sorted(folder.glob(f"*/{_RESULT}")):
        result = StudyResult.load(path)
        _render_study(result, workspace, path.with_name("index.html"), "../index.html")
        links.append((f"{path.parent.name}/index.html", result))
    return _render_index("Sweeps", links, folder) if links else None


def render_all(workspace: Workspace) -> list[Path]:
    profile = render_profile(workspace, "score") or render_profile(workspace, "preview")
    if indexes := list(filter(None, [profile, render_sweeps(workspace)])):
        return indexes
    raise UserError(
        f"Nothing to report for profile {workspace.profile_name}. "
        "Run `dvc repro` or `bench ablate` first."
    )


def _render_index(title: str, links: Sequence[tuple[str, StudyResult]], folder: Path) -> Path:
    studies = [(link, result, measured_table(result)) for link, result in links]
    return _render("index.html", folder / "index.html", title=title, studies=studies)


def _render_study(result: StudyResult, workspace: Workspace, path: Path, index: str) -> None:
    published = read_published(workspace.published, result)
    run = [row for row in result.rows if row.runs]
    settings = [d for row in run[:1] for d in row.departures if d not in row.notes]
    shared = [d for d in settings if all(d in row.departures for row in run)]
    online = published is not None and set(published["split"]) == {"online"}
    servers = server_results(workspace, result.profile) if online else []
    _render(
        "study.html",
        path,
        title=result.title,
        index=index,
        result=result,
        measured=measured_table(result),
        published=None if published is None else published_table(result, published),
        online=online,
        server=server_table(result, servers) if servers else None,
        comparison=comparison_table(result),
        difference=None if published is None else difference_table(result, published),
        measured_rows=[row for row in result.rows if row.seeds],
        shared_departures=shared,
    )


def _render(template: str, path: Path, **values: Any) -> Path:
    write_text(path, _templates().get_template(template).render(values))
    return path


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("bench.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"spans": _spans, "interval_note": interval_note}
    return environment


def _spans(values: Sequence[Any]) -> list[tuple[Any, int]]:
    """Each run of equal neighbours, with its length."""
    return [(value, len(list(run))) for value, run in groupby(values)]
