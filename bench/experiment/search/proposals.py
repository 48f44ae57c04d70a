"""Choosing the next trial's settings."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial

from bench.experiment.search.space import Search
from bench.store.keys import derived_seed

_TPE_DRAWS = 10
_RANDOM_DRAWS = 50


def propose(search: Search, trials: Sequence[FrozenTrial]) -> dict[str, Any] | None:
    """Return settings that no trial has had, or None when there are none left.

    They depend on the earlier trials alone, so a resumed search goes on as an unbroken one would.
    """
    tried = [trial.params for trial in trials]
    for params in _candidates(search, trials):
        if params not in tried:
            return params
    return None


def _candidates(search: Search, trials: Sequence[FrozenTrial]) -> Iterator[dict[str, Any]]:
    """Yield TPE's proposals, then random ones, and then every point of the space."""
    for draw in range(_TPE_DRAWS + _RANDOM_DRAWS):
        seed = derived_seed(search.settings.seed, len(trials), draw) % 2**32
        # Each draw is made in a study of its own, so that a repeat leaves no trace in the journal.
        if draw < _TPE_DRAWS:
            startup = search.settings.startup_trials
            sampler = optuna.samplers.TPESampler(n_startup_trials=startup, seed=seed)
            copy = optuna.create_study(direction=search.direction, sampler=sampler)
            copy.add_trials(trials)
        else:
            copy = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        yield copy.ask(search.distributions).params

    # So many repeats mean a small space of choices that is nearly used up.
    for point in product(*map(_every_value, search.distributions.values())):
        yield dict(zip(search.distributions, point, strict=True))


def _every_value(distribution: BaseDistribution) -> Sequence[Any]:
    if isinstance(distribution, IntDistribution):
        return range(distribution.low, distribution.high + 1)
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices
    return []
