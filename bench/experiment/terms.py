"""Finding the rewards and losses that a phase names, with their settings and their keys."""

import inspect
from collections.abc import Callable, Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import create_model

from bench.config.schema import MAPPED, Section, validated
from bench.config.settings import Phase, ScstPhase, weighted
from bench.errors import UserError, unknown
from bench.layers.objectives import Loss, Reward
from bench.metrics.registry import Metric
from bench.metrics.scorer import Scorer
from bench.store.keys import digest
from bench.store.revisions import edits, revision
from bench.workspace.plugins import Plugins, plugin_code

REWARDS: Plugins[Reward] = Plugins("reward", Reward, "bench.layers", "rewards")  # type: ignore[type-abstract]
LOSSES: Plugins[Loss] = Plugins("loss", Loss, "bench.layers", "losses")  # type: ignore[type-abstract]


@dataclass(frozen=True)
class Term:
    """A reward, a metric's column or a loss, as a phase has set it."""

    name: str
    weight: float
    source: type[Reward] | type[Loss] | Metric
    settings: Section | None = None

    def build(self) -> Any:
        """Return the reward, the loss or the metric itself."""
        if isinstance(self.source, Metric):
            return self.source
        return self.source(**dict(self.settings or {}))

    @property
    def key(self) -> str:
        code: object
        if not isinstance(self.source, Metric):
            own = plugin_code(self.source)
            code = [*own.trees.values(), *edits(*own.ours)]
        elif self.source.is_official:
            code = revision("score")
        else:
            code = self.source.key("")
        return digest(
            self.name, self.weight, self.settings and self.settings.model_dump(mode="json"), code
        )


@dataclass(frozen=True)
class PhaseTerms:
    """`rewards` is empty where the reward is CIDEr alone, which needs nothing to be found."""

    rewards: list[Term]
    losses: list[Term]

    @property
    def keys(self) -> list[str]:
        return [term.key for term in (*self.rewards, *self.losses)]


def terms_of(name: str, phase: Phase, root: Path, scorer: Callable[[], Scorer]) -> PhaseTerms:
    """Return what the phase of this name optimises beyond the usual, or refuse what is unknown."""
    losses = []
    for term, (weight, settings) in weighted(phase.losses).items():
        loss = LOSSES.member(term, root)
        losses.append(Term(term, weight, loss, _checked(loss, settings, f"{name}.losses.{term}")))
    if not isinstance(phase, ScstPhase) or weighted(phase.reward) == weighted(MAPPED["reward"]):
        return PhaseTerms([], losses)

    rewards = []
    own = REWARDS.members(root)
    metrics = scorer().by_column()
    for clash in own.keys() & metrics.keys():
        raise REWARDS.name_is_taken(clash, own[clash])
    for term, (weight, settings) in weighted(phase.reward).items():
        where = f"{name}.reward.{term}"
        if term in own:
            rewards.append(Term(term, weight, own[term], _checked(own[term], settings, where)))
        elif term not in metrics:
            raise unknown("reward or metric", term, [*metrics, *own])
        elif not metrics[term].has_interval:
            raise UserError(
                f"{term} is of a whole set of captions, so it can reward no single one."
            )
        elif settings:
            raise UserError(f"{where} is a metric, so it takes a weight and no settings.")
        else:
            rewards.append(Term(term, weight, metrics[term]))
    return PhaseTerms(rewards, losses)


def term_files(names: Container[str], root: Path) -> list[Path]:
    """Return the workspace's files of those of its rewards and losses that have these names."""
    files: list[Path] = []
    for name, plugin in [*REWARDS.members(root).items(), *LOSSES.members(root).items()]:
        if name in names:
            files += plugin_code(plugin).trees
    return files


def _checked(plugin: type, settings: dict[str, Any], where: str) -> Section:
    """Check a term's settings against its constructor, without running that."""
    hints = get_type_hints(plugin.__init__, include_extras=True)  # type: ignore[misc]
    fields: dict[str, Any] = {}
    for name, parameter in inspect.signature(plugin).parameters.items():
        if name == "weight":
            raise UserError(f"{where}: the trainer applies `weight`, so no setting has that name.")
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[name] = (hints.get(name, Any), default)
    schema = create_model(plugin.__name__, __base__=Section, __module__=plugin.__module__, **fields)
    return validated(schema, settings, where)
