"""Scores as they are stored and shown."""

from bench.storage.files import Document

METRICS = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "METEOR", "ROUGE-L", "CIDEr")


class Scores(Document):
    FORMAT = "scores"

    scores: dict[str, float]
    """On the papers' scale, x100."""
    signature: str
    checks: dict[str, float]
    """Figures that expose a model that ignores the image, or games the reward."""
    images: list[str]
    statistics: dict[str, list[list[float]]]
    """For each metric, a row per image from which the score of any set of images follows."""
