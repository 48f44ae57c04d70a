"""The registry of model classes. A recipe beside a file is what registers the class in it."""

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from mmengine.registry import Registry

from bench.config.schema import validated
from bench.config.settings import RunSettings
from bench.errors import UserError
from bench.layers.interface import Captioner, Context, ModelSettings
from bench.workspace.models import ModelEntry
from bench.workspace.plugins import import_user_file

MODELS = Registry("model", scope="bench")
"""Classes by the module that defines them, since two workspaces may use one name."""


def model_settings(entry: ModelEntry, values: Mapping[str, Any]) -> ModelSettings:
    """Check the `model` section of a recipe against the model's own schema."""
    return validated(_model_class(entry).Settings, values, f"Settings of {entry.name}")


def settings_of_run(entry: ModelEntry, settings: RunSettings) -> ModelSettings:
    """Return the model's settings in a run. One that is older than a setting has its original."""
    return model_settings(entry, _model_class(entry).Settings.originals() | settings.model)


def build_model(entry: ModelEntry, settings: ModelSettings, context: Context) -> Captioner[Any]:
    # The type is given as a class, because mmengine would import any dotted string.
    config = {"type": _model_class(entry), "settings": settings, "context": context}
    model: Captioner[Any] = MODELS.build(config)
    return model


def _model_class(entry: ModelEntry) -> type[Captioner[Any]]:
    entry = entry.architecture
    if entry.is_built_in:
        module = importlib.import_module(f"bench.zoo.{entry.name}")
    else:
        module = import_user_file(entry.code_file, entry.code)
    name = module.__name__
    if name not in MODELS.module_dict:
        MODELS.register_module(name, module=_captioner_in(module, entry))
    model_class: type[Captioner[Any]] = MODELS.module_dict[name]
    return model_class


def _captioner_in(module: ModuleType, entry: ModelEntry) -> type[Captioner[Any]]:
    classes: set[type[Captioner[Any]]] = set()
    for value in vars(module).values():
        is_model = isinstance(value, type) and issubclass(value, Captioner)
        if is_model and value.__module__ == module.__name__ and hasattr(value, "Settings"):
            classes.add(value)
    if len(classes) != 1:
        raise UserError(
            f"models/{entry.name}.py must define one Captioner with `Settings`; "
            f"it has {len(classes)}."
        )
    return classes.pop()
