"""Commands that make many runs: sweeps and searches."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bench.cli.common import Jobs, Json, Launcher, Profile, Set, columns, show

if TYPE_CHECKING:
    from bench.jobs.dispatch import Dispatcher
    from bench.reporting.results import SearchResult
    from bench.sweeps.sweep import Sweep

StudyName = Annotated[str | None, typer.Argument(help="A study in ablations/, or a file.")]
Model = Annotated[
    str | None, typer.Option(help="Default: cptr, or fpdt for a setting that only it has.")
]


def ablate(
    study: StudyName = None,
    model: Model = None,
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=A,B", help="Values to sweep. Several form a product."),
    ] = None,
    one_at_a_time: Annotated[
        bool, typer.Option("--one-at-a-time", help="Vary each grid alone, around the base.")
    ] = False,
    seeds: Annotated[int | None, typer.Option(min=1, help="Runs for each row.")] = None,
    settings: Set = None,
    jobs: Jobs = None,
    launcher: Launcher = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list the runs, with their time and disk.")
    ] = False,
    profile: Profile = None,
    as_json: Json = False,
) -> None:
    """Run a sweep, print its table and write its page."""
    from bench.config.overrides import parse_assignments, parse_grid
    from bench.config.workspace import Workspace
    from bench.progress import say

    workspace = Workspace.open(profile)
    axes, typed = parse_grid(grid or []), parse_assignments(settings or [])

    from bench.jobs.dispatch import Dispatcher
    from bench.runs.runner import Runner
    from bench.sweeps.ablation import plan_ablation

    with Runner(workspace) as runner, Dispatcher(runner, jobs, launcher) as dispatcher:
        sweep = plan_ablation(runner, study, model, seeds, axes, typed, one_at_a_time)
        if dry_run:
            _show_cost(sweep, dispatcher, as_json)
            return
        rows = [row for row in sweep.rows if row.result.seeds]
        say(f"{sum(row.cached for row in rows)} of {len(rows)} rows are trained already.")
        tables, page = _carry_out(sweep, dispatcher)
        show(as_json, [row.as_json() for row in rows], tables)
        say(f"Page, with the departures from the paper's recipe: {page}")
        dispatcher.raise_failures()


def search(
    trials: Annotated[int, typer.Option(min=1, help="In all, with those that the search has.")],
    study: StudyName = None,
    model: Model = None,
    param: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=SPACE", help="Choices A,B,C, or LOW:HIGH, or LOW:HIGH:log."),
    ] = None,
    seeds: Annotated[
        int, typer.Option(min=2, max=100, help="Fresh seeds for the winner and the default.")
    ] = 3,
    settings: Set = None,
    jobs: Jobs = None,
    launcher: Launcher = None,
    profile: Profile = None,
    as_json: Json = False,
) -> None:
    """Search settings with Optuna, then test the winner against the default on fresh seeds."""
    from bench.config.overrides import parse_assignments
    from bench.config.workspace import Workspace

    workspace, typed = Workspace.open(profile), parse_assignments(settings or [])

    from bench.jobs.dispatch import Dispatcher
    from bench.runs.runner import Runner
    from bench.search.searching import Searching, search_study
    from bench.search.space import parse_params
    from bench.search.summary import summarise

    space = parse_params(param or [])
    with Runner(workspace) as runner, Dispatcher(runner, jobs, launcher) as dispatcher:
        searching = Searching(dispatcher, search_study(runner, study, model, space), space, typed)
        found = searching.run_trials(trials)
        best = searching.best(found)
        sweep = searching.confirmation(best, len(found), seeds)
        summary = summarise(searching.search, found, best)
        tables, page = _carry_out(sweep, dispatcher, summary)
        recipe = page.with_name("best.yaml")
        searching.write_recipe(best, workspace.root / recipe)
        (measured,) = sweep.rows[1].result.measured.values()
        value = {
            "trials": [trial.model_dump() for trial in summary.trials],
            "best": best.number,
            "gain": measured.against_baseline and measured.against_baseline.model_dump(),
            "recipe": str(recipe),
            "journal": str(searching.journal),
        }
        lines = [columns([t.line() for t in summary.trials]), "", sweep.study.note, tables, ""]
        lines += [f"Page: {page}", f"Train the winner: bench train {recipe}"]
        lines += [f"Browse the trials: optuna-dashboard {shlex.quote(str(searching.journal))}"]
        show(as_json, value, "\n".join(lines))
        dispatcher.raise_failures()


def _carry_out(
    sweep: "Sweep", dispatcher: "Dispatcher", search: "SearchResult | None" = None
) -> tuple[str, Path]:
    """The sweep's tables as text, and its page."""
    from bench.reporting.pages import save_sweep, sweep_page
    from bench.reporting.tables import comparison_table, interval_note, measured_table

    workspace = sweep.runner.workspace
    if not sweep_page(workspace, sweep.name).exists():
        save_sweep(workspace, sweep.outline())  # from now on its runs count as used
    result = sweep.score(dispatcher)
    result.search = search
    page = save_sweep(workspace, result).relative_to(workspace.root)
    heading = f"{result.title}: profile {result.profile}, {result.split} split of {result.data}"
    parts = [
        f"{heading}\n{measured_table(result)}",
        comparison_table(result),
        interval_note(result),
    ]
    return "\n\n".join(map(str, filter(None, parts))), page


def _show_cost(sweep: "Sweep", dispatcher: "Dispatcher", as_json: bool) -> None:
    from bench.progress import duration, say, size
    from bench.sweeps.dry_run import dry_run

    values, totals = dry_run(sweep, dispatcher)
    labels = (row.result.label for row in sweep.rows if row.result.seeds)
    rows = [
        {"row": label, "runs": " ".join(run[:8] for run in value["run"].split())}
        | {"cached": "yes" if value["cached"] else "no"}
        | {"time": duration(value["seconds"]), "disk": size(value["bytes"])}
        for label, value in zip(labels, values, strict=True)
    ]
    show(as_json, values, f"{columns(rows)}\n\n{totals}")
    if as_json:
        say(totals)
