"""Captions as the store keeps them."""

from bench.storage.files import Document
from bench.storage.formats import Format


class Predictions(Document):
    FORMAT = Format("predictions")

    captions: dict[str, str]
    """By the images' stored ids."""
    decoding: str
    diagnostics: dict[str, float]
    files: dict[str, str] = {}
    """The file name of each image whose id is a number, which another listing may give another."""
