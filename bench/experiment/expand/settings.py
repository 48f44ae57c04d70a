"""Resolving a run's settings: the recipe, then the profile, the study and the command line."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from bench.config.models import ModelEntry, Models
from bench.config.overrides import Names, flatten, layered, with_own_images
from bench.config.params import Changes
from bench.config.settings import PassSettings, RunSettings
from bench.errors import UserError, unknown
from bench.experiment.expand.departures import differences, input_remarks
from bench.experiment.resources import Resources
from bench.layers import ModelSettings
from bench.layers.recipes import checked_settings, recipe_settings

Values = Mapping[str, Any]
"""Settings by any of their names: short, dotted or nested."""

_USUAL_PHASES = {"xe", "scst"}


@dataclass(frozen=True)
class Resolved:
    """Complete and checked settings. With a dataset they become a `RunSpec`."""

    model: str
    settings: RunSettings
    model_settings: ModelSettings
    departures: list[str]
    """Every way in which the run differs from its paper, in words."""
    notes: list[str]
    """The departures that are not settings: those of the model itself, and of its inputs."""

    def dotted(self, name: str) -> str:
        """Return a setting's full name."""
        return Names(self.model, self.settings.model_dump(mode="json")).dotted(name)

    def value(self, name: str) -> Any:
        return flatten(self.settings.model_dump(mode="json"))[self.dotted(name)]

    def with_seed(self, seed: int) -> Self:
        return replace(self, settings=self.settings.model_copy(update={"seed": seed}))


def resolve(
    model: str,
    resources: Resources,
    *,
    paper: Values | None = None,
    typed: Values | None = None,
    scaled: bool = False,
) -> Resolved:
    """Return a model's settings in the workspace's profile.

    `paper` holds a study's values, which the profile may replace with stand-ins. `typed` values
    are taken literally. With `scaled`, the profile's `in_studies` applies too.
    """
    workspace = resources.workspace
    profile = workspace.profile
    entry = resources.models.entry(model)
    recipe = recipe_settings(entry)[0].model_dump(mode="json")
    names = Names(model, recipe)

    values = flatten({"data": profile.data.model_dump(mode="json")})
    try:
        values |= _changed_values(profile, entry, recipe, resources.models)
        if scaled:
            values |= _changed_values(profile.in_studies, entry, recipe, resources.models)
    except UserError as error:
        raise UserError(f"params.yaml, profile {workspace.profile_name}: {error}") from error

    from_paper = names.expand(paper or {})
    values |= _with_stand_ins(from_paper, profile.stand_ins, names)
    values |= with_own_images(names.expand(typed or {}))

    settings, own_settings = checked_settings(entry, layered(recipe, values))
    notes = entry.about.departures + input_remarks(settings, own_settings)
    departures = notes + differences(flatten(recipe) | from_paper, settings)
    return Resolved(model, settings, own_settings, departures, notes)


def setting_names(entry: ModelEntry) -> Names:
    settings, _ = recipe_settings(entry)
    return Names(entry.name, settings.model_dump())


def _changed_values(
    changes: Changes, entry: ModelEntry, recipe: Values, models: Models
) -> dict[str, Any]:
    """Return what a profile changes for one model, by dotted name."""
    names = Names(entry.name, recipe)

    # `set` is for all models, so each skips the sections and phases that its recipe lacks.
    absent = {name for name in recipe if recipe[name] is None} - set(PassSettings.model_fields)
    absent |= _USUAL_PHASES - recipe["phases"].keys()
    shared = {}
    for name, value in flatten(changes.set).items():
        if name.split(".")[0] not in absent:
            shared[name] = value
    values = names.expand(shared)

    if entry.about.baseline:
        for name, value in flatten(changes.baselines).items():
            if name in names:
                values |= names.expand({name: value})
            else:
                _check_some_baseline_has(name, models)

    for key, own in changes.models.items():
        named = [models.entry(name.strip()) for name in key.split(",")]
        if entry in named:
            values |= names.expand(own)
    return values


def _check_some_baseline_has(name: str, models: Models) -> None:
    """A baseline skips the settings that it lacks, so a misspelt one would be skipped by all."""
    known: list[str] = []
    for entry in models.entries.values():
        if entry.about.baseline:
            known += setting_names(entry)
        if name in known:
            return
    raise unknown("setting of the baselines:", name, known)


def _with_stand_ins(
    from_paper: Values, stand_ins: Mapping[str, Mapping[Any, Any]], names: Names
) -> dict[str, Any]:
    """Return a study's values, with those replaced that the profile cannot afford."""
    values = dict(from_paper)
    for name, replacements in stand_ins.items():
        if name not in names or names.dotted(name) not in from_paper:
            continue
        dotted = names.dotted(name)
        for original, replacement in replacements.items():
            if original == from_paper[dotted]:
                values[dotted] = replacement
    return values
