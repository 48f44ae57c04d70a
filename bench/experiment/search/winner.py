"""A search's best trial: its test against the default on fresh seeds, and its recipe."""

import optuna
from optuna.trial import FrozenTrial, TrialState

from bench.config.overrides import RecipeFile, Typed, flatten, short_name, shown
from bench.experiment.expand import expand
from bench.experiment.expand.settings import resolve
from bench.experiment.resources import Resources
from bench.experiment.results import FEWEST_FOR_IMPORTANCES, SearchSummary, Trial
from bench.experiment.search.space import Search
from bench.experiment.search.supervision import Trials
from bench.experiment.study import Row
from bench.experiment.values import Experiment

_STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}
_NOTE = (
    "The best of {trials} trials against the default, both trained again on seeds that the search "
    "did not use. The search chose on these validation images, so the test split may show less."
)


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
        "title": study.title if study.search else f"Search of {search.default.model}",
        "note": _NOTE.format(trials=len(trials.finished)),
    }
    # All trials share the default's seed, so the next ones are fresh.
    typed = search.default.typed | {"seed": search.default_run.settings.seed + 1}
    experiment = expand(search.name, study.model_copy(update=changes), resources, typed=typed)

    update = {"search": _summary(search, trials), "arguments": []}
    outline = experiment.outline.model_copy(update=update)
    return experiment.model_copy(update={"outline": outline})


def winners_recipe(search: Search, best: FrozenTrial, resources: Resources) -> RecipeFile:
    """Return the settings that were searched, and all others that differ from `bench train`."""
    model = search.default.model
    plain = flatten(resolve(model, resources).settings.model_dump(mode="json"))
    winner = flatten(search.default.varied(best.params, resources).settings.model_dump(mode="json"))
    changed = {short_name(name): value for name, value in winner.items() if value != plain[name]}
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
