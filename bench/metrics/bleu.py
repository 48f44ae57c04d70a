"""BLEU-1 to BLEU-4, as pycocoevalcap computes them."""

from collections.abc import Collection, Sequence

import numpy as np
from pycocoevalcap.bleu.bleu_scorer import BleuScorer

from bench.metrics.registry import METRICS, Array, Measurement, Percentage, References

# An image's statistics.
_LENGTH = slice(0, 1)
_REFERENCE_LENGTH = slice(1, 2)
_GRAMS = slice(2, 6)
_MATCHES = slice(6, 10)


@METRICS.register_module("BLEU")
class Bleu(Percentage):
    columns = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4")
    is_official = True
    position = 1

    def score(self, candidates: Sequence[str], references: References) -> Measurement:
        scorer = BleuScorer(n=4)
        for pair in zip(candidates, references, strict=True):
            scorer += pair
        scores, _ = scorer.compute_score(option="closest")

        statistics = []
        for counts in scorer.ctest:
            length = counts["testlen"]
            _, closest = min((abs(other - length), other) for other in counts["reflen"])
            statistics.append([length, closest, *counts["guess"], *counts["correct"]])
        return Measurement(scores, statistics)

    @staticmethod
    def from_sums(sums: Array, images: int) -> Array:
        precisions = _guarded_ratio(sums[:, _MATCHES], sums[:, _GRAMS])
        geometric_means = precisions.cumprod(1) ** (1 / np.arange(1, 5))
        length_ratio = _guarded_ratio(sums[:, _LENGTH], sums[:, _REFERENCE_LENGTH])
        brevity_penalty = np.exp(np.minimum(0, 1 - 1 / length_ratio))
        return np.asarray(geometric_means * brevity_penalty)

    @staticmethod
    def zero_columns(table: Array) -> Collection[str]:
        matches = table[:, _MATCHES].sum(0)
        return [column for column, count in zip(Bleu.columns, matches, strict=True) if not count]


def _guarded_ratio(above: Array, below: Array) -> Array:
    """Divide with pycocoevalcap's guards against zero."""
    return (above + 1e-15) / (below + 1e-9)
