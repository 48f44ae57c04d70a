"""A page for each run, and the folder of all finished runs, whether or not a table shows them."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from bench.config.overrides import ALIASES, RecipeFile, short_name, shown
from bench.config.schema import diff, flatten
from bench.errors import DamagedError
from bench.evidence.facts import Estimate
from bench.experiment.table import DataSummary, ResultRow, StudyResult, Trained
from bench.metrics.registry import metrics_of
from bench.progress import progress_bar, warn
from bench.reporting import explorer
from bench.reporting.album import Albums
from bench.reporting.dataset_page import dataset_address, render_dataset
from bench.reporting.explorer import Explored, Systems
from bench.reporting.plots import learning_curves
from bench.reporting.site import Link, Site, site_in
from bench.reporting.tables import OUTDATED
from bench.reporting.wording import authors_summary, damage_note, data_name
from bench.store.listing import outdated_runs, unusual_settings
from bench.store.privacy import shareable
from bench.store.records import (
    RunRecord,
    document_path,
    is_stored,
    load_scores,
    phases_of,
    scst_setback,
)
from bench.store.store import Store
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
    systems: Mapping[str, Explored]
    """What the explorer has of it, by the label of the columns."""

    @property
    def row(self) -> ResultRow:
        return self.result.rows[self.place]

    @property
    def members(self) -> list[str]:
        return self.row.runs_by_seed[self.seed]


class ScoreLine(NamedTuple):
    """A run's scores in one table, against one set of references."""

    appearance: Appearance
    label: str
    scores: dict[str, float]
    address: str
    """Of its captions in the explorer."""

    @property
    def signature(self) -> str:
        return self.appearance.row.scorings[self.label].signature


def render_runs(
    site: Site,
    workspace: Workspace,
    studies: Sequence[tuple[str, StudyResult]],
    systems: Mapping[str, Systems],
) -> set[str]:
    """Render the runs of these results, which come with their pages' names.

    Return the runs that got a page, which are those that the store has.
    """
    appearances = _appearances(studies, systems)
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
    titles = {}
    for run, unusual in zip(runs, unusual_settings(runs), strict=True):
        titles[run.id] = run_title(run, _row_settings(appearances[run.id][0]), unusual)
    titles = _distinct(titles)

    # A run's captions open beside those of the run that it continued.
    ends: dict[tuple[str, str, str], str] = {}
    for run in runs:
        for each in appearances[run.id]:
            for label, system in each.systems.items() if len(each.members) == 1 else ():
                ends.setdefault((run.checkpoint, system.split, label), system.id)

    totals = cache(lambda keys: load_scores(site.store, keys).scores)
    for run in runs:
        own = appearances[run.id]
        lines = []
        for each in own:
            for label, system in each.systems.items():
                before = ends.get((_continued(run), system.split, label))
                sides = {"a": before} if before and len(each.members) == 1 else {}
                address = urlencode(sides | {"b": system.id}, quote_via=quote)
                with suppress(DamagedError):  # the explorer has said so
                    lines.append(ScoreLine(each, label, totals(system.scores), address))
        if render_run(site, workspace.root, run, titles[run.id], run.id in outdated, own, lines):
            rendered.add(run.id)
    return rendered


def _continued(run: RunRecord) -> str:
    """Return the checkpoint that a run's last phase began with, or ""."""
    return ["", *run.checkpoints.values()][-2] if run.checkpoints else ""


def _distinct(titles: Mapping[str, str]) -> dict[str, str]:
    """Return the runs' titles, with the run's id after any that several have."""
    counts = Counter(titles.values())
    return {
        run: f"{text} ({run[:8]})" if counts[text] > 1 else text for run, text in titles.items()
    }


def run_title(run: RunRecord, *unusual: Mapping[str, Any]) -> str:
    """Return the model, its last phase, and the first of the settings that set the run apart."""
    if run.settings.authors:
        return f"{run.model}: {authors_summary(run)}"
    by_setting: dict[str, str] = {}
    for values in unusual:
        for name, value in values.items():
            dotted = short_name(ALIASES.get(name, name))
            by_setting.setdefault(dotted, f"{short_name(name)}={shown(value)}")
    words = [text for name, text in by_setting.items() if name != "seed"]
    if len(words) > _MOST_IN_A_TITLE:
        more = len(words) - _MOST_IN_A_TITLE + 1
        words = [*words[: _MOST_IN_A_TITLE - 1], f"and {more} more"]
    title = f"{run.model} after {run.settings.stage.upper()}, seed {run.settings.seed}"
    return f"{title}: {', '.join(words)}" if words else title


def render_run(
    site: Site,
    root: Path,
    run: RunRecord,
    title: str,
    is_outdated: bool,
    appearances: Sequence[Appearance] = (),
    lines: Sequence[ScoreLine] = (),
    scores: SplitScores | None = None,
) -> bool:
    """Write a run's page, and tell whether its files allowed that."""
    try:
        phases = phases_of(site.store, run)
    except DamagedError as error:
        warn(f"Run {run.id} gets no page. {damage_note(run.id, error)}")
        return False

    settings = {short_name(name): value for name, value in run.settings.flat().items()}
    used = {
        short_name(name): value for name, value in run.settings.used().items() if value is not None
    }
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

    # A report has hundreds of these pages, and each would be twice as large with its own copy.
    for shared in ("style.css", "page.js"):
        if f"runs/{shared}" not in site.files.written:
            site.page(f"runs/{shared}", shared)
    site.page(
        f"runs/{run.id}.html",
        "run.html",
        title=title,
        run=run,
        outdated=OUTDATED if is_outdated else "",
        phases=phases,
        appearances=appearances,
        lines=lines,
        metrics=list(dict.fromkeys(name for line in lines for name in line.scores)),
        scores=scores,
        settings=used,
        environment=flatten(phases[-1].environment),
        plots=site.plots([] if run.settings.authors else learning_curves(phases)),
        command=command,
        ensembles=ensembles,
        origins=_settings_command(appearances[0]) if appearances else "",
        setback=scst_setback(site.store, run),
    )
    return True


