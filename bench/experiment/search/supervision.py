"""Sending out a search's workers until it has enough trials, and dealing with those that die."""

from collections import Counter
from functools import partial
from typing import NamedTuple

import optuna
from optuna.trial import FrozenTrial, TrialState

from bench.errors import BenchError, UserError
from bench.experiment.expand.rows import MAX_RUNS
from bench.experiment.resources import Resources
from bench.experiment.search.journal import open_study
from bench.experiment.search.space import Search
from bench.experiment.search.trials import (
    give_up,
    got_no_further,
    take_trials,
    trial_lock,
    was_killed,
)
from bench.launch.job import Failure, Job, Launcher, raise_failures
from bench.progress import say
from bench.store.keys import digest
from bench.store.store import Store

_MOST_DEATHS = 2
"""A trial fails when it ends its second worker, since the first may have died by chance."""


class Trials(NamedTuple):
    finished: list[FrozenTrial]
    best: FrozenTrial
    failures: list[Failure]


def run_trials(search: Search, total: int, resources: Resources, launcher: Launcher) -> Trials:
    """Bring the search to `total` trials, counting those that it has."""
    if not 1 <= total <= MAX_RUNS:
        raise UserError(f"A search has at least 1 trial, and at most {MAX_RUNS:,} trials.")
    resources.scorer.check()  # a broken set-up should show before the training, not after it
    study = open_study(resources.store, search.name, search.settings, search.direction)
    say(f"Search {search.name}: {_count_finished(study)} of {total} trials are finished.")

    failures = _supervise(search, study, total, resources.store, launcher)
    trials = study.trials
    for trial in trials:
        if not trial.state.is_finished():
            raise_failures(failures)
            raise BenchError(f"Trial {trial.number} was cut short. The same command resumes it.")
    if len(trials) < total:
        raise_failures(failures)
        say(f"The space has only {len(trials)} points, and all have been tried.")

    for trial in study.get_trials(states=[TrialState.FAIL]):
        failures.append(Failure(f"Trial {trial.number}: {trial.user_attrs.get('cause', 'failed')}"))
    complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    if not complete:
        raise_failures(failures)
        raise BenchError("No trial was completed.")
    best_of = max if search.direction == "maximize" else min
    best = best_of(complete, key=lambda trial: trial.value or 0.0)
    return Trials(trials, best, failures)


def _supervise(
    search: Search, study: optuna.Study, total: int, store: Store, launcher: Launcher
) -> list[Failure]:
    """Launch workers until a round ends in which no trial killed one. Return its failures."""
    deaths: Counter[int] = Counter()  # by the trial's number
    while True:
        # A trial may have killed the last command, in whose own process it ran.
        open_trials = study.get_trials(states=[TrialState.RUNNING])
        apart = bool(deaths) or any(map(got_no_further, open_trials))
        failures = _launch_workers(search, study, total, launcher, apart)
        if not failures:
            return []

        has_killed = False
        for trial in study.get_trials(states=[TrialState.RUNNING]):
            with trial_lock(store, search.name, trial.number):  # another command may be at it
                now = study.trials[trial.number]
                if now.state != TrialState.RUNNING or not was_killed(now):
                    continue
                has_killed = True
                deaths[now.number] += 1
                if deaths[now.number] == _MOST_DEATHS:
                    give_up(study, store, now, f"It ended its worker again. {failures[-1].cause}")
        if not has_killed:
            return failures


def _launch_workers(
    search: Search, study: optuna.Study, total: int, launcher: Launcher, apart: bool
) -> list[Failure]:
    """Let workers take trials until none is left, and return the failures of the workers."""
    left = max(total, len(study.trials)) - _count_finished(study)
    label = f"a worker of {search.name}"
    jobs = []
    for worker in range(min(launcher.search_workers, left)):
        key = digest("trials", search.name, total, worker)
        jobs.append(Job(label, key, [partial(take_trials, search, total)]))

    failures = []
    outcomes = launcher.launch(jobs, "trials", apart) if jobs else []
    for _, failure in outcomes:
        if failure:
            say(f"{label} failed: {failure.cause}")
            failures.append(failure)
    return failures


def _count_finished(study: optuna.Study) -> int:
    return sum(trial.state.is_finished() for trial in study.trials)
