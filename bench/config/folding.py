"""Folding layers of settings into one value each, which remembers where it came from."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from functools import reduce
from typing import Any, Literal, NamedTuple

from bench.config.schema import MAPPED, mapped_setting
from bench.config.settings import DataSettings, Role

OriginKind = Literal["default", "recipe", "profile", "study", "stand-in", "typed"]


class Origin(NamedTuple):
    kind: OriginKind
    place: str
    """Where a user finds it: a file with the keys that lead to it, or an option."""


DEFAULT = Origin("default", "default")
TYPED = Origin("typed", "--set")


class Layer(NamedTuple):
    origin: Origin
    values: Mapping[str, Any]
    """By dotted name."""


class Folded(NamedTuple):
    value: Any
    origin: Origin
    earlier: "Folded | None"
    """What it has replaced."""


def fold(layers: Iterable[Layer]) -> dict[str, Folded]:
    """Return the last value that any layer gives each setting."""
    folded: dict[str, Folded] = {}
    for origin, values in layers:
        for name, value in values.items():
            whole = mapped_setting(name)
            if whole and whole != name:
                value = _with_entry(folded[whole].value if whole in folded else None, name, value)
                name = whole
            folded[name] = Folded(value, origin, folded.get(name))
    return folded


def _with_entry(mapping: Any, name: str, value: Any) -> dict[str, Any]:
    """Return a reward or losses with one term's weight, or one of its settings, changed."""
    whole = str(mapped_setting(name))
    terms = dict(mapping if isinstance(mapping, Mapping) else MAPPED[whole.rpartition(".")[2]])
    term, _, setting = name.removeprefix(f"{whole}.").partition(".")
    given = terms.get(term, {})
    given = given if isinstance(given, Mapping) else {"weight": given}
    if isinstance(value, Mapping) and not setting:
        return terms | {term: {**given, **value}}
    return terms | {term: {**given, setting or "weight": value}}


def values_of(folded: Mapping[str, Folded]) -> dict[str, Any]:
    return {name: each.value for name, each in folded.items()}


def with_own_layout(dotted: Mapping[str, Any]) -> dict[str, Any]:
    """Return some values, with the dataset's layout reset if they set `data.path`.

    That layout described the dataset that the new path replaces. The values may give another.
    """
    if "data.path" not in dotted:
        return dict(dotted)
    cleared = {}
    for name, field in DataSettings.model_fields.items():
        if Role.LAYOUT in field.metadata:
            cleared[f"data.{name}"] = field.default
    return {**cleared, **dotted}


def nested(settings: Mapping[str, Any], dotted: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of nested settings with the dotted values put in.

    mmengine takes any name, so the caller checks the names with `Names` first.
    """

    from bench.config.engine import Config  # mmengine takes a while to import

    config = Config(deepcopy(dict(settings)))
    config.merge_from_dict({name: v for name, v in dotted.items() if not mapped_setting(name)})
    merged: dict[str, Any] = config.to_dict()

    # mmengine would merge a mapping with the one that it is to replace.
    for name, value in dotted.items():
        whole = mapped_setting(name)
        if whole:
            *path, last = whole.split(".")
            section = reduce(lambda parent, key: parent.setdefault(key, {}), path, merged)
            section[last] = value if name == whole else _with_entry(section.get(last), name, value)
    return merged
