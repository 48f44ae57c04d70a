"""Scores as the store keeps them."""

from collections.abc import Iterable

from bench.doubts import AS_IS, Doubt
from bench.store.files import Document
from bench.store.formats import Format

OFFICIAL_COLUMNS = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "METEOR", "ROUGE-L", "CIDEr")
"""The columns of the official COCO evaluation, which every run is scored on."""


class Scores(Document):
    FORMAT = Format("scores")

    scores: dict[str, float]
    """On the papers' scale, x100."""
    signature: str
    checks: dict[str, float]
    """Figures that expose a model that ignores the image, or games the reward."""
    images: list[str]
    statistics: dict[str, list[list[float]]]
    """For each metric, a row per image from which the score of any set of images follows."""
    shuffled: list[float] = []
    """For our own runs: each image's CIDEr with another image's caption."""
    weights: list[str] = []
    """Those of the captions that were scored."""

    def marked(self, doubts: Iterable[Doubt]) -> "Scores":
        """Return the scores with a signature that says so if any of these doubts was overridden."""
        if not any(doubt.stops for doubt in doubts):
            return self
        return self.model_copy(update={"signature": f"{self.signature}|{AS_IS}"})

    def joined(self, other: "Scores") -> "Scores":
        """Return these scores with the metrics of another result for the same images."""
        update = {
            "scores": self.scores | other.scores,
            "statistics": self.statistics | other.statistics,
            "signature": "|".join(filter(None, [self.signature, other.signature])),
        }
        return self.model_copy(update=update)
