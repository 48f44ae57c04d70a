"""What the examples and the figures of single photos are drawn from."""

from math import isqrt
from typing import Annotated

from pydantic import Field

from bench.store.files import Document, Format, Frozen

Jpeg = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/=]*$")]
"""In base64. It is empty where the photo may not be shown, or is not there."""


MOST_REFERENCES = 5


class Example(Frozen):
    """One image's captions, as in FPDT's Fig. 4."""

    image: str
    photo: Jpeg = ""
    references: list[str]
    captions: list[tuple[int, str, float]]
    """A row's place, its caption, and that caption's CIDEr."""
    differs: bool
    """Whether it was chosen because the rows differ on it."""


class Fusion(Frozen):
    threshold: float
    partners: list[int]
    """Each cell's region, or -1."""


class PhotoFigures(Frozen):
    """One photo's maps, each of them row by row over a square grid."""

    image: str
    photo: Jpeg = ""
    caption: str
    words: list[tuple[str, list[float]]] = []
    """CPTR's Fig. 3: each word's attention."""
    patch: int = 0
    layers: dict[int, list[list[float]]] = {}
    """CPTR's Fig. 2: that patch's attention in some encoder layers, for each head."""
    boxes: list[tuple[float, float, float, float]] = []
    fusion: list[Fusion] = []

    @property
    def is_empty(self) -> bool:
        return not (self.words or self.layers or self.fusion)


def side(cells: int) -> int:
    """Return the length of the side of a square map."""
    return isqrt(cells)


class Figures(Document):
    """The figures of one run, without their photos, or the error that prevented them."""

    FORMAT = Format("figures")

    photos: list[PhotoFigures] = []
    missing: str = ""
