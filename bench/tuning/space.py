"""A search's space: from a study and typed ranges to Optuna's distributions, checked up front."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    distribution_to_json,
)

from bench.config.folding import Layer, Origin
from bench.config.overrides import Typed, as_typed, parse_grid, short_name
from bench.config.schema import replaced, validated
from bench.config.settings import role_of
from bench.config.text import parse_yaml
from bench.doubts import settle
from bench.errors import UserError
from bench.experiment.expand.columns import check_judged
from bench.experiment.expand.ignored import refuse_ignored, warn_of_ignored
from bench.experiment.expand.naming import name_run
from bench.experiment.expand.rows import default_model
from bench.experiment.expand.settings import (
    Resolved,
    Values,
    resolve,
    setting_names,
    study_settings,
)
from bench.experiment.resources import Resources
from bench.experiment.study import BASE, Range, SearchSettings, Study, load_study
from bench.metrics.registry import by_column
from bench.store.keys import digest
from bench.store.records import RunSpec
from bench.store.revisions import edits

Space = Mapping[str, list[Any] | Range]


@dataclass(frozen=True)
class Default:
    """The settings that a search varies, and that its winner has to beat."""

    model: str
    given: list[Layer]
    """The study's settings, which the profile may replace."""
    typed: dict[str, Any]
    scaled: bool

    def varied(self, params: Values, resources: Resources) -> Resolved:
        """Return the complete settings with these literal changes."""
        names = setting_names(resources.models.entry(self.model))
        typed = self.typed | names.expand(params)
        return resolve(self.model, resources, given=self.given, typed=typed, scaled=self.scaled)


class SearchSpace(NamedTuple):
    default: Default
    distributions: dict[str, BaseDistribution]


@dataclass(frozen=True)
class Search:
    """A search that is ready for its trials. It can be sent to a worker."""

    name: str
    study: Study
    default: Default
    default_run: RunSpec
    distributions: dict[str, BaseDistribution]
    settings: SearchSettings
    direction: Literal["maximize", "minimize"] = "maximize"


def parse_space(params: Mapping[str, Any]) -> Space:
    """Return the space of each setting: a list of choices, or `A,B,C`, or `LOW:HIGH[:log]`."""
    space: dict[str, list[Any] | Range] = {}
    for name, given in params.items():
        if isinstance(given, str) and ":" in given and "," not in given:
            space[name] = _parse_range(name, given)
        elif isinstance(given, str):
            space |= parse_grid([f"{name}={given}"])
        elif isinstance(given, Iterable):
            space[name] = [as_typed(choice) for choice in given]
        else:
            raise UserError(f"The space of {name} must be a list of choices, or text like '1:6'.")
    return space


def search_study(name: str | None, model: str | None, extra: Space, resources: Resources) -> Study:
    """Return the named study, or the base study for a typed space, or else the model's own."""
    usual = BASE if extra else f"{model or 'cptr'}_search"
    folder = resources.workspace.ablations
    if name is None and not (folder / f"{usual}.yaml").is_file():
        raise UserError(f"There is no ablations/{usual}.yaml. Name a study, or give --param.")
    study = load_study(folder, name or usual)
    if study.rows or study.grid or study.ensemble > 1:
        raise UserError(f"{name} has rows, a grid or an ensemble. Run it with `bench ablate`.")
    if study.split != "val":
        raise UserError(f"{name} is on the test split, which a search must never see.")

    chosen = model or study.model or default_model(extra, resources.models)
    # A quick search is judged against the paper's default, and not the ablations' smaller base.
    is_quick = name is None and bool(extra)
    return replaced(study, model=chosen, models={} if is_quick else study.models)


def search_space(study: Study, extra: Space, typed: Values, resources: Resources) -> SearchSpace:
    """Check a search's settings, before any data is read.

    `extra` joins the study's space, and a setting in `typed` is taken out of it.
    """
    model = str(study.model)
    names = setting_names(resources.models.entry(model))
    given = study_settings(study, resources.models.entry(model))
    default = Default(model, given, names.expand(typed), study.scaled)

    for name in map(names.dotted, extra):
        if name in default.typed:
            raise UserError(f"{name} is in both --param and --set.")
    own = study.search.space if study.search else {}
    space = {names.dotted(name): axis for name, axis in {**own, **extra}.items()}
    distributions = _distributions(space, default, resources)

    corners = _corners(distributions, default, resources)
    refuse_ignored(corners, distributions)
    warn_of_ignored(corners, typed)
    settle((doubt for corner in corners for doubt in corner.doubts), resources.as_is)
    return SearchSpace(default, distributions)


