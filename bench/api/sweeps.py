"""Sweeps and searches. `ablate` shows their four steps most plainly.

expand    a study and settings      ->  an `Experiment`, in which every run is named
execute   the experiment's runs     ->  checkpoints and captions, in the store
measure   the experiment, the store ->  a `StudyResult`: scores, intervals and verdicts
render    the result                ->  pages and exports, in `reports/`
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import pandas as pd

from bench.api.outcomes import (
    SearchOutcome,
    Settings,
    SweepOutcome,
    as_settings,
    inside,
    json_line,
    table_line,
    with_notes,
)
from bench.config.overrides import Typed, as_typed
from bench.config.params import MAX_SEEDS, LauncherName
from bench.config.schema import replaced
from bench.doctor.cost import Estimator, project_cost
from bench.errors import BenchError, UserError
from bench.experiment.deciding import DEFAULT_BUDGET, Round, Seeds, plan_rounds
from bench.experiment.execute import execute
from bench.experiment.expand.ablation import Ablation, expand_ablation
from bench.experiment.measure import measure
from bench.experiment.resources import Resources
from bench.experiment.table import StudyResult
from bench.experiment.values import Cost, Experiment, of_runs, unfinished_of
from bench.launch.job import Failure, Launcher, raise_failures
from bench.launch.launchers import open_launcher
from bench.pipeline.outputs import albums_of
from bench.progress import note, notes_so_far, say
from bench.reporting.advice import decision_lines, plan_lines, round_text
from bench.reporting.claims import shown_claims
from bench.reporting.differences import difference_details
from bench.reporting.pages import render_sweep, sweep_folder
from bench.reporting.tables import doubt_notes, further_notes
from bench.reporting.terminal import (
    cached_note,
    cost_table,
    cost_totals,
    search_text,
    study_tables,
)
from bench.store.files import write_text
from bench.store.keys import digest
from bench.store.privacy import shareable
from bench.store.records import (
    phases_to_train,
    weights_path,
)
from bench.store.store import Store
from bench.store.workspace import Location, Workspace


def ablate(
    study: Location | None = None,
    *,
    model: str | None = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    one_at_a_time: bool = False,
    seeds: int | None = None,
    settings: Settings | None = None,
    jobs: int | None = None,
    launcher: LauncherName | None = None,
    dry_run: bool = False,
    metric: str | None = None,
    decide: bool = False,
    budget: str | timedelta | None = None,
    profile: str | None = None,
    as_is: bool = False,
    workspace: Location = ".",
) -> SweepOutcome:
    """Run a study, a grid of settings, or a study crossed with a grid, and write its page.

    With `decide`, the rows of its open claims then get more seeds, within `budget`.
    A run that fails raises nothing: its row has no scores, and its cause is in `failures`.
    """
    if budget is not None and not decide:
        raise UserError("--budget limits the seeds that --decide adds, so it goes with --decide.")
    if decide and (study is None or grid or model):
        raise UserError("--decide takes a study with claims, and neither --grid nor --model.")
    seconds = DEFAULT_BUDGET if budget is None else _seconds(budget)
    ablation = Ablation(
        _name(study), model, _axes(grid), one_at_a_time, seeds, as_settings(settings), metric
    )
    with (
        inside(workspace, profile, as_is) as resources,
        open_launcher(resources.workspace, resources, jobs, launcher) as opened_launcher,
    ):
        experiment = expand_ablation(ablation, resources)
        if decide and not experiment.outline.claims:
            raise UserError(f"The study {study} has no claims, so there is nothing to decide.")
        cached = experiment.cached_rows(resources.store)
        if dry_run and not (decide and _is_made(experiment, resources.store)):
            if decide:
                note("The seeds that --decide adds can be priced only once these rows are scored.")
            return _projected(experiment, cached, Estimator(resources, opened_launcher))
        say(cached_note(experiment.outline, cached))
        if decide:
            return _decided(ablation, experiment, seconds, dry_run, resources, opened_launcher)
        _render_pending(experiment, resources.workspace)

        failed = execute(experiment.wanted, resources, opened_launcher)
        result = measure(experiment, resources, failed)
        return _rendered(result, cached, failed, resources.workspace)


def _decided(
    ablation: Ablation,
    experiment: Experiment,
    budget: float,
    dry_run: bool,
    resources: Resources,
    launcher: Launcher,
) -> SweepOutcome:
    """Add seeds in rounds, until no claim is open that more of them could settle in the budget.

    Every added seed counts against the budget, trained now or before. So the same command takes the
    same rounds to the same verdicts, however often it is stopped.
    """
    store = resources.store
    workspace = resources.workspace
    name = f"{experiment.outline.name[:-8]}{digest(experiment.outline.name, budget)[:8]}"
    cached = experiment.cached_rows(store)
    pilot = None
    spent = 0.0
    while True:
        experiment = replaced(
            experiment, outline=replaced(experiment.outline, name=name, spent=spent)
        )
        cached = [
            was and now for was, now in zip(cached, experiment.cached_rows(store), strict=True)
        ]
        failed: dict[str, Failure] = {}
        if not dry_run:
            if not _is_made(experiment, store):
                # The page names the round's runs, so that they count as used while they train.
                render_sweep(measure(experiment, resources), albums_of(workspace))
            failed = execute(experiment.wanted, resources, launcher)
        result = measure(experiment, resources, failed)
        pilot = pilot or result

        rounds = [] if failed else plan_rounds(result, budget - spent, pilot)
        if rounds:
            experiment = _with_seeds(ablation, rounds[0].seeds, pilot, resources)
        if dry_run and not (rounds and _is_made(experiment, store)):
            last = (
                _with_seeds(ablation, rounds[-1].seeds, pilot, resources) if rounds else experiment
            )
            return _projected_rounds(last, result, rounds, budget, store)
        if not rounds:
            lines = decision_lines(result, pilot, budget)
            return _rendered(result, cached, failed, workspace, lines)
        say(round_text(rounds[0], result))
        spent += rounds[0].seconds


def _with_seeds(
    ablation: Ablation, seeds: Seeds, pilot: StudyResult, resources: Resources
) -> Experiment:
    added = {place: count for place, count in seeds.items() if count > pilot.rows[place].seeds}
    return expand_ablation(ablation, resources, added)


def _is_made(experiment: Experiment, store: Store) -> bool:
    """Tell whether nothing has to be trained or decoded before the table can be measured."""
    return all(each.is_stored_in(store) for each in experiment.wanted)


def _projected_rounds(
    last: Experiment, result: StudyResult, rounds: Sequence[Round], budget: float, store: Store
) -> SweepOutcome:
    """Price the runs that the store lacks for the `last` round, by those that it has."""
    counted = set()
    costs = []
    for row, seeds in zip(result.rows, last.seeds, strict=True):
        training = row.findings.training
        cost = Cost()
        for phase in training.costs if training else []:
            weights = weights_path(store, phase.checkpoint)
            size = weights.stat().st_size if weights.exists() else 0
            for captioning in unfinished_of(seeds, store):
                for run in captioning.runs:
                    key = run.checkpoints[phase.phase]
                    if key in phases_to_train(store, run) and key not in counted:
                        counted.add(key)
                        cost += Cost(training=phase.seconds / len(captioning.runs), size=size)
        costs.append(cost)
    lines = plan_lines(result, rounds, sum(cost.seconds for cost in costs), budget)
    return _priced(last.outline, last.cached_rows(store), costs, "\n".join(lines))


def _rendered(
    result: StudyResult,
    cached: Sequence[bool],
    failed: Mapping[str, Failure],
    workspace: Workspace,
    lines: Sequence[str] = (),
) -> SweepOutcome:
    """Write a sweep's page, and return its outcome, which ends with these `lines`."""
    page = render_sweep(result, albums_of(workspace))
    say(f"Page, with the departures from the paper's recipe: {page.relative_to(Path.cwd())}")

    failures = list(dict.fromkeys(failed.values()))
    notes = [*notes_so_far(), *doubt_notes(result, notes_so_far()), *further_notes(result)]
    notes += [*difference_details(result), *lines]
    places = [place for place, row in enumerate(result.rows) if row.seeds]
    tables = study_tables(result, shown_claims(result, workspace))
    return SweepOutcome(
        table=pd.DataFrame([table_line(result.rows[place], cached[place]) for place in places]),
        text="\n".join([tables, "", *lines]).rstrip(),
        json=[json_line(place, cached[place], result) | {"notes": notes} for place in places],
        notes=notes,
        page=page,
        failures=failures,
        error=_error_of(failures),
    )


