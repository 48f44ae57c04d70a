"""A run's settings, resolved in the order recipe, profile, study, command line."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bench.config.overrides import Names, flatten, layered, with_own_images
from bench.config.schema import validated
from bench.config.settings import PassSettings, RunSettings
from bench.config.workspace import Workspace
from bench.errors import UserError
from bench.registry import Models
from bench.runs.departures import differences, input_remarks

if TYPE_CHECKING:
    from bench.layers import ModelSettings

_USUAL_PHASES = {"xe", "scst"}


@dataclass(frozen=True)
class Spec:
    model: str
    profile: str
    settings: RunSettings
    model_settings: "ModelSettings"
    departures: list[str]
    """Every way in which the run differs from the paper, in words."""
    notes: list[str]
    """Those that are not settings: of the model itself, and of where its inputs come from."""

    def value(self, name: str) -> Any:
        return flatten(self.settings.model_dump(mode="json"))[self.dotted(name)]

    def dotted(self, name: str) -> str:
        """Return a setting's full name."""
        return Names(self.model, self.settings.model_dump(mode="json")).dotted(name)


def recipe_settings(models: Models, model: str) -> tuple[RunSettings, "ModelSettings"]:
    """The published recipe, which names no data."""
    recipe = {name: part for name, part in models.entry(model).recipe.items() if name != "about"}
    return _checked(models, model, {"data": {"path": ""}} | recipe)


def setting_names(models: Models, model: str) -> Names:
    return Names(model, recipe_settings(models, model)[0].model_dump())


def resolve(
    workspace: Workspace,
    models: Models,
    model: str,
    study: Mapping[str, Any],
    typed: Mapping[str, Any],
    scaled: bool = False,
) -> Spec:
    """`study` holds a paper's values, which the profile may replace. `typed` ones are literal.
    `scaled` applies the profile's `in_studies` too."""
    profile = workspace.profile
    recipe = recipe_settings(models, model)[0].model_dump(mode="json")
    names = Names(model, recipe)
    absent = {name for name in recipe if recipe[name] is None} - set(PassSettings.model_fields)
    absent |= _USUAL_PHASES - recipe["phases"].keys()
    values = flatten({"data": profile.data.model_dump(mode="json")})
    try:
        for changes in (profile, profile.in_studies) if scaled else (profile,):
            for name in changes.models:
                models.entry(name)
            every = flatten(changes.set)
            shared = {n: v for n, v in every.items() if n.split(".")[0] not in absent}
            values |= names.expand(shared) | names.expand(changes.models.get(model, {}))
    except UserError as error:
        raise UserError(f"params.yaml, profile {workspace.profile_name}: {error}") from error

    from_paper = names.expand(study)
    stand_ins = {names.dotted(n): table for n, table in profile.stand_ins.items() if n in names}
    for name, value in from_paper.items():
        replaced = [new for old, new in stand_ins.get(name, {}).items() if old == value]
        values[name] = replaced[0] if replaced else value
    values |= with_own_images(names.expand(typed))

    settings, model_settings = _checked(models, model, layered(recipe, values))
    notes = models.entry(model).about.departures + input_remarks(settings, model_settings)
    departures = notes + differences(flatten(recipe) | from_paper, settings)
    return Spec(model, workspace.profile_name, settings, model_settings, departures, notes)


def _checked(
    models: Models, model: str, values: Mapping[str, Any]
) -> tuple[RunSettings, "ModelSettings"]:
    settings = validated(RunSettings, values, f"Settings of {model}")
    model_settings = models.settings(model, settings.model)
    complete = settings.model_copy(update={"model": model_settings.model_dump(mode="json")})
    return complete, model_settings
