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
from bench.evidence.estimates import Difference, Estimate
from bench.metrics.registry import METRICS, Array, Metric, columns_of
from bench.progress import progress_bar
from bench.store.scores import Scores

RESAMPLES = 10_000
CONFIDENCE = 0.95
_CELLS_AT_ONCE = 2**21
_NO_VARIANCE = 1e-10
"""Below this lies only rounding, and what pycocoevalcap's guards against zero add to BLEU."""


class Variance(NamedTuple):
    """The variance of a mean, and its degrees of freedom."""

    value: float
    freedom: int


class Sample(NamedTuple):
    """One system on one metric."""

    seeds: list[float]
    """Each seed's score."""
    resamples: Array
    """The mean over the seeds, on each resample of the images."""
    upper_bound: float
    is_zero: bool
    """Whether the score is 0 but for a guard against dividing by zero, which is no variance."""

    def seed_variances(self) -> list[Variance]:
        return [] if self.is_zero else _over_seeds(self.seeds)


@dataclass(frozen=True)
class Resampled:
    """One system, on each metric."""

    images: list[str]
    samples: dict[str, Sample]


def resample(seeds: Sequence[Scores], resamples: int = RESAMPLES) -> Resampled:
    """Bootstrap a system's images. Systems with the same images get the same resamples."""
    images = sorted(seeds[0].images)
    if any(sorted(seed.images) != images for seed in seeds):
        raise UserError("The seeds of one system must cover the same images.")
    registered = METRICS.members()
    metrics = {name: registered.get(name, Metric) for name in seeds[0].statistics}

    # All metrics and seeds are resampled in one product, which is far quicker than one for each.
    tables = {}
    for place, seed in enumerate(seeds):
        order = np.argsort(seed.images)
        for name, metric in metrics.items():
            tables[name, place] = metric.summable(seed.statistics[name])[order]
    joined = _resampled_sums(np.hstack(list(tables.values())), resamples)
    edges = np.cumsum([table.shape[1] for table in tables.values()])[:-1]
    sums = dict(zip(tables, np.split(joined, edges, axis=1), strict=True))

    samples = {}
    for name, metric in metrics.items():
        places = range(len(seeds))
        by_seed = [metric.from_sums(sums[name, place], len(images)) for place in places]
        means = 100 * np.mean(by_seed, axis=0)  # [resamples, columns]
        zeros = metric.zero_columns(np.concatenate([tables[name, place] for place in places]))
        for index, column in enumerate(columns_of(name, metric)):
            samples[column] = Sample(
                seeds=[seed.scores[column] for seed in seeds],
                resamples=np.zeros(resamples) if column in zeros else means[:, index],
                upper_bound=metric.upper_bound,
                is_zero=column in zeros,
            )
    return Resampled(images, samples)


def _resampled_sums(table: Array, resamples: int) -> Array:
    """Return [resamples, counts]: the column sums of rows that are drawn with replacement."""
    rng = np.random.default_rng(0)
    images = len(table)
    at_once = max(1, _CELLS_AT_ONCE // images)
    sums = []
    with progress_bar("Resampling", resamples, "resample") as bar:
        for start in range(0, resamples, at_once):
            rows = min(at_once, resamples - start)
            draws = rng.integers(images, size=(rows, images)) + images * np.arange(rows)[:, None]
            times_drawn = np.bincount(draws.ravel(), minlength=rows * images).reshape(rows, images)
            sums.append(times_drawn.astype(np.float64) @ table)
            bar.update(rows)
    return np.concatenate(sums)


def estimates(system: Resampled) -> dict[str, Estimate]:
    """Return each metric's score, or its mean over the seeds, with its interval."""
    found = {}
    for metric, sample in system.samples.items():
        score = float(np.mean(sample.seeds))
        deviation = float(np.std(sample.seeds, ddof=1)) if len(sample.seeds) > 1 else None
        low = high = None
        if len(system.images) > 1:
            variances = [_over_images(sample.resamples, system), *sample.seed_variances()]
            interval = welch(score, variances)
            # An interval stays on the metric's scale. Rounding can put a perfect score just above.
            low = max(interval.low, min(score, 0.0))
            high = min(interval.high, max(score, sample.upper_bound))
        found[metric] = Estimate(score=score, low=low, high=high, deviation=deviation)
    return found


def differences(
    first: Resampled, second: Resampled, confidence: float = CONFIDENCE
) -> dict[str, Difference]:
    """Return first minus second for each metric: paired over images, independent over seeds."""
    if first.images != second.images or len(first.images) < 2:
        raise UserError("A paired comparison needs the same images on both sides, two or more.")
    found = {}
    for metric, ours in first.samples.items():
        theirs = second.samples[metric]
        variances = [_over_images(ours.resamples - theirs.resamples, first)]
        variances += ours.seed_variances() + theirs.seed_variances()
        difference = float(np.mean(ours.seeds) - np.mean(theirs.seeds))
        found[metric] = welch(difference, variances, confidence)
    return found


def gain_over_shuffled(seeds: Sequence[Scores]) -> Difference | None:
    """Return CIDEr minus CIDEr with the images shuffled, paired over images, if both are known."""
    if len(seeds[0].shuffled) < 2:
        return None
    # [seeds, images]
    gains = 100 * np.array([np.ravel(seed.statistics["CIDEr"]) - seed.shuffled for seed in seeds])
    by_image = gains.mean(0)
    over_images = Variance(float(by_image.var(ddof=1)) / len(by_image), len(by_image) - 1)
    return welch(float(by_image.mean()), [over_images, *_over_seeds(gains.mean(1).tolist())])


def _over_images(resamples: Array, system: Resampled) -> Variance:
    count = len(system.images)  # a bootstrap's variance is too small by (n - 1) / n
    return Variance(float(resamples.var(ddof=1)) * count / (count - 1), count - 1)


def _over_seeds(scores: Sequence[float]) -> list[Variance]:
    count = len(scores)
    return [Variance(float(np.var(scores, ddof=1)) / count, count - 1)] if count > 1 else []


def welch(
    value: float, variances: Sequence[Variance], confidence: float = CONFIDENCE
) -> Difference:
    """Return the interval around a value, and the two-sided p-value against zero."""
    total = sum(variance.value for variance in variances)
    if total < _NO_VARIANCE:  # a sample that does not vary is no evidence of anything
        return Difference(difference=value, low=value, high=value, p=1.0)
    freedom = total**2 / sum(variance.value**2 / variance.freedom for variance in variances)
    half = float(stdtrit(freedom, (1 + confidence) / 2)) * sqrt(total)
    p = 2 * float(stdtr(freedom, -abs(value) / sqrt(total)))
    return Difference(difference=value, low=value - half, high=value + half, p=p)


def holm(p_values: Sequence[float]) -> list[float]:
    """Raise p-values so that the chance of any false finding stays at the test's level."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return [float(p) for p in np.minimum(adjusted, 1)[np.argsort(order)]]
