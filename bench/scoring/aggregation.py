"""Corpus scores from summed per-image statistics.

BLEU and METEOR are not means of per-image scores, so a resample has to be aggregated afresh. These
formulas serve the bootstrap only. Tests hold them equal to pycocoevalcap's own results.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

# METEOR 1.5's English ranking task, and the weights of exact, stem, synonym and paraphrase matches.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_MATCHERS = np.array([1.0, 0.6, 0.8, 0.6])


def summable(family: str, rows: list[list[float]]) -> Array:
    """[images, counts] whose column sums give the corpus score."""
    table = np.array(rows, np.float64)
    if family == "METEOR":  # a caption that matches in whole adds no chunk to the corpus
        whole = (table[:, 21:23] == table[:, :2]).all(1) & (table[:, 20] == 1)
        table[whole, 20] = 0
    return table


def corpus_scores(sums: Mapping[str, Array], images: int) -> dict[str, Array]:
    """Scores [resamples] on the papers' scale, from each family's sums [resamples, counts]."""
    scores: dict[str, Array] = {}
    for family, counts in sums.items():
        if family == "BLEU":
            scores |= {f"BLEU-{n}": score for n, score in enumerate(_bleu(counts).T, 1)}
        else:
            scores[family] = _meteor(counts) if family == "METEOR" else counts[:, 0] / images
    return {metric: 100 * values for metric, values in scores.items()}


def unmatched_bleu(tables: Sequence[Array]) -> frozenset[str]:
    """Return the BLEU orders for which these per-image counts have not one matching n-gram."""
    if not tables:
        return frozenset()
    matches = np.concatenate(tables)[:, 6:10].sum(0)
    return frozenset(f"BLEU-{n}" for n, count in enumerate(matches, 1) if not count)


def _bleu(counts: Array) -> Array:
    def ratio(above: Array, below: Array) -> Array:
        return (above + 1e-15) / (below + 1e-9)  # pycocoevalcap's guards against zero

    precisions = ratio(counts[:, 6:10], counts[:, 2:6]).cumprod(1) ** (1 / np.arange(1, 5))
    brevity = np.exp(np.minimum(0, 1 - 1 / ratio(counts[:, :1], counts[:, 1:2])))
    return np.asarray(precisions * brevity)


def _meteor(counts: Array) -> Array:
    """Pairs of columns are (candidate, reference): lengths, function words, then each matcher's
    content and function matches. Column 20 counts chunks, and the last pair matched words."""
    lengths, function = counts[:, :2], counts[:, 2:4]
    matches = np.einsum(
        "rmks,m,k->rs", counts[:, 4:20].reshape(-1, 4, 2, 2), _MATCHERS, [_DELTA, 1 - _DELTA]
    )
    with np.errstate(divide="ignore", invalid="ignore"):  # no match at all scores 0
        precision, recall = (matches / (_DELTA * (lengths - function) + (1 - _DELTA) * function)).T
        mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
        penalty = _GAMMA * (counts[:, 20] / counts[:, 21:23].mean(1)) ** _BETA
    return np.asarray(np.nan_to_num(mean * (1 - penalty)))
