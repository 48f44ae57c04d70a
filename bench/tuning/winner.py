"""A search's best trial: its test against the default on fresh seeds, and its recipe."""

import optuna
from optuna.trial import FrozenTrial, TrialState

from bench.config.overrides import RecipeFile, Typed, short_name, shown
from bench.config.schema import diff, replaced
from bench.experiment.expand import expand
from bench.experiment.expand.settings import resolve
from bench.experiment.resources import Resources
from bench.experiment.study import Row
from bench.experiment.table import FEWEST_FOR_IMPORTANCES, SearchSummary, Trial
from bench.experiment.values import Experiment
from bench.tuning.space import Search
from bench.tuning.trials import Trials

_STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}


def expand_winner(search: Search, trials: Trials, seeds: int, resources: Resources) -> Experiment:
    """Return the table of two rows, the default and the winner, with the trials beside it."""
    best = trials.best
    literal = {name: Typed(shown(value)) for name, value in best.params.items()}
    study = search.study
    changes = {
        "rows": [
            Row(label="Default", baseline=True),
            Row(label=f"Trial {best.number}", set=literal),
        ],
        "seeds": seeds,
        "claims": [],
        "finding": None,
        "title": study.title if study.search else f"Search of {search.default.model}",
        "note": "",
    }
    # All trials share the default's seed, so the next ones are fresh.
    typed = search.default.typed | {"seed": search.default_run.settings.seed + 1}
    experiment = expand(search.name, replaced(study, **changes), resources, typed=typed)

    outline = replaced(experiment.outline, search=_summary(search, trials), study="", arguments=[])
    return replaced(experiment, outline=outline)


def winners_recipe(search: Search, best: FrozenTrial, resources: Resources) -> RecipeFile:
    """Return the settings that were searched, and all others that differ from `bench train`."""
    model = search.default.model
    plain = resolve(model, resources).settings.flat()
    winner = search.default.varied(best.params, resources).settings.flat()
    changed = {short_name(name): value for name, value in diff(winner, plain).items()}
    profile = resources.workspace.profile_name
    return RecipeFile(model=model, profile=profile, set=changed | best.params)


def _summary(search: Search, trials: Trials) -> SearchSummary:
    complete = [trial for trial in trials.finished if trial.state == TrialState.COMPLETE]
    importances = {}
    if len(complete) >= FEWEST_FOR_IMPORTANCES:
        study = optuna.create_study(direction=search.direction)
        study.add_trials(complete)
        importances = optuna.importance.get_param_importances(study)

    logarithmic = []
    for name, distribution in search.distributions.items():
        if getattr(distribution, "log", False):
            logarithmic.append(name)
    return SearchSummary(
        trials=[_described(trial, search.study.metric) for trial in trials.finished],
        best=trials.best.number,
        logarithmic=logarithmic,
        importances=importances,
    )


def _described(trial: FrozenTrial, metric: str) -> Trial:
    # Optuna gives a pruned trial its last epoch's score, which compares with no other.
    is_complete = trial.state == TrialState.COMPLETE
    value = trial.value if is_complete else None
    return Trial(
        number=trial.number,
        status=_STATES[trial.state],
        settings=trial.params,
        CIDEr=value if metric == "CIDEr" else trial.user_attrs.get("CIDEr"),
        objective=None if metric == "CIDEr" else value,
        run=trial.user_attrs.get("run"),
    )
