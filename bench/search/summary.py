"""A finished search, for its page and the command's output."""

import optuna
from optuna.trial import FrozenTrial, TrialState

from bench.reporting.results import FEWEST_FOR_IMPORTANCES, SearchResult, Trial
from bench.search.space import Search

_STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}


def summarise(search: Search, trials: list[FrozenTrial], best: FrozenTrial) -> SearchResult:
    complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    importances = {}
    if len(complete) >= FEWEST_FOR_IMPORTANCES:
        study = optuna.create_study(direction="maximize")
        study.add_trials(complete)
        importances = optuna.importance.get_param_importances(study)
    return SearchResult(
        trials=list(map(_trial, trials)),
        best=best.number,
        logarithmic=[n for n, each in search.distributions.items() if getattr(each, "log", False)],
        importances=importances,
    )


def _trial(trial: FrozenTrial) -> Trial:
    """Optuna gives a pruned trial its last epoch's score, which compares with no other."""
    return Trial(
        number=trial.number,
        status=_STATES[trial.state],
        settings=trial.params,
        CIDEr=trial.value if trial.state == TrialState.COMPLETE else None,
        run=trial.user_attrs.get("run"),
    )
