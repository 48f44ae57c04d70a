"""A page for each run."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bench.config.overrides import RecipeFile, flatten, short_name, shown
from bench.errors import DamagedError
from bench.evidence.estimates import Estimate
from bench.experiment.results import ResultRow, StudyResult
from bench.progress import warn
from bench.reporting.explorer import system_id
from bench.reporting.plots import learning_curves
from bench.reporting.site import Site
from bench.reporting.table_notes import OUTDATED
from bench.store.listing import damage_note, outdated_runs, unusual_settings
from bench.store.privacy import shareable
from bench.store.records import Checkpoint, RunRecord, document_path, scst_setback
from bench.store.workspace import Workspace

_MOST_IN_A_TITLE = 4

SplitScores = Mapping[str, Mapping[str, Estimate]]
"""A run's own scores, by split and metric."""


class Appearance(NamedTuple):
    """A place where a table shows a run."""

    page: str
    result: StudyResult
    place: int
    seed: int
    """Which of the row's seeds the run is, or belongs to."""

    @property
    def row(self) -> ResultRow:
        return self.result.rows[self.place]

    @property
    def members(self) -> list[str]:
        return self.row.runs_by_seed[self.seed]

    @property
    def system(self) -> str:
        return system_id(self.result.name, self.place, self.seed)


def render_runs(
    site: Site, workspace: Workspace, studies: Sequence[tuple[str, StudyResult]]
) -> set[str]:
    """Render the runs of these results, which come with their pages' names.

    Return the runs that got a page, which are those that the store has.
    """
    appearances = _appearances(studies)
    runs = []
    for run_id in appearances:
        path = document_path(site.store, "runs", run_id)
        try:
            if path.exists():
                runs.append(shareable(RunRecord.load(path), workspace))
        except DamagedError as error:
            warn(f"Run {run_id} gets no page. {damage_note(run_id, error)}")

    outdated = outdated_runs(workspace, runs)
    rendered = set()
    for run, unusual in zip(runs, unusual_settings(runs), strict=True):
        own = appearances[run.id]
        title = run_title(run, [*_row_settings(own[0]), *unusual])
        if render_run(site, workspace.root, run, title, run.id in outdated, appearances=own):
            rendered.add(run.id)
    return rendered


def run_title(run: RunRecord, unusual: Sequence[str]) -> str:
    """Return the model, its last phase, and the first of the settings that set the run apart."""
    by_name: dict[str, str] = {}
    for text in unusual:
        by_name.setdefault(text.partition("=")[0].rpartition("vit.")[2], text)
    words = list(by_name.values())
    if len(words) > _MOST_IN_A_TITLE:
        more = len(words) - _MOST_IN_A_TITLE + 1
        words = [*words[: _MOST_IN_A_TITLE - 1], f"and {more} more"]

    title = run.model if run.settings.authors else f"{run.model} after {run.settings.stage.upper()}"
    return f"{title}: {', '.join(words)}" if words else title


def render_run(
    site: Site,
    root: Path,
    run: RunRecord,
    title: str,
    is_outdated: bool,
    appearances: Sequence[Appearance] = (),
    scores: SplitScores | None = None,
) -> bool:
    """Write a run's page, and tell whether its files allowed that."""
    try:
        paths = [document_path(site.store, "checkpoints", key) for key in run.checkpoints.values()]
        phases = [Checkpoint.load(path) for path in paths]
    except DamagedError as error:
        warn(f"Run {run.id} gets no page. {damage_note(run.id, error)}")
        return False

    values = flatten(run.settings.model_dump(mode="json"))
    settings = {short_name(name): value for name, value in values.items()}
    if run.settings.authors:
        command = shlex.join(["bench", "import-run", run.settings.authors.file])
    else:
        # Every setting is spelt out, so that a later change to the profile does not change the run.
        profile = appearances[0].result.profile if appearances else run.profile
        recipe = RecipeFile(model=run.model, profile=profile, set=settings)
        site.write(f"runs/{run.id}.yaml", recipe.text())
        command = _train_command(run.id, site, root)
        if any(doubt.stops for doubt in run.doubts):
            command += " --as-is"

    ensembles = {}
    for each in appearances:
        if len(each.members) > 1:
            ensembles[_ensemble_command(each, site, root)] = each

    site.page(
        f"runs/{run.id}.html",
        "run.html",
        title=title,
        run=run,
        outdated=OUTDATED if is_outdated else "",
        phases=phases,
        appearances=appearances,
        scores=scores,
        settings=_used_settings(settings, run),
        environment=flatten(phases[-1].environment),
        plots=site.plots([] if run.settings.authors else learning_curves(phases)),
        command=command,
        ensembles=ensembles,
        setback=scst_setback(site.store, run),
    )
    return True


def _appearances(studies: Sequence[tuple[str, StudyResult]]) -> dict[str, list[Appearance]]:
    """Return, for each run that has scores, all the places where it is shown."""
    appearances = defaultdict(list)
    for page, result in studies:
        for place, row in enumerate(result.rows):
            if not any(measured.scores for measured in row.measured.values()):
                continue
            for seed, members in enumerate(row.runs_by_seed):
                for run_id in members:
                    appearances[run_id].append(Appearance(page, result, place, seed))
    return appearances


def _row_settings(appearance: Appearance) -> list[str]:
    """Return the settings that set a row apart: from the baseline row, or all if it is that row."""
    row = appearance.row
    base = next((other.settings for other in appearance.result.rows if other.baseline), {})
    names = [name for name in row.settings if row.baseline or row.settings[name] != base.get(name)]
    return [f"{name}={shown(row.settings[name])}" for name in names if name != "stage"]


def _used_settings(settings: Mapping[str, Any], run: RunRecord) -> dict[str, Any]:
    idle_phases = tuple(f"{name}." for name in run.settings.phases if name not in run.checkpoints)
    used = {}
    for name, value in settings.items():
        if value is not None and not name.startswith(idle_phases):
            used[name] = value
    return used


def _train_command(run_id: str, site: Site, root: Path) -> str:
    recipe = (site.folder / "runs" / f"{run_id}.yaml").relative_to(root)
    return shlex.join(["bench", "train", recipe.as_posix()])


def _ensemble_command(appearance: Appearance, site: Site, root: Path) -> str:
    """Return the lines that train an ensemble's members, and then decode with all of them."""
    members = appearance.members
    lines = [] if appearance.row.imported else [_train_command(run, site, root) for run in members]
    lines.append(shlex.join(["bench", "evaluate", *members, "--split", appearance.result.split]))
    return "\n".join(lines)
