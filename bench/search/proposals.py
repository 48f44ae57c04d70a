"""The next trial's settings."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial

from bench.search.space import Search
from bench.storage.keys import derived_seed

_TPE_DRAWS, _RANDOM_DRAWS = 10, 50


def propose(search: Search, trials: Sequence[FrozenTrial]) -> dict[str, Any] | None:
    """Settings that no trial has had, or None when there are none left.

    They depend on the earlier trials alone, so a resumed search goes on as an unbroken one.
    """
    tried = [trial.params for trial in trials]
    return next((params for params in _candidates(search, trials) if params not in tried), None)


def _candidates(search: Search, trials: Sequence[FrozenTrial]) -> Iterator[dict[str, Any]]:
    for draw in range(_TPE_DRAWS + _RANDOM_DRAWS):
        seed = derived_seed(search.settings.seed, len(trials), draw) % 2**32
        startup = search.settings.startup_trials
        tpe = optuna.samplers.TPESampler(n_startup_trials=startup, seed=seed)
        sampler = tpe if draw < _TPE_DRAWS else optuna.samplers.RandomSampler(seed)
        # In a copy, so that a repeat leaves no trace and a trial enters the journal whole.
        copy = optuna.create_study(direction="maximize", sampler=sampler)
        copy.add_trials(trials if sampler is tpe else [])
        yield copy.ask(search.distributions).params
    # So many repeats mean a small space of choices, nearly used up.
    for point in product(*map(_every_value, search.distributions.values())):
        yield dict(zip(search.distributions, point, strict=True))


def _every_value(distribution: BaseDistribution) -> Sequence[Any]:
    if isinstance(distribution, IntDistribution):
        return range(distribution.low, distribution.high + 1)
    return distribution.choices if isinstance(distribution, CategoricalDistribution) else []
