"""The types that all settings are made of, and checking values against them."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bench.errors import UserError, unknown

Count = Annotated[int, Field(ge=1, strict=True)]
Whole = Annotated[int, Field(ge=0, strict=True)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Positive = Annotated[float, Field(gt=0, strict=True)]


class Section(BaseModel):
    """A group of settings that refuses unknown names."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    def keyed(self, *without: str) -> dict[str, Any]:
        """Return the settings that go into a key: those off their default, except `without`."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude=set(without))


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
