"""BLEU-1 to BLEU-4, as pycocoevalcap computes them."""

from collections.abc import Collection, Sequence

import numpy as np

from bench.metrics.ngrams import ORDERS, prepared
from bench.metrics.registry import Array, Measurement, Percentage, References

# An image's statistics.
_LENGTH = slice(0, 1)
_REFERENCE_LENGTH = slice(1, 2)
_GRAMS = slice(2, 6)
_MATCHES = slice(6, 10)


class Bleu(Percentage):
    name = "BLEU"
    columns = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4")
    is_official = True
    position = 1

    def score(self, candidates: Sequence[str], references: References) -> Measurement:
        ngrams = prepared(references).ngrams
        lengths, by_order = ngrams.compare(candidates)
        grams = [np.maximum(0, lengths - order) for order in range(ORDERS)]

        # An n-gram counts at most as often as any one reference has it.
        matches = []
        for reference_terms, (terms, found) in zip(ngrams.terms, by_order, strict=True):
            most = np.zeros_like(terms.times)
            np.maximum.at(most, found.term, reference_terms.times[found.reference_term])
            matches.append(np.bincount(terms.caption, np.minimum(terms.times, most), len(lengths)))

        # The reference length is the closest one, and of two that are as close, the shorter.
        gaps = np.abs(ngrams.lengths - lengths[ngrams.image])
        closest_first = np.lexsort((ngrams.lengths, gaps, ngrams.image))
        first_of_image = np.searchsorted(ngrams.image, np.arange(len(lengths)))
        closest = ngrams.lengths[closest_first[first_of_image]]

        table = np.column_stack([lengths, closest, *grams, *matches]).astype(np.float64)
        (scores,) = self.from_sums(table.sum(0, keepdims=True), len(table))
        return Measurement(scores.tolist(), table.tolist())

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
