"""The registry of model classes. A recipe beside a file is what registers the class in it."""

import importlib
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import Any

from mmengine.registry import Registry

from bench.config.models import ModelEntry
from bench.config.schema import validated
from bench.errors import UserError
from bench.layers.interface import Captioner, Context, ModelSettings
from bench.store.chain import code_key
from bench.store.keys import digest

MODELS = Registry("model", scope="bench")
"""Classes by the module that defines them, since two workspaces may use one name."""


def model_settings(entry: ModelEntry, values: Mapping[str, Any]) -> ModelSettings:
    """Check the `model` section of a run's settings against the model's own schema."""
    return validated(_model_class(entry).Settings, values, f"Settings of {entry.name}")


def build_model(entry: ModelEntry, settings: ModelSettings, context: Context) -> Captioner[Any]:
    # The type is given as a class, because mmengine would import any dotted string.
    config = {"type": _model_class(entry), "settings": settings, "context": context}
    model: Captioner[Any] = MODELS.build(config)
    return model


def _model_class(entry: ModelEntry) -> type[Captioner[Any]]:
    package = "bench.zoo" if entry.is_built_in else _workspace_package(entry)
    name = f"{package}.{entry.name}"
    if name not in MODELS.module_dict:
        MODELS.register_module(name, module=_captioner_in(importlib.import_module(name), entry))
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


def _workspace_package(entry: ModelEntry) -> str:
    """Return a package from which the model's files import as they are now, as its key has them."""
    # Edited code gets a package of its own, or a notebook would go on running the old one.
    package = f"bench_workspace_{digest(str(entry.folder), code_key(entry))}"
    if package not in sys.modules:
        sys.modules[package] = ModuleType(package)
        sys.modules[package].__path__ = [str(entry.folder)]
        importlib.invalidate_caches()
        for file in entry.code.trees:
            # Python trusts its bytecode while the file keeps its size and its time.
            with suppress(OSError):
                Path(cache_from_source(str(file))).unlink()
    return package
