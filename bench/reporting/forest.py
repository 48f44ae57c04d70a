"""The forest plot of the claims: where each measured interval and each paper's margin lie."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor, log10

from bench.reporting.claims import ShownClaim

_MOST_STEPS = 6
_FARTHEST_PUBLISHED = 1.5
"""A published margin stretches the axis only up to this multiple of the measured ones."""


@dataclass(frozen=True)
class Forest:
    """The claims about one metric, on one axis."""

    metric: str
    claims: list[ShownClaim]
    ticks: list[float]

    def place(self, value: float) -> float:
        """Return where a value lies, in percent of the axis. One beyond it lies at its end."""
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(100 * min(1.0, max(0.0, share)), 2)

    @property
    def has_distant(self) -> bool:
        """Whether a published margin lies beyond the axis."""
        return any(self.beyond(claim.published or 0.0) for claim in self.claims)

    def beyond(self, value: float) -> int:
        """Return -1 for a value below the axis, 1 for one above it, and else 0."""
        return (value > self.ticks[-1]) - (value < self.ticks[0])


def forests(claims: Sequence[ShownClaim]) -> list[Forest]:
    by_metric = defaultdict(list)
    for claim in claims:
        by_metric[claim.verdict.claim.metric].append(claim)
    return [Forest(metric, own, _ticks(own)) for metric, own in by_metric.items()]


def _ticks(claims: Sequence[ShownClaim]) -> list[float]:
    """Return round numbers from below the lowest interval to above the highest, with zero."""
    values = [0.0]
    for claim in claims:
        margin = claim.verdict.difference
        within = claim.verdict.claim.within
        if margin:
            values += [margin.low, margin.high]
        if within:
            values += [-within, within]

    reach = _FARTHEST_PUBLISHED * max(map(abs, values)) or 1.0
    for claim in claims:
        if claim.published is not None and abs(claim.published) <= reach:
            values.append(claim.published)

    low = min(values)
    high = max(values)
    if low == high:
        return [-1.0, 0.0, 1.0]
    power = 10.0 ** floor(log10((high - low) / _MOST_STEPS))
    step = next(power * n for n in (1, 2, 5, 10) if (high - low) / (power * n) <= _MOST_STEPS)
    return [count * step for count in range(floor(low / step), ceil(high / step) + 1)]
