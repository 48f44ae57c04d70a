"""What a comparison could detect, and how many seeds or images it would need to detect less.

The power is that of the very test in `variance.py`, with its few degrees of freedom. It takes the
variances of a pilot for the true ones, so it is as uncertain as they are.
"""

from bisect import bisect_left
from dataclasses import dataclass, replace
from math import ceil, sqrt
from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtri, ndtr, stdtrit

from bench.config.params import MAX_SEEDS
from bench.config.schema import replaced
from bench.evidence.facts import CONFIDENCE, SeedSpread, Spread
from bench.evidence.variance import FLOOR, freedom, guarded

POWER = 0.8

_DRAWS = 2000
_ENDLESS = 10**9
"""As many images as anyone could wish for."""
_ROOM_FOR_SEEDS = 1.5
"""The fewest images that could ever do would need the most seeds. So many times as many do not."""


class Needs(NamedTuple):
    """What it takes to detect an effect with 80% power."""

    seeds: int
    """On each side that is not a fixed system."""
    images: int
    is_split_too_small: bool
    """If so, the most seeds would not do on today's images, and `seeds` is for `images`."""


@dataclass(frozen=True)
class Pilot:
    """A comparison's variances, as they are expected to be in a larger experiment."""

    images: int
    image_variance: float
    sides: tuple[SeedSpread, ...]
    """Those that would get more seeds. Their variance is guarded, so it has their interaction."""
    other_freedom: int = 0
    """What the table's other rows add to the degrees of freedom."""
    confidence: float = CONFIDENCE

    @classmethod
    def of(cls, spread: Spread, confidence: float = CONFIDENCE) -> Self | None:
        """Return None if a side has one seed, and no pool can stand in for its own spread."""
        pool = spread.pool
        if pool is None:
            is_known = not spread.seeds and not spread.lone_seeds
            return (
                cls(spread.images, spread.image_variance, (), 0, confidence) if is_known else None
            )

        lone = SeedSpread(count=2, variance=0.0, interaction=pool.interaction)
        sides = [*spread.seeds, *[lone] * spread.lone_seeds]
        # A lone seed hides its interaction among the images.
        image_variance = max(0.0, spread.image_variance - spread.lone_seeds * pool.interaction)

        # What seeds vary by beyond the floor is more often underestimated than not, so it is raised
        # to the value that is as likely to be too high as too low.
        to_median = pool.freedom / float(chdtri(pool.freedom, 0.5))
        for place, side in enumerate(sides):
            floor = FLOOR * side.interaction
            sides[place] = replaced(
                side, variance=floor + to_median * (guarded(side, pool) - floor)
            )
        return cls(
            spread.images,
            image_variance,
            tuple(sides),
            max(0, pool.freedom - sum(side.count - 1 for side in spread.seeds)),
            confidence,
        )

    @property
    def varies(self) -> bool:
        return self.image_variance + sum(side.variance for side in self.sides) > 1e-10

    def with_seeds(self, count: int) -> Self:
        sides = [replaced(side, count=count) for side in self.sides]
        return replace(self, sides=tuple(sides))

    def with_at_least(self, count: int) -> Self:
        sides = [replaced(side, count=max(count, side.count)) for side in self.sides]
        return replace(self, sides=tuple(sides))

    def with_images(self, images: int) -> Self:
        share = self.images / images
        sides = []
        for side in self.sides:
            interaction = share * side.interaction
            variance = side.variance - side.interaction + interaction
            sides.append(SeedSpread(count=side.count, variance=variance, interaction=interaction))
        image_variance = share * self.image_variance
        return replace(self, images=images, image_variance=image_variance, sides=tuple(sides))

    def power(self, effect: float, equivalence: bool = False) -> float:
        """Return the chance that the interval excludes 0 if the true difference is `effect`.

        With `equivalence`, it is the chance that it lies within ±`effect` if there is none.
        """
        # The variance that the experiment will estimate is drawn, and the rest is exact.
        seed_freedom = max(1, self.other_freedom + sum(side.count - 1 for side in self.sides))
        luck = np.random.default_rng(0).chisquare(seed_freedom, _DRAWS) / seed_freedom
        true = 0.0
        estimated = np.zeros(_DRAWS)
        for side in self.sides:
            true += side.variance / side.count
            estimated += np.maximum(luck * side.variance, FLOOR * side.interaction) / side.count

        degrees = freedom(self.image_variance, self.images, estimated, seed_freedom)
        errors = np.sqrt(self.image_variance + estimated)
        half_widths = stdtrit(degrees, (1 + self.confidence) / 2) * errors
        chances = ndtr((effect - half_widths) / sqrt(self.image_variance + true))
        return float(np.mean(np.maximum(0, 2 * chances - 1) if equivalence else chances))

    def detectable(self, equivalence: bool = False) -> float:
        """Return the smallest effect that it has the power for, to a hundredth of a point."""
        hundredths = bisect_left(
            range(10**6), POWER, key=lambda effect: self.power(effect / 100, equivalence)
        )
        return hundredths / 100

    def needs(self, effect: float, equivalence: bool = False) -> Needs | None:
        """Return the fewest seeds that have the power, with more images if the most would not.

        Return None if no number of images would do either, because seeds vary too much.
        """
        most = self.with_seeds(MAX_SEEDS)
        if most.power(effect, equivalence) >= POWER:
            return Needs(self._seeds_for(effect, equivalence), self.images, False)

        fewest_images = bisect_left(
            range(_ENDLESS),
            POWER,
            lo=self.images,
            key=lambda images: most.with_images(images).power(effect, equivalence),
        )
        if fewest_images == _ENDLESS:
            return None
        images = _rounded_up(fewest_images * (_ROOM_FOR_SEEDS if self.sides else 1))
        return Needs(self.with_images(images)._seeds_for(effect, equivalence), images, True)

    def _seeds_for(self, effect: float, equivalence: bool) -> int:
        if not self.sides:
            return 1
        return bisect_left(
            range(MAX_SEEDS),
            POWER,
            lo=2,
            key=lambda seeds: self.with_seeds(seeds).power(effect, equivalence),
        )


def _rounded_up(count: float) -> int:
    """Round up to two digits, since the estimate has no more."""
    unit = 10 ** max(0, len(str(ceil(count))) - 2)
    return int(ceil(count / unit) * unit)


# The papers give no per-image scores, so what their test sets could tell is estimated from the
# spread between other systems. The tests measure both spreads again.
KARPATHY_IMAGES = 5_000
SERVER_IMAGES = 40_775

# The standard deviation, over images, of the difference between two systems' CIDEr.
RELATED_SYSTEMS_SD = 34.0
"""The median over the pairs of rows of CPTR's ablation table, in the Flickr8k study."""
UNRELATED_SYSTEMS_SD = 59.0
"""Between PureT's and a sparse ORT's released captions of the Karpathy test split."""


def half_widths(images: int) -> tuple[float, float]:
    """Return the half-width of a 95% interval between related systems, and between unrelated."""
    return 1.96 * RELATED_SYSTEMS_SD / sqrt(images), 1.96 * UNRELATED_SYSTEMS_SD / sqrt(images)
