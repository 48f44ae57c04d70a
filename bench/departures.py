"""The ways in which a run differs from its paper. `reporting/wording.py` has the sentences."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field

from bench.config.folding import OriginKind
from bench.config.schema import Section


class Changed(Section):
    """A setting that is not the recipe's."""

    kind: Literal["setting"] = "setting"
    name: str
    value: Any
    recipe: Any
    origin: OriginKind | None = None
    place: str = ""
    """Where the value was written when the run was named. Earlier versions kept neither."""


class Variant(Section):
    """A model that extends another."""

    kind: Literal["variant"] = "variant"
    name: str
    parent: str
    values: dict[str, Any]
    """What it sets, with the values that were run."""
    has_code: bool


class Decoding(Section):
    """How a pretrained captioner decodes."""

    kind: Literal["decoding"] = "decoding"
    prompt: str | None
    beam: int
    max_tokens: int
    processor: dict[str, Any]


RemarkKind = Literal[
    # Its subject is a recipe's own words, or the sentence that an earlier version stored.
    "quoted",
    "bare_weights",
    "other_resolution",
    "unused_dropout",
    "frozen_vit",
    "frozen_at_random",
    "imported_input",
    "own_detector",
    "coco_detector",
    "image_graphs",
    "no_image_graphs",
    "caption_graphs",
    "parsed_graphs",
    "authors_weights",
    "trained_elsewhere",
    "hub_commit",
]


class Remark(Section):
    """Any other departure. Its subject is the file, the network or the input that it is about."""

    kind: RemarkKind
    subject: str = ""
    detail: str = ""


Departure = Annotated[Changed | Variant | Decoding | Remark, Field(discriminator="kind")]


def from_sentence(sentence: str) -> dict[str, Any]:
    """Return a departure as it is stored today, from the sentence that a release stored."""
    setting = re.fullmatch(r"([\w.]+) = (.*) \(recipe: (.*)\)", sentence, re.DOTALL)
    if setting is None:
        return {"kind": "quoted", "subject": sentence}
    name, value, recipe = setting.groups()
    return {"kind": "setting", "name": name, "value": value, "recipe": recipe}
