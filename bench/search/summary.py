"""A trial as the command shows it."""

from typing import Any

from optuna.trial import FrozenTrial, TrialState

_STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}


def trial_value(trial: FrozenTrial) -> dict[str, Any]:
    """Optuna gives a pruned trial its last epoch's score, which compares with no other."""
    return {
        "number": trial.number,
        "status": _STATES[trial.state],
        "settings": trial.params,
        "CIDEr": trial.value if trial.state == TrialState.COMPLETE else None,
        "run": trial.user_attrs.get("run"),
    }


def trial_line(trial: FrozenTrial) -> dict[str, Any]:
    value = trial_value(trial)
    settings = {n: f"{v:.3g}" if isinstance(v, float) else str(v) for n, v in trial.params.items()}
    ends = {"status": value["status"], "val CIDEr": value["CIDEr"], "run": value["run"]}
    return {"trial": trial.number, **settings, **ends}
