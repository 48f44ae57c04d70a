"""A page for each run that some tables show."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bench.config.overrides import flatten, short_name
from bench.config.recipe_file import RecipeFile
from bench.errors import DamagedError
from bench.progress import say
from bench.reporting.plots import learning_curves
from bench.reporting.rendering import Site
from bench.reporting.results import ResultRow, StudyResult
from bench.runs.damage import damage_note
from bench.runs.records import Checkpoint, Run, document_path


class Appearance(NamedTuple):
    page: str
    result: StudyResult
    row: ResultRow
    seed: int
    """Which of the row's seeds the run is, or belongs to."""


def render_runs(site: Site, root: Path, studies: Sequence[tuple[str, StudyResult]]) -> set[str]:
    """From each result with its page. Returns the runs that got one: those that the store has."""
    appearances: dict[str, list[Appearance]] = {}
    for page, result in studies:
        for row in result.rows:
            for place, key in enumerate(row.runs):
                seed = place * row.seeds // len(row.runs)
                if any(measured.scores for measured in row.measured.values()):
                    appearances.setdefault(key, []).append(Appearance(page, result, row, seed))
    rendered = set()
    for key, own in appearances.items():
        path = document_path(site.store, "runs", key)
        if not path.exists():
            continue
        try:
            run = Run.load(path)
            paths = (document_path(site.store, "checkpoints", k) for k in run.checkpoints.values())
            phases = [Checkpoint.load(path) for path in paths]
        except DamagedError as error:
            say(f"Warning: run {key} gets no page. {damage_note(key, error)}")
            continue
        _render(site, root, run, phases, own)
        rendered.add(key)
    return rendered


def _render(
    site: Site, root: Path, run: Run, phases: list[Checkpoint], appearances: list[Appearance]
) -> None:
    values = flatten(run.settings.model_dump(mode="json"))
    settings = {short_name(name): value for name, value in values.items()}
    # Every setting is spelt out, so that a later change to the profile does not change the run.
    profile = appearances[0].result.profile
    recipe = RecipeFile(model=run.model, profile=profile, set=settings)
    path = site.write(f"runs/{run.id}.yaml", recipe.text()).relative_to(root)
    idle = tuple(f"{name}." for name in run.settings.phases if name not in run.checkpoints)
    site.page(
        f"runs/{run.id}.html",
        "run.html",
        title=f"{run.model} {run.id}",
        run=run,
        phases=phases,
        appearances=appearances,
        settings={n: v for n, v in settings.items() if v is not None and not n.startswith(idle)},
        environment=flatten(phases[-1].environment),
        plots=site.plots(learning_curves(phases)),
        command=shlex.join(["bench", "train", path.as_posix()]),
    )
