"""`train`, `ablate` and `search`. Each is the same four steps, which `ablate` shows most plainly.

expand    a study and settings      ->  an `Experiment`, in which every run is named
execute   the experiment's runs     ->  checkpoints and captions, in the store
measure   the experiment, the store ->  a `StudyResult`: scores, intervals and verdicts
render    the result                ->  pages and exports, in `reports/`
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from bench.api import outcomes
from bench.api.outcomes import SearchOutcome, SweepOutcome, TrainOutcome
from bench.config.overrides import RecipeFile, Typed, as_typed, flatten
from bench.config.params import MAX_SEEDS, LauncherName
from bench.errors import UserError
from bench.experiment.execute import execute
from bench.experiment.execute.cost import Estimator, project_cost
from bench.experiment.expand import expand_recipe
from bench.experiment.expand.ablation import Ablation, expand_ablation
from bench.experiment.measure import measure, measure_run
from bench.experiment.resources import Resources
from bench.launch import ranks
from bench.launch.launchers import open_launcher
from bench.progress import say
from bench.reporting.pages import render, render_pending
from bench.reporting.wording import in_words
from bench.store.files import write_text
from bench.store.privacy import shareable
from bench.store.workspace import Location, Workspace

Settings = Mapping[str, Any]


def train(
    model: Location,
    *,
    settings: Settings | None = None,
    profile: str | None = None,
    as_is: bool = False,
    workspace: Location = ".",
) -> TrainOutcome:
    """Train one run, then decode and score the validation and test splits.

    `model` is a model's name, or the path of a recipe that a search has written.
    """
    with _inside(workspace), ranks.joined():
        recipe = RecipeFile.named(os.fspath(model))
        with Resources(Workspace.open(profile or recipe.profile), as_is) as resources:
            wanted = expand_recipe(recipe, _typed(settings), resources)
            execute(wanted, resources)
            # Under torchrun every rank trains and decodes, and the first one alone scores.
            scores = measure_run(wanted, resources) if ranks.leading() else {}
            return outcomes.of_training(wanted, scores, resources)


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
    profile: str | None = None,
    as_is: bool = False,
    workspace: Location = ".",
) -> SweepOutcome:
    """Run a study, a grid of settings, or a study crossed with a grid, and write its page.

    A run that fails raises nothing: its row has no scores, and its cause is in `failures`.
    """
    ablation = Ablation(
        _name(study), model, _axes(grid), one_at_a_time, seeds, _typed(settings), metric
    )
    with (
        _inside(workspace),
        Resources(Workspace.open(profile), as_is) as resources,
        open_launcher(resources.workspace, resources, jobs, launcher) as opened_launcher,
    ):
        experiment = expand_ablation(ablation, resources)
        cached = experiment.trained_rows(resources.store)
        if dry_run:
            projection = project_cost(experiment.seeds, Estimator(resources, opened_launcher))
            return outcomes.of_dry_run(experiment.outline, cached, projection)
        say(outcomes.cached_note(experiment.outline, cached))
        render_pending(experiment.pending, resources.workspace)

        execution = execute(experiment.wanted, resources, opened_launcher, experiment.pretrained)
        result = measure(experiment, execution, resources)
        page = render(result, resources.workspace)
        failures = execution.failures.values()
        return outcomes.of_sweep(result, cached, page, failures, resources.workspace)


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
    from bench.experiment.search.journal import journal_path
    from bench.experiment.search.space import expand_search, parse_space, search_study
    from bench.experiment.search.supervision import run_trials
    from bench.experiment.search.winner import expand_winner, winners_recipe

    if not 2 <= seeds <= MAX_SEEDS:
        raise UserError(f"A search tests its winner on 2 to {MAX_SEEDS} seeds, not on {seeds:,}.")
    space = parse_space(params or {})
    with (
        _inside(workspace),
        Resources(Workspace.open(profile), as_is) as resources,
        open_launcher(resources.workspace, resources, jobs, launcher) as opened_launcher,
    ):
        chosen_study = search_study(_name(study), model, space, resources)
        if metric:
            chosen_study = chosen_study.model_copy(update={"metric": metric})
        named = expand_search(chosen_study, space, _typed(settings), resources)
        found = run_trials(named, trials, resources, opened_launcher)

        experiment = expand_winner(named, found, seeds, resources)
        render_pending(experiment.pending, resources.workspace)
        execution = execute(experiment.wanted, resources, opened_launcher)
        result = measure(experiment, execution, resources)
        page = render(result, resources.workspace)

        recipe = page.with_name("best.yaml")
        best = winners_recipe(named, found.best, resources)
        write_text(recipe, shareable(best, resources.workspace).text())
        journal = journal_path(resources.store, named.name)
        failures = [*found.failures, *execution.failures.values()]
        return outcomes.of_search(result, page, recipe, journal, failures, resources.workspace.root)


@contextmanager
def _inside(workspace: Location) -> Iterator[None]:
    """Work in a workspace's folder, from which all relative paths in its settings start.

    The notes that are made meanwhile are collected for the outcome.
    """
    if not Path(workspace).is_dir():
        raise UserError(f"The workspace {workspace} is not a folder.")
    with chdir(workspace), in_words():
        yield


def _name(study: Location | None) -> str | None:
    return None if study is None else os.fspath(study)


def _typed(settings: Settings | None) -> dict[str, Typed]:
    """Return Python values as if they were typed, so that no profile's stand-in replaces them."""
    return {name: as_typed(value) for name, value in flatten(settings or {}).items()}


def _axes(grid: Mapping[str, Iterable[Any]] | None) -> dict[str, list[Typed]]:
    axes = {}
    for name, values in (grid or {}).items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise UserError(f"The grid must give {name} a list of values, not {values!r}.")
        axes[name] = [as_typed(value) for value in values]
    return axes