def expand_search(study: Study, extra: Space, typed: Values, resources: Resources) -> Search:
    """Check a search, and name it by its data, code and settings, so that no trial is stale."""
    default, distributions = search_space(study, extra, typed, resources)
    default_run = name_run(default.varied({}, resources), resources)
    settings = study.search or SearchSettings()

    as_json = {name: distribution_to_json(each) for name, each in distributions.items()}
    parts = ["search", default_run.id, as_json, settings.keyed("space")]
    parts += edits("bench.tuning.trials")
    check_judged(study, resources)
    if study.metric != "CIDEr":
        further = resources.scorer.further_metrics([study.metric]).values()
        parts += [study.metric, *(metric.key("") for metric in further)]
    words = re.sub(r"\W+", "-", f"{resources.workspace.profile_name}-{default.model}-search")
    search = Search(
        f"{words}-{digest(*parts)[:8]}", study, default, default_run, distributions, settings
    )
    if by_column(resources.scorer.known)[study.metric].rewards_higher(study.metric):
        return search
    return replace(search, direction="minimize")


def _parse_range(name: str, text: str) -> Range:
    low, high, *rest = (part.strip() for part in text.split(":"))
    if rest not in ([], ["log"]):
        raise UserError(f"--param takes a range as LOW:HIGH or LOW:HIGH:log, not {text!r}.")
    where = f"The range of {name}"
    values = {"low": parse_yaml(low, where), "high": parse_yaml(high, where), "log": bool(rest)}
    return validated(Range, values, where)


def _distributions(
    space: Space, default: Default, resources: Resources
) -> dict[str, BaseDistribution]:
    distributions = {}
    for name, axis in sorted(space.items()):
        if not role_of(name).sets_runs_apart:
            raise UserError(f"{name} cannot be searched: it is not part of a method.")
        if name in default.typed:
            continue
        if isinstance(axis, Range):
            distributions[short_name(name)] = _range(name, axis, default, resources)
        else:
            distributions[short_name(name)] = _choices(name, axis, default, resources)
    if not distributions:
        raise UserError("There is nothing to search. Give a study, or --param NAME=LOW:HIGH.")
    return distributions


def _choices(
    name: str, choices: list[Any], default: Default, resources: Resources
) -> BaseDistribution:
    values = []
    for choice in choices:
        if isinstance(choice, Typed):
            resolved = default.varied({name: choice}, resources)
        else:  # a study's value, for which the profile may have a stand-in
            layer = Layer(Origin("study", "search.space"), {name: choice})
            resolved = replace(default, given=[*default.given, layer]).varied({}, resources)
        values.append(resolved.value(name))
    if not values or any(isinstance(value, list) for value in values):
        raise UserError(f"The choices of {name} must be one or more single values.")
    return CategoricalDistribution(list(dict.fromkeys(values)))


def _range(name: str, axis: Range, default: Default, resources: Resources) -> BaseDistribution:
    usual = default.varied({}, resources).value(name)
    if type(usual) not in (int, float) and (usual is not None or axis.relative):
        raise UserError(f"{name} is not a number, so it takes choices and not a range.")

    low = axis.low
    high = axis.high
    if axis.relative:
        # Twelve digits drop the rounding error of the product.
        low = float(f"{usual * low:.12g}")
        high = float(f"{usual * high:.12g}")
    if low >= high or (axis.log and low <= 0):
        raise UserError(f"The range of {name} must rise, and be above 0 if it is logarithmic.")
    if axis.relative and type(usual) is int:
        low = round(low)
        high = round(high)

    # Resolving checks each end, and gives it the setting's own type.
    checked_low = default.varied({name: low}, resources).value(name)
    checked_high = default.varied({name: high}, resources).value(name)
    kind = IntDistribution if type(checked_low) is int else FloatDistribution
    return kind(checked_low, checked_high, log=axis.log)


def _corners(
    distributions: Mapping[str, BaseDistribution], default: Default, resources: Resources
) -> list[Resolved]:
    """Return the default, and then the default with each choice and each end of a range in turn."""
    corners = [default.varied({}, resources)]
    for name, distribution in distributions.items():
        values: Iterable[Any] = ()
        if isinstance(distribution, CategoricalDistribution):
            values = distribution.choices
        elif isinstance(distribution, IntDistribution | FloatDistribution):
            values = (distribution.low, distribution.high)
        corners += [default.varied({name: value}, resources) for value in values]
    return corners
