"""The models that a workspace can use: the built-in ones, and its own.

A model is `NAME.py` with its recipe, `NAME.yaml`. Listing them imports neither the file nor torch.
`bench.layers.registry` does that, when a model is first needed.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from bench.config.model_code import ModelCode, model_code
from bench.config.overrides import flatten
from bench.config.params import BUNDLED
from bench.config.schema import Count, Section, validated
from bench.config.text import read_yaml
from bench.errors import UserError, unknown

BUILT_IN = BUNDLED / "models"


class About(Section):
    """The part of a recipe that is not settings."""

    version: Literal[1] = 1
    revision: Count = 1
    standing: str = ""
    """Which code it is known to equal, or else what it was written from."""
    baseline: bool = False
    """Whether a profile's `baselines` applies to this model."""
    vocabulary: Count = 10_000
    """The vocabulary size at which `bench models` counts parameters."""
    departures: list[str] = []


@dataclass(frozen=True)
class ModelEntry:
    """One model's files. Each is read once, so that an edit cannot change a running command."""

    name: str
    folder: Path

    @property
    def is_built_in(self) -> bool:
        return self.folder == BUILT_IN

    @property
    def recipe_file(self) -> Path:
        return self.folder / f"{self.name}.yaml"

    @cached_property
    def recipe(self) -> dict[str, Any]:
        return read_yaml(self.recipe_file)

    @cached_property
    def about(self) -> About:
        return validated(About, self.recipe.get("about", {}), f"models/{self.name}.yaml, about")

    @cached_property
    def setting_names(self) -> list[str]:
        """The dotted names of the settings that the recipe gives."""
        return [name for name in flatten(self.recipe) if not name.startswith("about.")]

    @cached_property
    def code(self) -> ModelCode:
        return model_code(self.folder / f"{self.name}.py")

    @cached_property
    def borrowed(self) -> list["ModelEntry"]:
        """The built-in models that a user's model imports."""
        entries = [ModelEntry(name, BUILT_IN) for name in sorted(self.code.built_in)]
        return [entry for entry in entries if entry.recipe_file.is_file()]


class Models:
    def __init__(self, workspace: Path | None = None) -> None:
        self.entries = {name: ModelEntry(name, BUILT_IN) for name in _names_in(BUILT_IN)}
        if workspace is None:
            return
        folder = workspace / "models"
        for name in _names_in(folder):
            files = (folder / f"{name}.yaml", folder / f"{name}.py")
            if name not in self.entries:
                self.entries[name] = ModelEntry(name, folder)
            elif not all(map(_is_copy_of_built_in, files)):
                raise UserError(
                    f"{files[0]} has the name of a built-in model. Rename yours, or to change the "
                    "built-in one, install the checkout with `pip install -e .`."
                )

    def entry(self, name: str) -> ModelEntry:
        if name not in self.entries:
            raise unknown("model", name, self.entries)
        return self.entries[name]


def _names_in(folder: Path) -> list[str]:
    recipes = sorted(folder.glob("[!.]*.yaml"))
    for recipe in recipes:
        if not recipe.stem.isidentifier() or not recipe.with_suffix(".py").is_file():
            raise UserError(f"{recipe} needs a Python module of the same name beside it.")
    return [recipe.stem for recipe in recipes]


def _is_copy_of_built_in(file: Path) -> bool:
    """Tell whether a file is an unchanged copy of a built-in one, today's or a released one."""
    content = file.read_bytes()
    if content == (BUILT_IN / file.name).read_bytes():
        return True
    released = (BUILT_IN / "released.txt").read_text("utf-8").splitlines()
    return f"{hashlib.sha256(content).hexdigest()[:16]} {file.name}" in released
