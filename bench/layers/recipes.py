"""A model's complete settings, from its recipe or from any other values."""

from collections.abc import Mapping
from typing import Any

from bench.config.schema import validated
from bench.config.settings import RunSettings
from bench.layers.interface import ModelSettings
from bench.layers.registry import model_settings
from bench.workspace.models import ModelEntry


def recipe_settings(entry: ModelEntry) -> tuple[RunSettings, ModelSettings]:
    """Return the settings of the published recipe, which names no data."""
    recipe = {name: section for name, section in entry.recipe.items() if name != "about"}
    return checked_settings(entry, {"data": {"path": ""}} | recipe)


def checked_settings(
    entry: ModelEntry, values: Mapping[str, Any]
) -> tuple[RunSettings, ModelSettings]:
    """Check the values, and fill in the defaults of the model's own settings."""
    settings = validated(RunSettings, values, f"Settings of {entry.name}")
    own_settings = model_settings(entry, settings.model)
    complete = settings.model_copy(update={"model": own_settings.model_dump(mode="json")})
    return complete, own_settings
