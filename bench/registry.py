"""The models: the built-in ones and a workspace's own. Each is NAME.py with a recipe, NAME.yaml.

Listing them imports nothing. A model's file, and torch with it, is imported on first use.
"""

import importlib
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

from bench import zoo
from bench.config.schema import Count, Section, validated
from bench.errors import UserError, unknown
from bench.source_keys import ModelCode, model_code
from bench.storage.keys import digest, file_checksum
from bench.text import read_yaml

if TYPE_CHECKING:
    from bench.layers import Captioner, Context, ModelSettings

BUILT_IN = Path(zoo.__path__[0])


class About(Section):
    """The part of a recipe that is not settings."""

    version: Literal[1] = 1
    revision: Count = 1
    vocabulary: Count = 10_000
    """The vocabulary size at which `bench models` counts parameters."""
    departures: list[str] = []


@dataclass(frozen=True)
class ModelEntry:
    name: str
    folder: Path

    @cached_property
    def recipe(self) -> dict[str, Any]:
        return read_yaml(self.folder / f"{self.name}.yaml")

    @cached_property
    def about(self) -> About:
        return validated(About, self.recipe.get("about", {}), f"models/{self.name}.yaml, about")

    @cached_property
    def code(self) -> str:
        """For keys: a built-in model's revision, or the syntax trees of a user's files."""
        if self.folder == BUILT_IN:
            # `bench runs` asks for every model's, and parsing all recipes would double its time.
            text = (self.folder / f"{self.name}.yaml").read_text("utf-8")
            (revision,) = re.findall(r"(?m)^  revision: (\d+)", text)
            return f"{self.name}@{revision}"
        code = self._own_code
        revisions = sorted(
            ModelEntry(name, BUILT_IN).code
            for name in code.built_in
            if (BUILT_IN / f"{name}.yaml").is_file()
        )
        # Like a setting at its default, a first revision is left out.
        raised = [revision for revision in revisions if not revision.endswith("@1")]
        return digest(self.about.revision, [*code.trees.values(), *raised])

    @cached_property
    def _own_code(self) -> ModelCode:
        return model_code(self.folder / f"{self.name}.py")

    def import_module(self) -> ModuleType:
        """Import the model's file as it is now, which is the code that its key names."""
        if self.folder == BUILT_IN:
            return importlib.import_module(f"{zoo.__name__}.{self.name}")
        # Edited code gets a package of its own, or a notebook would go on running the old one.
        package = f"bench_workspace_{digest(str(self.folder), self.code)}"
        if package not in sys.modules:
            sys.modules[package] = ModuleType(package)
            sys.modules[package].__path__ = [str(self.folder)]
            importlib.invalidate_caches()
            for file in self._own_code.trees:
                # Python trusts its bytecode while the file keeps its size and its time.
                with suppress(OSError):
                    Path(cache_from_source(str(file))).unlink()
        return importlib.import_module(f"{package}.{self.name}")


class Models:
    def __init__(self, workspace: Path | None = None) -> None:
        self.entries = {f.stem: ModelEntry(f.stem, BUILT_IN) for f in _recipes(BUILT_IN)}
        for recipe in _recipes(workspace / "models") if workspace else []:
            if recipe.stem not in self.entries:
                self.entries[recipe.stem] = ModelEntry(recipe.stem, recipe.parent)
            elif not all(map(_is_built_in, (recipe, recipe.with_suffix(".py")))):
                raise UserError(
                    f"{recipe} has the name of a built-in model. Rename yours, or to change the "
                    "built-in one, install the checkout with `pip install -e .`."
                )

    def entry(self, name: str) -> ModelEntry:
        if name not in self.entries:
            raise unknown("model", name, self.entries)
        return self.entries[name]

    def settings(self, name: str, values: Mapping[str, Any]) -> "ModelSettings":
        return validated(self._model_class(name).Settings, values, f"Settings of {name}")

    def build(self, name: str, settings: "ModelSettings", context: "Context") -> "Captioner[Any]":
        model_class = self._model_class(name)  # as a class: mmengine would import a dotted string
        config = {"type": model_class, "settings": settings, "context": context}
        model: Captioner[Any] = self._registry.build(config)
        return model

    @cached_property
    def _registry(self) -> Any:
        from mmengine.registry import Registry

        return Registry("models", scope="bench")

    def _model_class(self, name: str) -> "type[Captioner[Any]]":
        from bench.layers import Captioner

        if name not in self._registry.module_dict:
            module = self.entry(name).import_module()
            classes = {
                value
                for value in vars(module).values()
                if isinstance(value, type)
                and issubclass(value, Captioner)
                and value.__module__ == module.__name__
                and hasattr(value, "Settings")
            }
            if len(classes) != 1:
                raise UserError(
                    f"models/{name}.py must define one Captioner with `Settings`; "
                    f"it has {len(classes)}."
                )
            self._registry.register_module(name, module=classes.pop())
        model_class: type[Captioner[Any]] = self._registry.module_dict[name]
        return model_class


def _recipes(folder: Path) -> list[Path]:
    recipes = sorted(folder.glob("[!.]*.yaml"))
    for recipe in recipes:
        if not recipe.stem.isidentifier() or not recipe.with_suffix(".py").is_file():
            raise UserError(f"{recipe} needs a Python module of the same name beside it.")
    return recipes


def _is_built_in(file: Path) -> bool:
    """Tell whether a file is an unchanged copy of a built-in one, today's or a released one."""
    if file.read_bytes() == (BUILT_IN / file.name).read_bytes():
        return True
    released = (BUILT_IN / "released.txt").read_text("utf-8").splitlines()
    return f"{file_checksum(file)[:16]} {file.name}" in released
