"""Short and dotted setting names, values from the command line, and layering them on a recipe."""

import json
from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

from bench.errors import UserError, unknown
from bench.text import parse_yaml

ALIASES = {
    "pretrain": "vit.pretrain",
    "resolution": "vit.resolution",
    "t": "model.fusion_threshold",
}
COLUMN_SETTINGS = ("data.image_column", "data.caption_column", "data.split_column")
_SHORT_SECTIONS = ("model.", "phases.")
_TEXT_SETTINGS: tuple[str, ...] = ("data.path", "data.images", "vit.pretrain", "detector.weights")
_TEXT_SETTINGS += ("graphs.images", "graphs.captions", *COLUMN_SETTINGS)
_TEXT_SETTINGS += tuple(f"imported.{name}" for name in ("path", "grid", "regions", "boxes"))


class Typed(str):
    """A value as the user typed it. What it means depends on the setting."""


def parse_assignments(assignments: Iterable[str], option: str = "--set") -> dict[str, Typed]:
    values = {}
    for assignment in assignments:
        name, _, value = (part.strip() for part in assignment.partition("="))
        if not name or not value:
            raise UserError(f"{option} takes NAME=VALUE, not {assignment!r}.")
        if name in values:
            raise UserError(f"{option} names {name} twice.")
        values[name] = Typed(value)
    return values


def parse_grid(axes: Iterable[str]) -> dict[str, list[Any]]:
    return {
        name: [Typed(value.strip()) for value in values.split(",") if value.strip()]
        for name, values in parse_assignments(axes, "--grid").items()
    }


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections as dotted names."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def short_name(dotted: str) -> str:
    for section in _SHORT_SECTIONS:
        dotted = dotted.removeprefix(section)
    return dotted


class Names:
    """Every name that one model's settings go by."""

    def __init__(self, owner: str, settings: Mapping[str, Any]) -> None:
        self.owner = owner
        dotted = list(flatten(settings))
        self._names = {short_name(name): name for name in dotted} | {name: name for name in dotted}
        self._names |= {alias: name for alias, name in ALIASES.items() if name in dotted}

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def dotted(self, name: str) -> str:
        if name in self._names:
            return self._names[name]
        if name in ALIASES or name in map(short_name, ALIASES.values()):
            raise UserError(f"{self.owner} has no setting {name!r}.")
        if ending := [
            short_name(n) for n in dict.fromkeys(self._names.values()) if n.endswith(f".{name}")
        ]:
            raise UserError(f"Unknown setting {name!r}. Did you mean {' or '.join(ending)}?")
        raise unknown(f"{self.owner} setting", name, self._names)

    def expand(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Values by dotted name, with typed ones parsed."""
        expanded = {}
        for name, value in flatten(values).items():
            if (dotted := self.dotted(name)) in expanded:
                raise UserError(f"The setting {dotted} is given twice, under two names.")
            if isinstance(value, Typed):
                literal = dotted in _TEXT_SETTINGS and value != "null"
                value = str(value) if literal else parse_yaml(str(value), f"The value of {name}")
            expanded[dotted] = value
        return expanded


def with_own_images(dotted: Mapping[str, Any]) -> dict[str, Any]:
    """Another `data.path` drops the image folder and the columns of the dataset it replaces."""
    dropped = ("data.images", *COLUMN_SETTINGS) if "data.path" in dotted else ()
    return {**dict.fromkeys(dropped), **dotted}


def shown(value: Any) -> str:
    """A setting's value as a user would type it."""
    return value if isinstance(value, str) else json.dumps(value)


def layered(settings: Mapping[str, Any], dotted: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` with values replaced. mmengine takes any name, so `Names` checks them first."""
    from mmengine.config import Config

    config = Config(deepcopy(dict(settings)))
    config.merge_from_dict(dict(dotted))
    merged: dict[str, Any] = config.to_dict()
    return merged
