"""The models that a workspace can use: the built-in ones, and its own.

A model is `NAME.py` with its recipe, `NAME.yaml`. A recipe that `extends` another model gives only
what differs, and needs no code of its own. Listing the models imports neither their code nor torch.
`bench.layers.registry` does that, when a model is first needed.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from bench.config.folding import nested
from bench.config.overrides import in_recipe
from bench.config.params import BUNDLED
from bench.config.schema import Count, Section, flatten, validated
from bench.config.text import read_yaml
from bench.errors import UserError, unknown
from bench.workspace.code import ModelCode, model_code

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
    earlier: dict[str, Any] = {}
    """Values that the recipe used to have, by their full names. Runs that took one are outdated."""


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

    @property
    def code_file(self) -> Path:
        return self.folder / f"{self.name}.py"

    @cached_property
    def _written(self) -> dict[str, Any]:
        return read_yaml(self.recipe_file)

    @cached_property
    def lineage(self) -> list["ModelEntry"]:
        """The models that it extends, from the first ancestor on, and last of all itself."""
        lineage = [self]
        while lineage[0]._written.get("extends") is not None:
            name = str(lineage[0]._written["extends"])
            if name in [entry.name for entry in lineage]:
                raise UserError(f"models/{self.name}.yaml extends itself, through {name}.")
            built_in = _names_in(BUILT_IN)
            known = [*built_in, *_names_in(self.folder)]
            if name not in known:
                raise unknown(f"model that models/{lineage[0].name}.yaml extends:", name, known)
            lineage.insert(0, ModelEntry(name, BUILT_IN if name in built_in else self.folder))
        return lineage

    @property
    def architecture(self) -> "ModelEntry":
        """The model whose code it runs: itself, or else the nearest ancestor that has some."""
        return next(entry for entry in reversed(self.lineage) if entry.code_file.is_file())

    @property
    def own_changes(self) -> dict[str, Any]:
        """The settings that it gives on top of the model that it extends, by dotted name."""
        if len(self.lineage) == 1:
            return {}
        given = {name: v for name, v in self._written.items() if name not in ("about", "extends")}
        return in_recipe(given, self.lineage[-2].recipe)

    @cached_property
    def recipe(self) -> dict[str, Any]:
        """The whole recipe, with all that it takes over from other models."""
        if len(self.lineage) == 1:
            return self._written
        parent = self.lineage[-2]
        inherited = {name: part for name, part in parent.recipe.items() if name != "about"}
        new_sections: dict[str, Any] = {
            name: {} for name, part in self._written.items() if part == {}
        }
        recipe = nested(new_sections | inherited, self.own_changes)

        # The parent's revision is its own, and a variant is not known to equal any original.
        about = parent.about.model_dump(exclude={"revision"})
        about["standing"] = f"A variant of {parent.name}"
        own = validated(About, self._written.get("about", {}), f"models/{self.name}.yaml, about")
        about |= own.model_dump(exclude_unset=True)
        about["departures"] = own.departures
        return recipe | {"about": about}

    @cached_property
    def about(self) -> About:
        return validated(About, self.recipe.get("about", {}), f"models/{self.name}.yaml, about")

    @cached_property
    def setting_names(self) -> list[str]:
        """The dotted names of the settings that the recipe gives."""
        return [name for name in flatten(self.recipe) if not name.startswith("about.")]

    @cached_property
    def derived(self) -> dict[type, Any]:
        """What others have worked out from these files, by its type."""
        return {}

    @cached_property
    def code(self) -> ModelCode:
        return model_code(self.code_file)

    @property
    def users_files(self) -> list[Path]:
        """The workspace's files that it needs: the recipes of its lineage, and their code."""
        files = []
        for entry in self.lineage:
            if not entry.is_built_in:
                files.append(entry.recipe_file)
                files += entry.code.trees
        return files

    @cached_property
    def borrowed(self) -> list["ModelEntry"]:
        """The built-in models that a user's model imports."""
        names = {name.split(".")[2] for name in self.code.ours if name.startswith("bench.zoo.")}
        entries = [ModelEntry(name, BUILT_IN) for name in sorted(names)]
        return [entry for entry in entries if entry.recipe_file.is_file()]


class Models:
    def __init__(self, workspace: Path | None = None) -> None:
        self.root = workspace or Path()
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
                    f"{files[0]} has the name of a built-in model. Rename yours, or delete it if "
                    "it is an earlier release's copy. To change the built-in one, install the "
                    "checkout with `pip install -e .`."
                )

    def entry(self, name: str) -> ModelEntry:
        if name not in self.entries:
            raise unknown("model", name, self.entries)
        return self.entries[name]


def _names_in(folder: Path) -> list[str]:
    recipes = sorted(folder.glob("[!.]*.yaml"))
    for recipe in recipes:
        has_code = recipe.with_suffix(".py").is_file() or read_yaml(recipe).get("extends")
        if not recipe.stem.isidentifier() or not has_code:
            raise UserError(
                f"{recipe} needs a Python module of the same name beside it, or a line such as "
                "`extends: cptr`. Its name may have letters, digits and underscores."
            )
    return [recipe.stem for recipe in recipes]


def _is_copy_of_built_in(file: Path) -> bool:
    """Tell whether a file is a built-in one, as in the checkout or in a copy of it."""
    built_in = BUILT_IN / file.name
    return file.is_file() and file.read_bytes() == built_in.read_bytes()
