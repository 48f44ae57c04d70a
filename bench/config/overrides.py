"""Settings as users name and type them: short and dotted names, `--set`, `--grid`, recipe files."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from bench.config.schema import Section, flatten, mapped_setting, validated
from bench.config.settings import RunSettings, takes_text
from bench.config.text import parse_yaml, read_yaml
from bench.errors import UserError, unknown

ALIASES = {
    "pretrain": "vit.pretrain",
    "resolution": "vit.resolution",
    "t": "model.fusion_threshold",
}
_SHORT_SECTIONS = ("model.", "phases.")


class Typed(str):
    """A value as the user typed it. What it means depends on the setting."""


def parse_assignments(assignments: Iterable[str], option: str = "--set") -> dict[str, Typed]:
    """Return the values of `NAME=VALUE` arguments, by name. Errors mention `option`."""
    values = {}
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        name = name.strip()
        value = value.strip()
        if not name or not value:
            raise UserError(f"{option} takes NAME=VALUE, not {assignment!r}.")
        if name in values:
            raise UserError(f"{option} names {name} twice.")
        values[name] = Typed(value)
    return values


def parse_grid(axes: Iterable[str]) -> dict[str, list[Any]]:
    """Return the values of `NAME=A,B,C` arguments, as a list for each name."""
    grid = {}
    for name, listed in parse_assignments(axes, "--grid").items():
        values = [""]
        depth = 0  # a comma inside a list or a mapping is part of that value
        for character in listed:
            depth += (character in "[{") - (character in "]}")
            if character == "," and depth <= 0:
                values.append("")
            else:
                values[-1] += character
        grid[name] = [Typed(value.strip()) for value in values if value.strip()]
    return grid


def as_typed(value: Any) -> Typed:
    """Return a Python value as it would be typed on the command line."""
    if isinstance(value, str | os.PathLike):
        return Typed(os.fspath(value))
    if hasattr(value, "tolist"):  # one of NumPy's numbers or arrays
        value = value.tolist()
    try:
        return Typed(json.dumps(value))
    except TypeError:
        raise UserError(f"{value!r:.80} cannot be the value of a setting.") from None


def short_name(dotted: str) -> str:
    """Return a dotted name without the `model.` or `phases.` that a user may leave out."""
    for section in _SHORT_SECTIONS:
        dotted = dotted.removeprefix(section)
    return dotted


class Names:
    """Every name that one model's settings go by."""

    def __init__(self, owner: str, settings: Mapping[str, Any]) -> None:
        self.owner = owner
        dotted_names = list(flatten(settings))

        # Where two spellings clash, an alias wins over a dotted name, and that over a short one.
        self._names: dict[str, str] = {}
        for dotted in dotted_names:
            self._names[short_name(dotted)] = dotted
        for dotted in dotted_names:
            self._names[dotted] = dotted
        for alias, dotted in ALIASES.items():
            if dotted in dotted_names:
                self._names[alias] = dotted

    def __contains__(self, name: str) -> bool:
        return (mapped_setting(name) or name) in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def dotted(self, name: str) -> str:
        """Return a setting's full dotted name. An unknown name is refused, with a suggestion."""
        if name in self._names:
            return self._names[name]
        whole = mapped_setting(name)
        if whole in self._names:
            return self._names[whole] + name.removeprefix(whole)

        # Such a name is right for some other model, so it is no misspelling.
        if name in ALIASES or name in map(short_name, ALIASES.values()):
            raise UserError(f"{self.owner} has no setting {name!r}.")

        # The user may have left out a section, as with `lr` for `xe.lr`.
        suggestions = []
        for dotted in dict.fromkeys(self._names.values()):
            if dotted.endswith(f".{name}"):
                suggestions.append(short_name(dotted))
        if suggestions:
            raise UserError(f"Unknown setting {name!r}. Did you mean {' or '.join(suggestions)}?")
        raise unknown(f"{self.owner} setting", name, self._names)

    def expand(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values by dotted name, with those that the user typed parsed."""
        expanded = {}
        for name, value in flatten(values).items():
            dotted = self.dotted(name)
            if dotted in expanded:
                raise UserError(f"The setting {dotted} is given twice, under two names.")

            if not isinstance(value, Typed):
                expanded[dotted] = value
            elif takes_text(dotted) and value != "null":
                expanded[dotted] = str(value)
            else:
                expanded[dotted] = parse_yaml(str(value), f"The value of {name}")
        return expanded


def shown(value: Any) -> str:
    """Return a setting's value as a user would type it."""
    return value if isinstance(value, str) else json.dumps(value)


def in_recipe(values: Mapping[str, Any], recipe: Mapping[str, Any]) -> dict[str, Any]:
    """Return values by dotted name, for a recipe that need not have them yet.

    A name that is in no section of a recipe, and in none of this one's phases, is the model's own.
    """
    dotted = {}
    for name, value in flatten(values).items():
        section = name.split(".")[0]
        if name in ALIASES:
            name = ALIASES[name]
        elif section in recipe.get("phases", {}):
            name = f"phases.{name}"
        elif section not in RunSettings.model_fields:
            name = f"model.{name}"
        if name in dotted:
            raise UserError(f"The setting {name} is given twice, under two names.")
        dotted[name] = value
    return dotted


class RecipeFile(Section):
    version: Literal[1] = 1
    model: str
    profile: str | None = None
    set: dict[str, Any] = {}
    """Literal values, on top of the model's recipe and the profile."""

    @classmethod
    def named(cls, name: str, root: Path = Path()) -> Self:
        """Read the recipe if `name` is a YAML file, and else take `name` for a model's name."""
        if name.lower().endswith((".yaml", ".yml")):
            return validated(cls, read_yaml(root / name), name)
        return cls(model=name)

    def text(self) -> str:
        """Return the recipe as the text of a YAML file."""
        # Each value is written as JSON, which YAML reads, and which is far quicker to write.
        lines = []
        for name, value in self:
            if name != "set":
                lines.append(f"{name}: {json.dumps(value)}")

        lines.append("set:" if self.set else "set: {}")
        for name, value in self.set.items():
            lines.append(f"  {name}: {json.dumps(value, ensure_ascii=False)}")
        return "\n".join(lines) + "\n"
