"""A page for each run that some tables show."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bench.config.overrides import flatten, short_name
from bench.config.recipe_file import RecipeFile
from bench.errors import DamagedError
from bench.experiment.results import ResultRow, StudyResult
from bench.progress import say
from bench.reporting.plots import learning_curves
from bench.reporting.site import Site
from bench.store.damage import damage_note
from bench.store.records import Checkpoint, RunRecord, document_path, scst_setback


class Appearance(NamedTuple):
    """A place where a table shows a run."""

    page: str
    result: StudyResult
    row: ResultRow
    seed: int
    """Which of the row's seeds the run is, or belongs to."""


def render_runs(site: Site, root: Path, studies: Sequence[tuple[str, StudyResult]]) -> set[str]:
    """Render the runs of these results, which come with their pages' names.

    Return the runs that got a page, which are those that the store has.
    """
    rendered = set()
    for run_id, appearances in _appearances(studies).items():
        path = document_path(site.store, "runs", run_id)
        if not path.exists():
            continue
        try:
            run = RunRecord.load(path)
            phases = []
            for key in run.checkpoints.values():
                phases.append(Checkpoint.load(document_path(site.store, "checkpoints", key)))
        except DamagedError as error:
            say(f"Warning: run {run_id} gets no page. {damage_note(run_id, error)}")
            continue
        _render(site, root, run, phases, appearances)
        rendered.add(run_id)
    return rendered


def _appearances(studies: Sequence[tuple[str, StudyResult]]) -> dict[str, list[Appearance]]:
    """Return, for each run that has scores, all the places where it is shown."""
    appearances = defaultdict(list)
    for page, result in studies:
        for row in result.rows:
            if not any(measured.scores for measured in row.measured.values()):
                continue
            for place, run_id in enumerate(row.runs):
                seed = place * row.seeds // len(row.runs)  # an ensemble's members share one
                appearances[run_id].append(Appearance(page, result, row, seed))
    return appearances


def _render(
    site: Site, root: Path, run: RunRecord, phases: list[Checkpoint], appearances: list[Appearance]
) -> None:
    values = flatten(run.settings.model_dump(mode="json"))
    settings = {short_name(name): value for name, value in values.items()}

    if run.settings.authors:
        command = ["bench", "import-run", run.settings.authors.file]
    else:
        # Every setting is spelt out, so that a later change to the profile does not change the run.
        recipe = RecipeFile(model=run.model, profile=appearances[0].result.profile, set=settings)
        recipe_path = site.write(f"runs/{run.id}.yaml", recipe.text()).relative_to(root)
        command = ["bench", "train", recipe_path.as_posix()]

    idle_phases = tuple(f"{name}." for name in run.settings.phases if name not in run.checkpoints)
    used_settings = {}
    for name, value in settings.items():
        if value is not None and not name.startswith(idle_phases):
            used_settings[name] = value

    site.page(
        f"runs/{run.id}.html",
        "run.html",
        title=f"{run.model} {run.id}",
        run=run,
        phases=phases,
        appearances=appearances,
        settings=used_settings,
        environment=flatten(phases[-1].environment),
        plots=site.plots([] if run.settings.authors else learning_curves(phases)),
        command=shlex.join(command),
        setback=scst_setback(site.store, run),
    )
