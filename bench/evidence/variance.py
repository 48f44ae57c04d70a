"""The variance of a score whose seeds and images are crossed, and the t test that follows from it.

Every seed captions every image. A seed's score therefore varies for three reasons: some images are
easier than others, some seeds are better than others, and each seed is lucky on images of its own.
The last is their *interaction*. A bootstrap over images sees it, and so does the spread of the
seeds' scores, so it is taken out of the first to be counted once.
"""

from collections.abc import Sequence
from math import sqrt
from typing import Any

import numpy as np
from scipy.special import chdtri, stdtr, stdtrit

from bench.evidence.facts import CONFIDENCE, Difference, Spread

_NO_VARIANCE = 1e-10
"""Below this lies only rounding, and what pycocoevalcap's guards against zero add to BLEU."""
_CAUTION = 0.7
"""The confidence of the upper limit at which `freedom` takes the seeds' variance."""


def t_test(value: float, spread: Spread, confidence: float = CONFIDENCE) -> Difference:
    """Return the interval around a value, and the two-sided p-value against zero."""
    counts = [side.count for side in spread.seeds]
    of_seeds = [side.variance / side.count for side in spread.seeds]
    total = spread.image_variance + sum(of_seeds)
    if total < _NO_VARIANCE:  # a sample that does not vary is no evidence of anything
        return Difference(difference=value, low=value, high=value, p=1.0)

    degrees = freedom(spread.image_variance, spread.images, of_seeds, counts)
    half_width = float(stdtrit(degrees, (1 + confidence) / 2)) * sqrt(total)
    p = 2 * float(stdtr(degrees, -abs(value) / sqrt(total)))
    return Difference(difference=value, low=value - half_width, high=value + half_width, p=p)


def freedom(of_images: float, images: int, of_seeds: Sequence[Any], counts: Sequence[int]) -> Any:
    """Return the degrees of freedom of a sum of variances. Those of the seeds may be arrays.

    This is Satterthwaite's formula, with one change. A few seeds that agree by chance make their
    variance look too small to matter, and the plain formula then trusts the sum as if it came from
    the images alone: with two paired seeds it rejects 12% of true nulls. So the seeds' variances
    are weighed at an upper confidence limit. Where only seeds or only images vary, nothing changes.
    """
    seed_freedom = sum(count - 1 for count in counts)
    caution = seed_freedom / chdtri(seed_freedom, _CAUTION) if counts else 1.0

    total = of_images
    squares = of_images**2 / (images - 1)
    for variance, count in zip(of_seeds, counts, strict=True):
        total = total + caution * variance
        squares = squares + (caution * variance) ** 2 / (count - 1)
    return total**2 / squares


def holm(p_values: Sequence[float]) -> list[float]:
    """Raise p-values so that the chance of any false finding stays at the test's level."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return [float(p) for p in np.minimum(adjusted, 1)[np.argsort(order)]]
