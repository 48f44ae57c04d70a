"""A search's settings, resolved to literal values and checked before any trial."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    distribution_to_json,
)

from bench.config.overrides import Typed, parse_assignments, parse_grid, short_name
from bench.config.schema import validated
from bench.config.settings import PassSettings
from bench.errors import UserError
from bench.runs.ignored import refuse_ignored, warn_of_ignored
from bench.runs.plan import Plan
from bench.runs.runner import Runner
from bench.runs.spec import Spec, setting_names
from bench.storage.keys import digest
from bench.sweeps.study import Range, SearchSettings, Study
from bench.text import parse_yaml

Space = Mapping[str, list[Any] | Range]
_FIXED = re.compile(r"seed|decode\.batch_images|score\..*|data\.(?!train_images).*")


def parse_params(params: Iterable[str]) -> Space:
    """`NAME=A,B,C`, `NAME=LOW:HIGH` or `NAME=LOW:HIGH:log`."""
    space: dict[str, list[Any] | Range] = {}
    for name, text in parse_assignments(params, "--param").items():
        if ":" not in text or "," in text:
            space |= parse_grid([f"{name}={text}"])
            continue
        low, high, *rest = (part.strip() for part in text.split(":"))
        if rest not in ([], ["log"]):
            raise UserError(f"--param takes a range as LOW:HIGH or LOW:HIGH:log, not {text!r}.")
        where = f"The range of {name}"
        ends = {"low": parse_yaml(low, where), "high": parse_yaml(high, where)}
        space[name] = validated(Range, ends | {"log": bool(rest)}, where)
    return space


@dataclass(frozen=True)
class Search:
    """Plain values, which can be sent to a worker."""

    model: str
    paper: dict[str, Any]
    """The study's settings, which the profile may replace."""
    typed: dict[str, Any]
    distributions: dict[str, BaseDistribution]
    settings: SearchSettings
    scaled: bool

    @classmethod
    def of(cls, runner: Runner, study: Study, extra: Space, typed: Mapping[str, Any]) -> Self:
        """`extra` joins the study's space, and a typed setting is taken out of it."""
        model, settings = str(study.model), study.search or SearchSettings()
        names = setting_names(runner.models, model)
        paper = names.expand(study.set) | names.expand(study.models.get(model, {}))
        search = cls(model, paper, names.expand(typed), {}, settings, study.scaled)
        if both := set(map(names.dotted, extra)) & set(search.typed):
            raise UserError(f"{both.pop()} is in both --param and --set.")
        space = {names.dotted(name): axis for name, axis in {**settings.space, **extra}.items()}
        for name, axis in sorted(space.items()):
            if _FIXED.fullmatch(name) or name in PassSettings.model_fields:
                raise UserError(f"{name} cannot be searched: it is not part of a method.")
            if name not in search.typed:
                search.distributions[short_name(name)] = (
                    search._range(runner, name, axis)
                    if isinstance(axis, Range)
                    else search._choices(runner, name, axis)
                )
        if not search.distributions:
            raise UserError("There is nothing to search. Give a study, or --param NAME=LOW:HIGH.")
        specs = search._corners(runner)
        refuse_ignored(specs, search.distributions)
        warn_of_ignored(specs, typed)
        return search

    def spec(self, runner: Runner, params: Mapping[str, Any]) -> Spec:
        names = setting_names(runner.models, self.model)
        return runner.spec(self.model, self.paper, self.typed | names.expand(params), self.scaled)

    def key(self, base: Plan) -> str:
        """Other data, code or settings are another search, so no trial is ever stale."""
        space = {name: distribution_to_json(each) for name, each in self.distributions.items()}
        return digest("search", base.id, space, self.settings.keyed("space"))

    def _corners(self, runner: Runner) -> list[Spec]:
        """Return the base, and the base with each choice and each end of a range in turn."""
        specs = [self.spec(runner, {})]
        for name, each in self.distributions.items():
            ends = (
                (each.low, each.high)
                if isinstance(each, IntDistribution | FloatDistribution)
                else ()
            )
            specs += [self.spec(runner, {name: value}) for value in getattr(each, "choices", ends)]
        return specs

    def _choices(self, runner: Runner, name: str, choices: list[Any]) -> BaseDistribution:
        values = []
        for choice in choices:
            if isinstance(choice, Typed):
                spec = self.spec(runner, {name: choice})
            else:
                spec = runner.spec(self.model, self.paper | {name: choice}, self.typed, self.scaled)
            values.append(spec.value(name))
        if not values or any(isinstance(value, list) for value in values):
            raise UserError(f"The choices of {name} must be one or more single values.")
        return CategoricalDistribution(list(dict.fromkeys(values)))

    def _range(self, runner: Runner, name: str, axis: Range) -> BaseDistribution:
        base = self.spec(runner, {}).value(name)
        if type(base) not in (int, float) and (base is not None or axis.relative):
            raise UserError(f"{name} is not a number, so it takes choices and not a range.")
        low, high = (
            float(f"{base * end:.12g}") if axis.relative else end for end in (axis.low, axis.high)
        )
        if low >= high or (axis.log and low <= 0):
            raise UserError(f"The range of {name} must rise, and be above 0 if it is logarithmic.")
        if axis.relative and type(base) is int:
            low, high = round(low), round(high)
        low, high = (self.spec(runner, {name: end}).value(name) for end in (low, high))
        kind = IntDistribution if type(low) is int else FloatDistribution
        return kind(low, high, log=axis.log)
