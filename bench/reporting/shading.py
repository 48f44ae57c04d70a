"""A map of weights as a picture."""

import base64
import io

import numpy as np
from PIL import Image

from bench.runs.pictures import side

_LOW, _HIGH = np.array([25, 15, 110, 150]), np.array([255, 225, 0, 215])  # RGBA


def shade(weights: list[float]) -> str:
    """A PNG with a pixel for each cell, in base64, to lay over light and dark photos alike."""
    values = np.reshape(weights, (side(len(weights)), -1, 1))
    colours = _LOW + (_HIGH - _LOW) * values / max(values.max(), 1e-12)
    data = io.BytesIO()
    Image.fromarray(np.round(colours).astype(np.uint8)).save(data, "PNG")
    return base64.b64encode(data.getvalue()).decode()