def _seconds(budget: str | timedelta) -> float:
    """Return the length of a budget such as "2h", "90m" or "1h 30min"."""
    text = str(budget).lower()
    refusal = UserError(f"--budget is {budget!r}, and must be a time such as 2h, 90m or 1.5h.")
    # pandas would read a bare number as nanoseconds, and 1,5 as 15.
    if not isinstance(budget, timedelta) and ("," in text or not text.strip()[-1:].isalpha()):
        raise refusal
    try:
        seconds = pd.Timedelta(budget if isinstance(budget, timedelta) else text).total_seconds()
    except (ValueError, OverflowError):
        raise refusal from None
    if not seconds > 0:
        raise refusal
    return seconds


def _render_pending(experiment: Experiment, workspace: Workspace) -> None:
    """Give a sweep a page before it trains, so that its runs count as used from the start."""
    if not (sweep_folder(experiment.outline.name, workspace) / "index.html").exists():
        render_sweep(experiment.pending, albums_of(workspace))


def _projected(
    experiment: Experiment, cached: Sequence[bool], estimator: Estimator
) -> SweepOutcome:
    outline = experiment.outline
    projection = project_cost([of_runs(seeds) for seeds in experiment.by_row], estimator)
    totals = f"{cached_note(outline, cached)}\n{cost_totals(projection)}"
    return _priced(outline, cached, projection.rows, totals)


