"""Finding a model's class, checking its settings, and building it."""

from collections.abc import Mapping
from typing import Any

from bench.config.schema import replaced, validated
from bench.config.settings import RunSettings
from bench.errors import UserError
from bench.layers.interface import Captioner, Context, ModelSettings
from bench.layers.kernels import use_quick_kernels
from bench.workspace.models import ModelEntry
from bench.workspace.plugins import Plugins

MODELS: Plugins[Captioner[Any]] = Plugins("model", Captioner, "bench.zoo", "models")  # type: ignore[type-abstract]


def model_settings(entry: ModelEntry, values: Mapping[str, Any]) -> ModelSettings:
    """Check the `model` section of a recipe against the model's own schema."""
    return validated(_model_class(entry).Settings, values, f"Settings of {entry.name}")


def settings_of_run(entry: ModelEntry, settings: RunSettings) -> ModelSettings:
    """Return the model's settings in a run. One that is older than a setting has its original."""
    return model_settings(entry, _model_class(entry).Settings.originals() | settings.model)


def build_model(entry: ModelEntry, settings: ModelSettings, context: Context) -> Captioner[Any]:
    """Return a new model with these settings."""
    model = _model_class(entry)(settings=settings, context=context)
    use_quick_kernels(model)
    return model


def _model_class(entry: ModelEntry) -> type[Captioner[Any]]:
    entry = entry.architecture
    code = None if entry.is_built_in else entry.code
    found = MODELS.classes_in(entry.code_file, code)
    classes = [each for each in found if hasattr(each, "Settings")]
    if len(classes) != 1:
        raise UserError(
            f"models/{entry.name}.py must define one Captioner with `Settings`; "
            f"it has {len(classes)}."
        )
    return classes[0]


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
    complete = replaced(settings, model=own_settings.model_dump(mode="json"))
    return complete, own_settings
