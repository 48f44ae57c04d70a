"""Resolving a run's settings: the recipe, then the profile, the study and the command line."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from bench.config.overrides import Names, flatten, layered, with_own_images
from bench.config.params import Changes
from bench.config.settings import PassSettings, RunSettings
from bench.doubts import Doubt
from bench.errors import UserError, unknown
from bench.experiment.expand.departures import differences, feature_doubts, input_remarks
from bench.experiment.resources import Resources
from bench.experiment.study import Study
from bench.layers import ModelSettings
from bench.layers.recipes import checked_settings, recipe_settings
from bench.workspace.models import ModelEntry, Models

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

    @property
    def doubts(self) -> list[Doubt]:
        return feature_doubts(self.settings, self.model_settings)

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
    layers: list[Changes] = [profile, profile.in_studies] if scaled else [profile]
    try:
        # A variant takes all that the profile gives its ancestors, and its own values beat those.
        first, *variants = entry.lineage
        for changes in layers:
            values |= _shared_values(changes, entry, recipe, resources.models)
            values |= _models_values(changes, first.name, names, resources.models)
        for variant in variants:
            values |= variant.own_changes
            for changes in layers:
                values |= _models_values(changes, variant.name, names, resources.models)
    except UserError as error:
        raise UserError(f"params.yaml, profile {workspace.profile_name}: {error}") from error

    from_paper = names.expand(paper or {})
    values |= _with_stand_ins(from_paper, profile.stand_ins, names)
    values |= with_own_images(names.expand(typed or {}))

    settings, own_settings = checked_settings(entry, layered(recipe, values))
    notes = entry.departures(flatten(settings.model_dump(mode="json"))) + input_remarks(
        settings, own_settings
    )
    departures = notes + differences(flatten(recipe) | from_paper, settings, own_settings)
    return Resolved(model, settings, own_settings, departures, notes)


def setting_names(entry: ModelEntry) -> Names:
    settings, _ = recipe_settings(entry)
    return Names(entry.name, settings.model_dump())


def _shared_values(
    changes: Changes, entry: ModelEntry, recipe: Values, models: Models
) -> dict[str, Any]:
    """Return what a profile changes for all models or all baselines, if this one takes it."""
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
    return values


def _models_values(changes: Changes, model: str, names: Names, models: Models) -> dict[str, Any]:
    """Return what a profile changes for the model of this name."""
    values: dict[str, Any] = {}
    for key, own in changes.models.items():
        if model in [models.entry(name.strip()).name for name in key.split(",")]:
            values |= names.expand(own)
    return values


def study_values(study: Study, entry: ModelEntry) -> dict[str, Any]:
    """Return what a study sets for a model, or for the models that it extends, by dotted name."""
    names = setting_names(entry)
    values: dict[str, Any] = {}
    for each in entry.lineage:
        values = {name: value for name, value in values.items() if name not in each.own_changes}
        values |= names.expand(study.models.get(each.name, {}))
    return names.expand(study.set) | values


def unscaled_copy_warning(model: str, resources: Resources) -> str:
    """Warn of a copy of a built-in model, which the profile leaves at its published size."""
    entry = resources.models.entry(model)
    keys = resources.workspace.profile.models
    resized = [name.strip() for key in keys for name in key.split(",")]
    if entry.is_built_in or entry.about.baseline or len(entry.lineage) > 1 or model in resized:
        return ""
    for other in map(resources.models.entry, resized):
        if other.recipe.get("model", {}).keys() <= entry.recipe.get("model", {}).keys():
            return (
                f"{model} has the settings of {other.name}, but not the sizes that this profile "
                f"gives {other.name}. To take those, write `extends: {other.name}` in its recipe."
            )
    return ""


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
