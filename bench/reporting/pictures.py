"""What the figures of single photos are drawn from. Maps are row by row over a square grid."""

import base64
import io
from math import isqrt
from typing import Annotated

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

_LOW, _HIGH = np.array([25, 15, 110, 150]), np.array([255, 225, 0, 215])  # RGBA

Jpeg = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/=]*$")]
"""In base64. It is empty where the photo may not be shown, or is not there."""


class Example(BaseModel):
    """One image's captions, as in FPDT's Fig. 4."""

    image: str
    photo: Jpeg
    references: list[str]
    captions: list[tuple[str, str, float]]
    """A row's label, its caption, and that caption's CIDEr."""
    differs: bool
    """Whether it was chosen because the rows differ on it."""


class Fusion(BaseModel):
    threshold: float
    partners: list[int]
    """Each cell's region, or -1."""


class PhotoFigures(BaseModel):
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


def side(cells: int) -> int:
    return isqrt(cells)


def shade(weights: list[float]) -> str:
    """A PNG with a pixel for each cell, in base64, to lay over light and dark photos alike."""
    values = np.reshape(weights, (side(len(weights)), -1, 1))
    colours = _LOW + (_HIGH - _LOW) * values / max(values.max(), 1e-12)
    data = io.BytesIO()
    Image.fromarray(np.round(colours).astype(np.uint8)).save(data, "PNG")
    return base64.b64encode(data.getvalue()).decode()
