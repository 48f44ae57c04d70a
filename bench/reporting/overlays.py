"""What is laid over a photo: a map of attention, and the colours of fused boxes."""

import base64
import io
from math import dist, inf

import numpy as np
from PIL import Image

from bench.experiment.pictures import PhotoFigures, side

# In RGBA. Both colours show on light and dark photos alike.
_LOW = np.array([25, 15, 110, 150])
_HIGH = np.array([255, 225, 0, 215])


def shade(weights: list[float]) -> str:
    """Return a PNG in base64, with a pixel for each cell, to lay over a photo."""
    values = np.reshape(weights, (side(len(weights)), -1, 1))
    colours = _LOW + (_HIGH - _LOW) * values / max(values.max(), 1e-12)
    data = io.BytesIO()
    Image.fromarray(np.round(colours).astype(np.uint8)).save(data, "PNG")
    return base64.b64encode(data.getvalue()).decode()


_BOX_COLOURS = (
    *("#e6194b", "#00b050", "#ffe119", "#2457ff", "#ff8c1a"),
    *("#22e0f0", "#f032e6", "#ffffff", "#000000", "#8a5a1e"),
)


def box_colours(figures: PhotoFigures) -> dict[int, tuple[int, str]]:
    """Return the number and the colour of each box that a cell fuses with, at any threshold.

    A colour is used again only when all are, and then for the box that is farthest from its others.
    """
    chosen = sorted({box for fusion in figures.fusion for box in fusion.partners if box >= 0})
    centres: dict[str, list[tuple[float, float]]] = {colour: [] for colour in _BOX_COLOURS}
    looks = {}
    for number, box in enumerate(chosen, 1):
        left, top, right, bottom = figures.boxes[box]
        centre = ((left + right) / 2, (top + bottom) / 2)
        gaps = {
            colour: min((dist(centre, other) for other in others), default=inf)
            for colour, others in centres.items()
        }
        colour = max(gaps, key=gaps.__getitem__)
        centres[colour].append(centre)
        looks[box] = (number, colour)
    return looks
