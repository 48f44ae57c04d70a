"""The types that all settings are made of, and checking values against them."""

from collections.abc import Mapping
from inspect import get_annotations
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, model_validator

from bench.config.originals import ORIGINALS
from bench.errors import UserError, unknown

Count = Annotated[int, Field(ge=1, strict=True)]
Whole = Annotated[int, Field(ge=0, strict=True)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Positive = Annotated[float, Field(gt=0, strict=True)]

MAPPED: dict[str, dict[str, Any]] = {"reward": {"CIDEr": 1.0}, "losses": {}}
"""The settings of a phase whose one value is a mapping with any keys, and their defaults."""

STORED = "stored"
"""The context in which a stored document is validated."""


class Section(BaseModel):
    """A group of settings that refuses unknown names."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @classmethod
    def originals(cls) -> dict[str, Any]:
        """Return the original value of each of the fields that captionbench declares."""
        own = cls._users_fields()
        found: dict[str, Any] = {}
        for base in filter(_is_ours, cls.__mro__):
            found = ORIGINALS.get(base.__name__, {}) | found
        return {name: found[name] for name in cls.model_fields if name in found and name not in own}

    def keyed(self, *without: str) -> dict[str, Any]:
        """Return the settings that go into a key: those off their original, except `without`.

        A user's own field has its default for its original. Their code is in the key too, so a
        changed default of theirs gives a new key all the same.
        """
        own = self._users_fields()
        keyed = self.model_dump(mode="json", include=own - set(without), exclude_defaults=True)

        originals = self.originals()
        for name, value in self.model_dump(mode="json", exclude=own | set(without)).items():
            section = getattr(self, name)
            if isinstance(section, Section):
                value = section.keyed()
            if name not in originals or value != originals[name]:
                keyed[name] = value
        return keyed

    @classmethod
    def _users_fields(cls) -> set[str]:
        bases = [base for base in cls.__mro__ if not _is_ours(base)]
        return {name for base in bases for name in get_annotations(base)} & cls.model_fields.keys()

    @model_validator(mode="before")
    @classmethod
    def _fill_stored(cls, values: Any, info: ValidationInfo) -> Any:
        """Give a stored record the original of each setting that it lacks, and not the default."""
        if info.context == STORED and isinstance(values, dict):
            return cls.originals() | values
        return values


def _is_ours(base: type) -> bool:
    return base.__module__.startswith("bench.")


def check_multiple(section: Section, whole: str, part: str) -> None:
    """Raise a validator's `ValueError` unless the setting `part` divides the setting `whole`."""
    whole_value = getattr(section, whole)
    part_value = getattr(section, part)
    if whole_value % part_value != 0:
        raise ValueError(f"{whole} {whole_value} is not a multiple of {part} {part_value}")


S = TypeVar("S", bound=BaseModel)


def validated(schema: type[S], values: Mapping[str, Any], where: str) -> S:
    """Check values against a schema, and word each fault for the user who typed it."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        faults = [_describe_fault(fault, schema) for fault in error.errors()]
        raise UserError(f"{where}: {'; '.join(faults)}") from None


def _describe_fault(fault: Mapping[str, Any], schema: type[BaseModel]) -> str:
    """Return one of pydantic's errors as a phrase that names the setting."""
    # A phase's location names it twice: by its name, then by its objective.
    location = [str(part) for part in fault["loc"]]
    name = ".".join(dict.fromkeys(location))

    if fault["type"] == "extra_forbidden" and len(location) == 1:
        return str(unknown("name", name, schema.model_fields)).rstrip(".")
    if fault["type"] in ("value_error", "missing"):
        message: str = fault["msg"].removeprefix("Value error, ")
        return f"{name}: {message}" if name else message
    return f"{name}={fault['input']!r:.80}: {fault['msg']}"


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values of nested sections as one mapping, by dotted name."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, Mapping) and mapped_setting(f"{prefix}{name}") != f"{prefix}{name}":
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def mapped_setting(name: str) -> str | None:
    """Return the name of the `MAPPED` setting that a name is, or is an entry of."""
    parts = name.split(".")
    place = 2 if parts[0] == "phases" else 1
    if parts[0] != "model" and len(parts) > place and parts[place] in MAPPED:
        return ".".join(parts[: place + 1])
    return None


def diff(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of our settings that the others have too, with another value."""
    return {name: value for name, value in ours.items() if theirs.get(name, value) != value}


def replaced(value: S, /, **changes: Any) -> S:
    """Return a copy with some fields changed. Unlike `model_copy`, this checks the changes."""
    given = {name: getattr(value, name) for name in value.model_fields_set}
    return type(value).model_validate(given | changes, extra="forbid")
