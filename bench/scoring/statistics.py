"""Intervals and paired tests that cover the choice of images and, given several, of seeds.

The variance over images comes from a seeded bootstrap. The variance over seeds is the sample
variance of their scores: a bootstrap over three seeds would be far too narrow. Their sum gets a t
distribution with Welch-Satterthwaite degrees of freedom.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from bench.errors import UserError
from bench.progress import progress_bar
from bench.scoring.aggregation import Array, corpus_scores, summable, unmatched_bleu
from bench.scoring.scores import Difference, Estimate, Scores

RESAMPLES = 10_000
CONFIDENCE = 0.95
_CELLS_AT_ONCE = 2**21
_NO_VARIANCE = 1e-10
"""Below this lies only rounding, and what pycocoevalcap's guards against zero add to BLEU."""


class Variance(NamedTuple):
    value: float
    freedom: int


@dataclass(frozen=True)
class Resampled:
    """One system: each seed's scores, and their mean on each resample of the images."""

    images: list[str]
    seeds: dict[str, list[float]]
    resamples: dict[str, Array]
    unmatched: frozenset[str] = frozenset()
    """The BLEU orders at which no n-gram matches. They are 0, but for pycocoevalcap's guards."""

    def seed_variances(self, metric: str) -> list[Variance]:
        return [] if metric in self.unmatched else _over_seeds(self.seeds[metric])


def resample(seeds: Sequence[Scores], resamples: int = RESAMPLES) -> Resampled:
    """Systems with the same images get the same resamples, which is what pairs them."""
    images = sorted(seeds[0].images)
    if any(sorted(seed.images) != images for seed in seeds):
        raise UserError("The seeds of one system must cover the same images.")
    tables = {
        (index, family): summable(family, rows)[np.argsort(seed.images)]
        for index, seed in enumerate(seeds)
        for family, rows in seed.statistics.items()
    }
    edges = np.cumsum([table.shape[1] for table in tables.values()])[:-1]
    parts = np.split(_resampled_sums(np.hstack(list(tables.values())), resamples), edges, axis=1)
    sums = dict(zip(tables, parts, strict=True))
    each = [
        corpus_scores({family: sums[index, family] for family in seed.statistics}, len(images))
        for index, seed in enumerate(seeds)
    ]
    means = {metric: np.mean([scores[metric] for scores in each], 0) for metric in each[0]}
    unmatched = unmatched_bleu([table for (_, name), table in tables.items() if name == "BLEU"])
    return Resampled(
        images,
        {metric: [seed.scores[metric] for seed in seeds] for metric in each[0]},
        means | dict.fromkeys(unmatched, np.zeros(resamples)),
        unmatched,
    )


def _resampled_sums(table: Array, resamples: int) -> Array:
    rng, count = np.random.default_rng(0), len(table)
    size, sums = max(1, _CELLS_AT_ONCE // count), []
    with progress_bar("Resampling", resamples, "resample") as bar:
        for start in range(0, resamples, size):
            rows = min(size, resamples - start)
            draws = rng.integers(count, size=(rows, count)) + count * np.arange(rows)[:, None]
            weights = np.bincount(draws.ravel(), minlength=rows * count).reshape(rows, count)
            sums.append(weights.astype(np.float64) @ table)
            bar.update(rows)
    return np.concatenate(sums)


def estimates(system: Resampled) -> dict[str, Estimate]:
    found = {}
    for metric, seeds in system.seeds.items():
        score, low, high = float(np.mean(seeds)), None, None
        if len(system.images) > 1:
            variances = [_over_images(system.resamples[metric], system)]
            variances += system.seed_variances(metric)
            interval = welch(score, variances)
            low, high = max(0.0, interval.low), min(interval.high, _highest(metric, score))
        deviation = float(np.std(seeds, ddof=1)) if seeds[1:] else None
        found[metric] = Estimate(score=score, low=low, high=high, deviation=deviation)
    return found


def _highest(metric: str, score: float) -> float:
    """Of the metric's scale, which rounding can put a perfect score just above."""
    return max(score, 1000.0 if metric == "CIDEr" else 100.0)


def differences(
    first: Resampled, second: Resampled, confidence: float = CONFIDENCE
) -> dict[str, Difference]:
    """First minus second: paired over images, and independent over seeds."""
    if first.images != second.images or len(first.images) < 2:
        raise UserError("A paired comparison needs the same images on both sides, two or more.")
    found = {}
    for metric, ours in first.seeds.items():
        theirs = second.seeds[metric]
        variances = [_over_images(first.resamples[metric] - second.resamples[metric], first)]
        variances += first.seed_variances(metric) + second.seed_variances(metric)
        found[metric] = welch(float(np.mean(ours) - np.mean(theirs)), variances, confidence)
    return found


def gain_over_shuffled(seeds: Sequence[Scores]) -> Difference | None:
    """CIDEr minus CIDEr with the images shuffled, paired over images. None for outside captions."""
    if len(seeds[0].shuffled) < 2:
        return None
    gains = 100 * np.array([np.ravel(s.statistics["CIDEr"]) - s.shuffled for s in seeds])
    images = gains.mean(0)
    over_images = Variance(float(images.var(ddof=1)) / len(images), len(images) - 1)
    return welch(float(images.mean()), [over_images, *_over_seeds(gains.mean(1).tolist())])


def _over_images(resamples: Array, system: Resampled) -> Variance:
    count = len(system.images)  # a bootstrap's variance is too small by (n - 1) / n
    return Variance(float(resamples.var(ddof=1)) * count / (count - 1), count - 1)


def _over_seeds(scores: Sequence[float]) -> list[Variance]:
    count = len(scores)
    return [Variance(float(np.var(scores, ddof=1)) / count, count - 1)] if count > 1 else []


def welch(
    value: float, variances: Sequence[Variance], confidence: float = CONFIDENCE
) -> Difference:
    """The interval around a value, and the two-sided p-value against zero."""
    total = sum(variance.value for variance in variances)
    if total < _NO_VARIANCE:  # a sample that does not vary is no evidence of anything
        return Difference(difference=value, low=value, high=value, p=1.0)
    freedom = total**2 / sum(variance.value**2 / variance.freedom for variance in variances)
    half = float(stdtrit(freedom, (1 + confidence) / 2)) * sqrt(total)
    p = 2 * float(stdtr(freedom, -abs(value) / sqrt(total)))
    return Difference(difference=value, low=value - half, high=value + half, p=p)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding among them stays at the test's level."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return [float(p) for p in np.minimum(adjusted, 1)[np.argsort(order)]]
