"""A map of weights as a picture."""

import base64
import io

import numpy as np
from PIL import Image

from bench.experiment.pictures import side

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
