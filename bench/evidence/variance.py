"""The variance of a score whose seeds and images are crossed, and the t test that follows from it.

Every seed captions every image. A seed's score therefore varies for three reasons: some images are
easier than others, some seeds are better than others, and each seed is lucky on images of its own.
The last is their *interaction*. A bootstrap over images sees it, and so does the spread of the
seeds' scores, so it is taken out of the first to be counted once.

Two or three seeds say little of how seeds vary. So a side's variance is *guarded*: it is the
largest of its own, its table's pooled one, and a floor that its interaction gives. The degrees of
freedom are the pool's.
"""

from collections.abc import Sequence
from math import sqrt
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from bench.evidence.facts import CONFIDENCE, Difference, Pool, SeedSpread, Spread

_NO_VARIANCE = 1e-10
"""Below this lies only rounding, and what pycocoevalcap's guards against zero add to BLEU."""
FLOOR = 2.0
"""Seeds are taken to vary by at least so many times their interaction.

They cannot really vary by less than once that, and real ones vary by about 2.4 times. A floor of 1
lets seeds that agree by chance raise false alarms, which `benchmarks/calibration.py` counts.
"""


def guarded(side: SeedSpread, pool: Pool) -> float:
    """Return the variance that a side's seeds are taken to have."""
    return max(side.variance, pool.variance, FLOOR * side.interaction)


def pooled(pools: Sequence[Pool]) -> Pool | None:
    """Join independent estimates of how seeds vary, each weighed by its degrees of freedom."""
    weights = [pool.freedom for pool in pools]
    if not sum(weights):
        return None
    return Pool(
        variance=float(np.average([pool.variance for pool in pools], weights=weights)),
        interaction=float(np.average([pool.interaction for pool in pools], weights=weights)),
        freedom=sum(weights),
    )


def t_test(value: float, spread: Spread, confidence: float = CONFIDENCE) -> Difference:
    """Return the interval around a value, and the two-sided p-value against zero."""
    of_seeds = 0.0
    seed_freedom = 1
    if spread.seeds:
        assert spread.pool is not None
        of_seeds = sum(guarded(side, spread.pool) / side.count for side in spread.seeds)
        seed_freedom = spread.pool.freedom
    total = spread.image_variance + of_seeds
    if total < _NO_VARIANCE:  # a sample that does not vary is no evidence of anything
        return Difference(difference=value, low=value, high=value, p=1.0)

    degrees = freedom(spread.image_variance, spread.images, of_seeds, seed_freedom)
    half_width = float(stdtrit(degrees, (1 + confidence) / 2)) * sqrt(total)
    p = 2 * float(stdtr(degrees, -abs(value) / sqrt(total)))
    return Difference(difference=value, low=value - half_width, high=value + half_width, p=p)


def freedom(of_images: float, images: int, of_seeds: Any, seed_freedom: int) -> Any:
    """Return Satterthwaite's degrees of freedom of two variances. The seeds' may be an array."""
    squares = of_images**2 / (images - 1) + of_seeds**2 / seed_freedom
    return (of_images + of_seeds) ** 2 / squares


def holm(p_values: Sequence[float]) -> list[float]:
    """Raise p-values so that the chance of any false finding stays at the test's level."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return [float(p) for p in np.minimum(adjusted, 1)[np.argsort(order)]]
