"""Captions as the store keeps them."""

from typing import Any

from bench.config.settings import Precision
from bench.store.files import Document
from bench.store.formats import Format

OUTSIDE = "outside"
"""The `decoding` of captions that came from someone's file."""


class Predictions(Document):
    FORMAT = Format("predictions")

    captions: dict[str, str]
    """By the images' stored ids."""
    decoding: str
    diagnostics: dict[str, float]
    files: dict[str, str] = {}
    """The file name of each image whose id is a number, which another listing may give another."""
    precision: Precision | None = None
    """The precision of the decoding, where it is known."""
    weights: list[str] = []
    """The checksums of the weights that made them, where those record one."""
    captioner: dict[str, Any] = {}
    """For a pretrained captioner: its name, its prompt, and all the settings of its decoding."""
