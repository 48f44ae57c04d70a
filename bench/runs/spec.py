"""A run's settings, resolved in the order recipe, profile, study, command line."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.config.overrides import Names, flatten, layered, short_name
from bench.config.settings import RunSettings, validated
from bench.config.workspace import Workspace
from bench.errors import UserError
from bench.registry import Models

if TYPE_CHECKING:
    from bench.layers import ModelSettings

MIXED_EXTRACTORS = (
    "Grid and regions come from different sources. Unless one network's feature map gave both, "
    "their cosine means nothing, and neither does fusion."
)
_OPTIONAL_SECTIONS = ("vit", "detector", "xe", "scst")
_NOT_DEPARTURES = {"seed", "decode.batch_images"}
_NOT_DEPARTURES |= {f"data.{name}" for name in ("path", "images", "demo_images", "without_images")}
_NOT_DEPARTURES |= {f"imported.{name}" for name in ("path", "grid", "regions", "boxes")}


@dataclass(frozen=True)
class Spec:
    model: str
    profile: str
    settings: RunSettings
    model_settings: "ModelSettings"
    departures: list[str]
    """Every way in which the run differs from the paper, in words."""

    def value(self, name: str) -> Any:
        values = self.settings.model_dump(mode="json")
        return flatten(values)[Names(self.model, values).dotted(name)]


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
) -> Spec:
    """`study` holds a paper's values, which the profile may replace. `typed` ones are literal."""
    profile = workspace.profile
    recipe = recipe_settings(models, model)[0].model_dump(mode="json")
    names = Names(model, recipe)
    sections = {*recipe["phases"], *(name for name in recipe if recipe[name] is not None)}
    absent = set(_OPTIONAL_SECTIONS) - sections
    shared = {n: v for n, v in flatten(profile.set).items() if n.split(".")[0] not in absent}
    try:
        for name in profile.models:
            models.entry(name)
        values = flatten({"data": profile.data.model_dump(mode="json")})
        values |= names.expand(shared) | names.expand(profile.models.get(model, {}))
    except UserError as error:
        raise UserError(f"params.yaml, profile {workspace.profile_name}: {error}") from error

    from_paper = names.expand(study)
    stand_ins = {names.dotted(n): table for n, table in profile.stand_ins.items() if n in names}
    for name, value in from_paper.items():
        replaced = [new for old, new in stand_ins.get(name, {}).items() if old == value]
        values[name] = replaced[0] if replaced else value
    literal = names.expand(typed)
    if "data.path" in literal:
        values["data.images"] = None  # the profile's folder belongs to the profile's dataset
    values |= literal

    settings, model_settings = _checked(models, model, layered(recipe, values))
    departures = _remarks(settings, model_settings.inputs()) + models.entry(model).about.departures
    departures += _differences(flatten(recipe) | from_paper, settings)
    return Spec(model, workspace.profile_name, settings, model_settings, departures)


def _checked(
    models: Models, model: str, values: Mapping[str, Any]
) -> tuple[RunSettings, "ModelSettings"]:
    settings = validated(RunSettings, values, f"Settings of {model}")
    model_settings = models.settings(model, settings.model)
    complete = settings.model_copy(update={"model": model_settings.model_dump(mode="json")})
    return complete, model_settings


def _remarks(settings: RunSettings, inputs: tuple[str, ...]) -> list[str]:
    remarks = []
    if settings.vit and settings.vit.frozen:
        remarks.append("The ViT is frozen, not trained end to end.")
        if settings.vit.pretrain == "scratch":
            remarks.append("`scratch` is a frozen random encoder, not one trained from scratch.")
    files = {name: settings.imported.source(name) for name in inputs if name != "pixels"}
    remarks += [f"The input {n} is imported from {Path(f).name}." for n, f in files.items() if f]
    if settings.detector and None in files.values():
        weights = settings.detector.weights
        remarks.append(f"The built-in detector, {Path(weights).name}, stands in for the paper's.")
        if weights.startswith("facebook/detr"):
            remarks[-1] += " It was trained on most of COCO's Karpathy validation and test images."
    if {"grid", "regions"} <= set(files) and files["grid"] != files["regions"]:
        remarks.append(MIXED_EXTRACTORS)
    return remarks


def _differences(paper: dict[str, Any], settings: RunSettings) -> list[str]:
    ours = settings.model_dump(mode="json")
    ours["phases"] = {name: ours["phases"][name] for name in settings.phases_to_run()}
    return [
        f"{short_name(name)} = {shown(value)} (recipe: {shown(paper[name])})"
        for name, value in flatten(ours).items()
        if value != paper[name] and name not in _NOT_DEPARTURES
    ]


def shown(value: Any) -> str:
    """A setting's value as a user would type it."""
    return value if isinstance(value, str) else json.dumps(value)
