"""What the figures of single photos are drawn from. Maps are row by row over a square grid."""

from math import isqrt
from typing import Annotated

from pydantic import Field

from bench.store.files import Frozen

Jpeg = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/=]*$")]
"""In base64. It is empty where the photo may not be shown, or is not there."""


class Example(Frozen):
    """One image's captions, as in FPDT's Fig. 4."""

    image: str
    photo: Jpeg
    references: list[str]
    captions: list[tuple[str, str, float]]
    """A row's label, its caption, and that caption's CIDEr."""
    differs: bool
    """Whether it was chosen because the rows differ on it."""


class Fusion(Frozen):
    threshold: float
    partners: list[int]
    """Each cell's region, or -1."""


class PhotoFigures(Frozen):
    image: str
    photo: Jpeg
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


class Figures(Frozen):
    """The figures of one run, or the reason why it has none."""

    photos: list[PhotoFigures] = []
    missing: str = ""


def side(cells: int) -> int:
    """Return the length of the side of a square map."""
    return isqrt(cells)
