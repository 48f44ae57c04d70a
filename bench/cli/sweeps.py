"""Commands that make many runs: sweeps and searches."""

from pathlib import Path
from typing import Annotated

import typer

from bench.cli.common import AsIs, Jobs, Json, Launcher, Profile, Set, check_workspace, show
from bench.progress import say

StudyName = Annotated[str | None, typer.Argument(help="A study in ablations/, or a file.")]
Model = Annotated[
    str | None, typer.Option(help="Default: cptr, or fpdt for a setting that only it has.")
]
Metric = Annotated[str | None, typer.Option(help="Judge by this metric. Default: CIDEr.")]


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
    metric: Metric = None,
    settings: Set = None,
    jobs: Jobs = None,
    launcher: Launcher = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list the runs, with their time and disk.")
    ] = False,
    as_is: AsIs = False,
    profile: Profile = None,
    as_json: Json = False,
) -> None:
    """Run a sweep, print its table and write its page."""
    from bench.config.overrides import parse_assignments, parse_grid
    from bench.launch.job import raise_failures

    check_workspace(profile)
    axes = parse_grid(grid or [])
    typed = parse_assignments(settings or [])

    from bench.api import experiments

    sweep = experiments.ablate(
        study,
        model=model,
        grid=axes,
        one_at_a_time=one_at_a_time,
        seeds=seeds,
        metric=metric,
        settings=typed,
        jobs=jobs,
        launcher=launcher,
        dry_run=dry_run,
        as_is=as_is,
        profile=profile,
    )
    show(as_json, sweep.json, sweep.text)
    if sweep.page:
        page = sweep.page.relative_to(Path.cwd())
        say(f"Page, with the departures from the paper's recipe: {page}")
    raise_failures(sweep.failures)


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
    metric: Metric = None,
    settings: Set = None,
    jobs: Jobs = None,
    launcher: Launcher = None,
    as_is: AsIs = False,
    profile: Profile = None,
    as_json: Json = False,
) -> None:
    """Search settings with Optuna, then test the winner against the default on fresh seeds."""
    from bench.config.overrides import parse_assignments
    from bench.launch.job import raise_failures

    check_workspace(profile)
    params = parse_assignments(param or [], "--param")
    typed = parse_assignments(settings or [])

    from bench.api import experiments

    found = experiments.search(
        study,
        trials=trials,
        model=model,
        params=params,
        seeds=seeds,
        metric=metric,
        settings=typed,
        jobs=jobs,
        launcher=launcher,
        as_is=as_is,
        profile=profile,
    )
    show(as_json, found.json, found.text)
    raise_failures(found.failures)
