"""A whole search: its trials, then the winner against the default on fresh seeds."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from bench.config.overrides import Typed, flatten, short_name, shown
from bench.config.recipe_file import RecipeFile
from bench.errors import BenchError, UserError
from bench.jobs.dispatch import Dispatcher
from bench.jobs.job import Failure
from bench.progress import say
from bench.runs.runner import Runner
from bench.search.journal import journal_path, open_study
from bench.search.space import Search, Space
from bench.search.trials import Trials, give_up, got_no_further, trial_lock, was_killed
from bench.storage.files import write_text
from bench.sweeps.expansion import MAX_RUNS, default_model
from bench.sweeps.study import BASE, Row, Study, load_study
from bench.sweeps.sweep import Sweep

_MOST_DEATHS = 2
_NOTE = (
    "The best of {trials} trials against the default, both trained again on seeds that the search "
    "did not use. The search chose on these validation images, so the test split may show less."
)


def search_study(runner: Runner, name: str | None, model: str | None, params: Space) -> Study:
    """A named one; the base for a quick search; or else the model's ready one."""
    default = BASE if params else f"{model or 'cptr'}_search"
    folder = runner.workspace.ablations
    if name is None and not (folder / f"{default}.yaml").is_file():
        raise UserError(f"There is no ablations/{default}.yaml. Name a study, or give --param.")
    study = load_study(folder, name or default)
    if study.rows or study.grid or study.ensemble > 1:
        raise UserError(f"{name} has rows, a grid or an ensemble. Run it with `bench ablate`.")
    if study.split != "val":
        raise UserError(f"{name} is on the test split, which a search must never see.")
    chosen = model or study.model or default_model(runner, params)
    # A quick search is judged against the paper's default, and not the ablations' smaller base.
    models = {} if name is None and params else study.models
    return study.model_copy(update={"model": chosen, "models": models})


@dataclass
class Searching:
    dispatcher: Dispatcher
    study: Study
    params: Space
    typed: Mapping[str, Any]

    def __post_init__(self) -> None:
        self.runner = runner = self.dispatcher.runner
        self.search = Search.of(runner, self.study, self.params, self.typed)
        self.base = runner.plan(self.search.spec(runner, {}))
        words = re.sub(r"\W+", "-", f"{runner.workspace.profile_name}-{self.search.model}-search")
        self.name = f"{words}-{self.search.key(self.base)[:8]}"
        self.journal = journal_path(runner.store, self.name)

    def run_trials(self, total: int) -> list[FrozenTrial]:
        """Bring the search to `total` trials, counting those that it has."""
        if total > MAX_RUNS:
            raise UserError(f"A search has at most {MAX_RUNS:,} trials.")
        dispatcher, store = self.dispatcher, self.runner.store
        self.runner.check_spice([self.base])
        study = open_study(store, self.name, self.search.settings)
        done = sum(trial.state.is_finished() for trial in study.trials)
        say(f"Search {self.name}: {done} of {total} trials are finished.")
        deaths: Counter[int] = Counter()
        while self._launch_workers(study, total, deaths):
            pass
        trials = study.trials
        if unfinished := [trial.number for trial in trials if not trial.state.is_finished()]:
            dispatcher.raise_failures()
            raise BenchError(f"Trial {unfinished[0]} was cut short. The same command resumes it.")
        if len(trials) < total:
            dispatcher.raise_failures()
            say(f"The space has only {len(trials)} points, and all have been tried.")
        for trial in study.get_trials(states=[TrialState.FAIL]):
            cause = f"Trial {trial.number}: {trial.user_attrs.get('cause', 'failed')}"
            dispatcher.failures[f"trial {trial.number}"] = Failure(cause)
        return trials

    def _launch_workers(self, study: optuna.Study, total: int, deaths: Counter[int]) -> bool:
        """Let workers take trials until they end. Return whether one died, so that more must go.

        `deaths` counts them by trial. A trial fails on its second, as the first may be chance.
        """
        dispatcher, store = self.dispatcher, self.runner.store
        left = max(total, len(study.trials)) - sum(t.state.is_finished() for t in study.trials)
        # TPE learns from finished trials, so a cluster does not start all of them at once.
        slots = (dispatcher.jobs or 4) if dispatcher.on_cluster else dispatcher.launcher.slots
        jobs = [
            Trials(self.name, self.search, self.base.id, total, worker)
            for worker in range(min(slots, left))
        ]
        # A trial may have killed the last command, in whose process it ran.
        open_trials = study.get_trials(states=[TrialState.RUNNING])
        apart = bool(deaths) or any(map(got_no_further, open_trials))
        failures = {}
        for place, failure in dispatcher.launcher.launch(jobs, "trials", apart) if jobs else []:
            if failure:
                say(f"{jobs[place].label} failed: {failure.cause}")
                failures[f"worker {place}"] = failure

        again = False
        for number in [trial.number for trial in study.get_trials(states=[TrialState.RUNNING])]:
            with trial_lock(store, self.name, number):  # another command may be at it
                trial = study.trials[number]
                if failures and trial.state == TrialState.RUNNING and was_killed(trial):
                    again = True
                    deaths[number] += 1
                    if deaths[number] == _MOST_DEATHS:
                        last = list(failures.values())[-1].cause
                        give_up(study, store, trial, f"It ended its worker again. {last}")
        if not again:
            dispatcher.failures |= failures
        return again

    def best(self, trials: list[FrozenTrial]) -> FrozenTrial:
        if not (complete := [trial for trial in trials if trial.state == TrialState.COMPLETE]):
            self.dispatcher.raise_failures()
            raise BenchError("No trial was completed.")
        return max(complete, key=lambda trial: trial.value or 0.0)

    def confirmation(self, best: FrozenTrial, trials: int, seeds: int) -> Sweep:
        literal = {name: Typed(shown(value)) for name, value in best.params.items()}
        rows = [Row(label="Default", baseline=True), Row(label=f"Trial {best.number}", set=literal)]
        title = self.study.title if self.study.search else f"Search of {self.search.model}"
        changes = {
            "rows": rows,
            "seeds": seeds,
            "claims": [],
            "title": title,
            "note": _NOTE.format(trials=trials),
        }
        typed = self.search.typed | {"seed": self.base.spec.settings.seed + 1}
        return Sweep(self.runner, self.name, self.study.model_copy(update=changes), {}, typed)

    def write_recipe(self, best: FrozenTrial, path: Path) -> None:
        """All in which the winner differs from `bench train MODEL`, and all that was searched."""
        specs = (
            self.runner.spec(self.search.model, {}, {}),
            self.search.spec(self.runner, best.params),
        )
        plain, winner = (flatten(spec.settings.model_dump(mode="json")) for spec in specs)
        changed = {
            short_name(name): value for name, value in winner.items() if value != plain[name]
        }
        profile = self.runner.workspace.profile_name
        recipe = RecipeFile(model=self.search.model, profile=profile, set=changed | best.params)
        write_text(path, recipe.text())