def _appearances(
    studies: Sequence[tuple[str, StudyResult]], systems: Mapping[str, Systems]
) -> dict[str, list[Appearance]]:
    """Return, for each run that has scores, all the places where it is shown."""
    appearances = defaultdict(list)
    for page, result in studies:
        for place, row in enumerate(result.rows):
            if not row.measured:
                continue
            for seed, members in enumerate(row.runs_by_seed):
                keys = [(place, seed, label) for label in result.labels]
                own = {key[2]: systems[page][key] for key in keys if key in systems[page]}
                for run_id in members:
                    appearances[run_id].append(Appearance(page, result, place, seed, own))
    return appearances


def _row_settings(appearance: Appearance) -> dict[str, Any]:
    """Return the settings that set a row apart: from the base row, or all if it is that row."""
    row = appearance.row
    base = dict.fromkeys(row.settings) | appearance.result.base_settings
    own = row.settings if row.is_base else diff(row.settings, base)
    return {name: value for name, value in own.items() if name != "stage"}


def _train_command(run_id: str, site: Site, root: Path) -> str:
    recipe = (site.folder / "runs" / f"{run_id}.yaml").relative_to(root)
    return shlex.join(["bench", "train", recipe.as_posix()])


def _settings_command(appearance: Appearance) -> str:
    """Return the command that explains a row's settings, if its study's file declares the row."""
    result = appearance.result
    row = appearance.row
    if result.is_sweep or not isinstance(row.source, Trained):
        return ""
    has_own_id = row.id and sum(other.id == row.id for other in result.rows) == 1
    options = ["--profile", result.profile, "--study", result.study]
    options += ["--row", row.id if has_own_id else row.name]
    return shlex.join(["bench", "settings", row.source.model, *options])


def _ensemble_command(appearance: Appearance, site: Site, root: Path) -> str:
    """Return the lines that train an ensemble's members, and then decode with all of them."""
    members = appearance.members
    lines = []
    if isinstance(appearance.row.source, Trained):
        lines += [_train_command(run, site, root) for run in members]
    lines.append(shlex.join(["bench", "evaluate", *members, "--split", appearance.result.split]))
    return "\n".join(lines)


ALL_RUNS = "_runs"
"""No profile can have this name."""


def render_all_runs(
    runs: Sequence[RunRecord], scores_of: Callable[[RunRecord], SplitScores], albums: Albums
) -> Path:
    """Render each run, the runs' datasets and an explorer. Return the page that lists them."""
    workspace = albums.workspace
    runs = [shareable(run, workspace) for run in runs]
    newest_by_data = {run.data: run for run in reversed(runs) if run.predictions}
    links = [Link("../index.html", "All reports"), Link("index.html", "Runs")]
    links.append(Link(explorer.PAGE, "Images"))
    for key, run in newest_by_data.items():
        links.append(Link(dataset_address(key), f"Dataset: {data_name(_data_of(run))}"))
    site = replace(site_in(workspace, ALL_RUNS), links=tuple(links))

    outdated = outdated_runs(workspace, runs)
    listed = []
    systems = []
    pairs = zip(runs, unusual_settings(runs), strict=True)
    titles = _distinct({run.id: run_title(run, unusual) for run, unusual in pairs})
    ends = {run.checkpoint: run.id for run in reversed(runs)}
    with progress_bar("Run pages", len(runs), "run") as bar:
        for run in runs:
            bar.update()
            try:
                scores = scores_of(run)
            except DamagedError as error:
                warn(f"Run {run.id} gets no page. {damage_note(run.id, error)}")
                continue
            title = titles[run.id]
            is_outdated = run.id in outdated
            if render_run(site, workspace.root, run, title, is_outdated, scores=scores):
                listed.append((run, title, data_name(_data_of(run)), scores, is_outdated))
                label = f"{title} (outdated)" if is_outdated else title
                systems += _systems(run, label, ends.get(_continued(run)), site.store)

    opened = {}
    for key, run in newest_by_data.items():
        opened[key] = albums.open(key, run.settings.data)
        render_dataset(site, _data_of(run), run.settings.vocabulary, opened[key], albums.absence)
    systems.sort(key=lambda system: system.group, reverse=True)  # validation comes before test
    explorer.render_explorer(site, systems, opened, albums.absence, metrics_of(workspace.root))
    page = site.page("index.html", "runs.html", title="All runs", listed=listed)
    if workspace.params.photos:
        site.keep_out_of_git()
    site.files.sweep()
    return page


def _data_of(run: RunRecord) -> DataSummary:
    return DataSummary.of(run.data, run.settings.data)


def _systems(
    run: RunRecord, title: str, before: str | None, store: Store
) -> list[explorer.Explored]:
    systems = []
    for split, key in run.scores.items():
        if is_stored(store, "scores", key):
            system = explorer.Explored(
                id=f"{run.id}.{split}",
                group=f"{data_name(_data_of(run))}, {split} split",
                label=title if run.id[:8] in title else f"{title} ({run.id[:8]})",
                control=f"{before}.{split}" if before else "",
                data=run.data,
                split=split,
                predictions=run.predictions[split],
                scores=(key,),
                trained_on=run.data,
                train_images=run.settings.data.train_images,
            )
            systems.append(system)
    return systems