def _priced(
    outline: StudyResult, cached: Sequence[bool], costs: Sequence[Cost], totals: str
) -> SweepOutcome:
    table = []
    as_json = []
    for place, (row, cost) in enumerate(zip(outline.rows, costs, strict=True)):
        if row.seeds:
            projected = {"seconds": round(cost.seconds, 1), "bytes": round(cost.size)}
            table.append(table_line(row, cached[place]) | projected)
            as_json.append(with_notes(json_line(place, cached[place], outline) | projected, totals))
    return SweepOutcome(
        table=pd.DataFrame(table),
        text=f"{cost_table(outline, cached, costs)}\n\n{totals}",
        json=as_json,
        notes=[*notes_so_far(), totals],
        page=None,
        failures=[],
    )


def search(
    study: Location | None = None,
    *,
    trials: int,
    model: str | None = None,
    params: Mapping[str, str | Iterable[Any]] | None = None,
    seeds: int = 3,
    metric: str | None = None,
    settings: Settings | None = None,
    jobs: int | None = None,
    launcher: LauncherName | None = None,
    profile: str | None = None,
    as_is: bool = False,
    workspace: Location = ".",
) -> SearchOutcome:
    """Search settings with Optuna, then test the winner against the default on fresh seeds.

    `trials` counts those that the search already has. Each of `params` is a list of choices, or a
    range such as "1e-4:1e-2:log".
    """
    # Optuna takes a while to import, and only a search needs it.
    from bench.tuning.journal import journal_path
    from bench.tuning.space import expand_search, parse_space, search_study
    from bench.tuning.trials import run_trials
    from bench.tuning.winner import expand_winner, winners_recipe

    if not 2 <= seeds <= MAX_SEEDS:
        raise UserError(f"A search tests its winner on 2 to {MAX_SEEDS} seeds, not on {seeds:,}.")
    space = parse_space(params or {})
    with (
        inside(workspace, profile, as_is) as resources,
        open_launcher(resources.workspace, resources, jobs, launcher) as opened_launcher,
    ):
        chosen_study = search_study(_name(study), model, space, resources)
        chosen_study = replaced(chosen_study, metric=metric or chosen_study.metric)
        named = expand_search(chosen_study, space, as_settings(settings), resources)
        found = run_trials(named, trials, resources, opened_launcher)
        experiment = expand_winner(named, found, seeds, resources)
        _render_pending(experiment, resources.workspace)

        failed = execute(experiment.wanted, resources, opened_launcher)
        result = measure(experiment, resources, failed)
        page = render_sweep(result, albums_of(resources.workspace))

        recipe = page.with_name("best.yaml")
        write_text(
            recipe,
            shareable(winners_recipe(named, found.best, resources), resources.workspace).text(),
        )
        journal = journal_path(resources.store, named.name)
        root = resources.workspace.root
        failures = list(dict.fromkeys([*found.failures, *failed.values()]))
        gain = next((each.against_control for each in result.rows[1].measured.values()), None)

        table = []
        as_json = []
        for trial in result.search.trials if result.search else []:
            ends = {"status": trial.status, "CIDEr": trial.CIDEr, result.metric: trial.value}
            table.append({"trial": trial.number} | trial.settings | ends | {"run": trial.run})
            as_json.append(trial.model_dump(exclude={"objective"}) | ends)
        summary = {"trials": as_json, "best": found.best.number, "gain": gain and gain.model_dump()}
        return SearchOutcome(
            table=pd.DataFrame(table),
            text=search_text(
                result, gain, page.relative_to(root), recipe.relative_to(root), journal
            ),
            json=with_notes(
                summary | {"recipe": str(recipe.relative_to(root)), "journal": str(journal)}
            ),
            page=page,
            failures=failures,
            error=_error_of(failures),
            best=found.best.number,
            gain=gain,
            recipe=recipe,
        )


def _error_of(failures: Sequence[Failure]) -> BenchError | None:
    try:
        raise_failures(failures)
    except BenchError as error:
        return error
    return None


def _name(study: Location | None) -> str | None:
    return None if study is None else os.fspath(study)


def _axes(grid: Mapping[str, Iterable[Any]] | None) -> dict[str, list[Typed]]:
    axes = {}
    for name, values in (grid or {}).items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise UserError(f"The grid must give {name} a list of values, not {values!r}.")
        axes[name] = [as_typed(value) for value in values]
    return axes
