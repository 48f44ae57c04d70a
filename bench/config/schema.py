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
        """What goes into a key."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude=set(without))


def check_multiple(section: Section, whole: str, part: str) -> None:
    """For a validator: one setting must divide another."""
    if (big := getattr(section, whole)) % (small := getattr(section, part)):
        raise ValueError(f"{whole} {big} is not a multiple of {part} {small}")


S = TypeVar("S", bound=BaseModel)


def validated(schema: type[S], values: Mapping[str, Any], where: str) -> S:
    """Check values against a schema, and word each fault for the user who typed it."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            # A phase's location names it twice: by its name, then by its objective.
            name = ".".join(dict.fromkeys(map(str, fault["loc"])))
            if fault["type"] == "extra_forbidden" and len(fault["loc"]) == 1:
                faults.append(str(unknown("name", name, schema.model_fields)).rstrip("."))
            elif fault["type"] in ("value_error", "missing"):
                message = fault["msg"].removeprefix("Value error, ")
                faults.append(f"{name}: {message}" if name else message)
            else:
                faults.append(f"{name}={fault['input']!r:.80}: {fault['msg']}")
        raise UserError(f"{where}: {'; '.join(faults)}") from None
