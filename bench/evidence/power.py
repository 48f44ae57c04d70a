"""What a comparison could detect, and how many seeds or images it would need to detect less.

The power is that of the very test in `variance.py`, with its few degrees of freedom. It takes the
variances of a pilot for the true ones, so it is as uncertain as they are.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, sqrt
from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtri, ndtr, stdtrit

from bench.config.schema import replaced
from bench.evidence.facts import CONFIDENCE, SeedSpread, Spread
from bench.evidence.variance import freedom

POWER = 0.8

_DRAWS = 2000
_ENDLESS = 10**9
"""As many seeds or images as anyone could wish for."""
_ROOM_FOR_SEEDS = 1.5
"""The fewest images that could ever do would need endless seeds. So many times as many do not."""


class Needs(NamedTuple):
    """What it takes to detect an effect with 80% power."""

    seeds: int
    """On each side that is not a fixed system."""
    images: int
    is_split_too_small: bool
    """If so, no number of seeds would do on today's images, and `seeds` is for `images`."""


@dataclass(frozen=True)
class Pilot:
    """A comparison's variances, as they are expected to be in a larger experiment."""

    images: int
    image_variance: float
    sides: tuple[SeedSpread, ...]
    """Those that would get more seeds. Their variance includes their interaction."""

    @classmethod
    def of(cls, spread: Spread, typical: SeedSpread | None) -> Self | None:
        """Return None if a side has one seed, and no `typical` spread can stand in for its own."""
        sides = list(spread.seeds)
        image_variance = spread.image_variance
        for _ in range(spread.lone_seeds):
            if typical is None:
                return None
            sides.append(typical)
            image_variance -= typical.interaction  # which a lone seed hides among the images

        # Seeds vary by their interaction at least, even where a few have happened to agree. What
        # they vary by beyond it is more often underestimated than not, so it is raised to the value
        # that is as likely to be too high as too low.
        degrees = sum(side.count - 1 for side in spread.seeds or sides[:1])
        to_median = degrees / float(chdtri(degrees, 0.5)) if degrees else 1.0
        for place, side in enumerate(sides):
            beyond = to_median * max(0.0, side.variance - side.interaction)
            sides[place] = replaced(side, variance=side.interaction + beyond)
        return cls(spread.images, max(0.0, image_variance), tuple(sides))

    @property
    def varies(self) -> bool:
        return self.image_variance + sum(side.variance for side in self.sides) > 1e-10

    def with_seeds(self, count: int) -> Self:
        sides = [replaced(side, count=count) for side in self.sides]
        return replace(self, sides=tuple(sides))

    def with_images(self, images: int) -> Self:
        share = self.images / images
        sides = []
        for side in self.sides:
            interaction = share * side.interaction
            variance = side.variance - side.interaction + interaction
            sides.append(SeedSpread(count=side.count, variance=variance, interaction=interaction))
        return type(self)(images, share * self.image_variance, tuple(sides))

    def power(self, effect: float, equivalence: bool = False) -> float:
        """Return the chance that the interval excludes 0 if the true difference is `effect`.

        With `equivalence`, it is the chance that it lies within ±`effect` if there is none.
        """
        # The variances that the experiment will estimate are drawn, and the rest is exact.
        rng = np.random.default_rng(0)
        counts = [side.count for side in self.sides]
        true = [side.variance / side.count for side in self.sides]
        estimated = []
        for variance, count in zip(true, counts, strict=True):
            estimated.append(variance * rng.chisquare(count - 1, _DRAWS) / (count - 1))

        degrees = freedom(self.image_variance, self.images, estimated, counts)
        errors = np.sqrt(self.image_variance + sum(estimated))
        half_widths = stdtrit(degrees, (1 + CONFIDENCE) / 2) * errors
        chances = ndtr((effect - half_widths) / sqrt(self.image_variance + sum(true)))
        return float(np.mean(np.maximum(0, 2 * chances - 1) if equivalence else chances))

    def detectable(self, equivalence: bool = False) -> float:
        """Return the smallest effect that it has the power for, to a hundredth of a point."""
        hundredths = bisect_left(
            range(10**6), POWER, key=lambda effect: self.power(effect / 100, equivalence)
        )
        return hundredths / 100

    def needs(self, effect: float, equivalence: bool = False) -> Needs:
        """Return the fewest seeds that have the power, with more images if no seeds would."""
        endless = self.with_seeds(_ENDLESS)
        if endless.power(effect, equivalence) >= POWER:
            return Needs(self._seeds_for(effect, equivalence), self.images, False)

        fewest_images = bisect_left(
            range(_ENDLESS),
            POWER,
            lo=self.images,
            key=lambda images: endless.with_images(images).power(effect, equivalence),
        )
        images = _rounded_up(fewest_images * (_ROOM_FOR_SEEDS if self.sides else 1))
        return Needs(self.with_images(images)._seeds_for(effect, equivalence), images, True)

    def _seeds_for(self, effect: float, equivalence: bool) -> int:
        if not self.sides:
            return 1

        def power(seeds: int) -> float:
            return self.with_seeds(seeds).power(effect, equivalence)

        most = 2
        while most < _ENDLESS and power(most) < POWER:
            most *= 2
        return bisect_left(range(most), POWER, lo=max(2, most // 2), key=power)


def typical_seeds(spreads: Sequence[SeedSpread]) -> SeedSpread | None:
    """Return the pooled spread of some sides' seeds, to stand in for that of a side with one."""
    if not spreads:
        return None
    weights = [spread.count - 1 for spread in spreads]
    return SeedSpread(
        count=max(spread.count for spread in spreads),
        variance=float(np.average([each.variance for each in spreads], weights=weights)),
        interaction=float(np.average([each.interaction for each in spreads], weights=weights)),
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
