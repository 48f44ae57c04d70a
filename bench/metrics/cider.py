"""CIDEr-D, as pycocoevalcap computes it. It needs no Java, so validation uses it too."""

from collections.abc import Sequence

from pycocoevalcap.cider.cider_scorer import CiderScorer

from bench.metrics.registry import METRICS, Metric, References


@METRICS.register_module("CIDEr")
class Cider(Metric):
    is_official = True
    position = 4
    lower_bound = 0.0
    upper_bound = 1000.0

    def per_image(self, candidates: Sequence[str], references: References) -> list[float]:
        """The document frequencies come from these references."""
        scorer = CiderScorer()
        for pair in zip(candidates, references, strict=True):
            scorer += pair
        _, scores = scorer.compute_score()
        return [float(score) for score in scores]


def cider(candidates: Sequence[str], references: References) -> float:
    """Return the CIDEr of tokenized captions, on the papers' scale."""
    return 100 * sum(Cider().per_image(candidates, references)) / len(candidates)
