"""How many seeds an open claim gets next, or why more would not settle it.

A claim is settled soonest in the direction that its margins point in. So the plan aims at the
margins that were measured, and not at the paper's.
"""

from bisect import bisect_left
from math import ceil, sqrt
from typing import Literal, NamedTuple

from scipy.special import ndtri

from bench.evidence.facts import LATER_CONFIDENCE, Verdict, widened_confidence
from bench.evidence.power import POWER, Pilot

PILOT_SEEDS = 3
"""What a row gets first if nothing says how much seeds vary."""
MOST_SEEDS = 30
"""No row is taken further."""

_LEAST_GROWTH = 1.5
"""Of a round. It keeps the looks few, which `LATER_CONFIDENCE` rests on."""
_MOST_GROWTH = 3
"""A margin on a few seeds is too uncertain to stake more on."""

Obstacle = Literal["images", "seeds", "no variance", "not trained"]


class Aim(NamedTuple):
    """What would settle a claim, if its margins are as they were measured."""

    seeds: dict[int, int]
    """For each comparison that has to be settled, the seeds of both its rows."""
    obstacle: Obstacle | None = None
    """If there is one, the claim gets no seeds."""
    margin: float = 0.0
    """The one that the obstacle is about: its distance from what the claim states."""
    resolution: float = 0.0
    """The least margin that the split's images resolve, with any number of seeds."""


def aim_at(verdict: Verdict) -> Aim:
    """Return the seeds that would settle an open claim with 80% power, or why none would."""
    claim = verdict.claim
    unsettled = []
    for place, (lead, spread) in enumerate(zip(verdict.leads, verdict.spreads, strict=True)):
        if claim.shortfall(lead) >= 0 or spread.lone_seeds:
            unsettled.append(place)

    # One comparison can contradict a claim, so the cheapest is enough. Support takes them all.
    against = [place for place in unsettled if claim.miss(verdict.leads[place]) > 0]
    if against:
        confidence = widened_confidence(LATER_CONFIDENCE, verdict.comparisons)
        aims = [_of_comparison(verdict, place, confidence) for place in against]
        return min(aims, key=lambda aim: (bool(aim.obstacle), *aim.seeds.values(), -aim.margin))

    aims = [_of_comparison(verdict, place, LATER_CONFIDENCE) for place in unsettled]
    blocked = [aim for aim in aims if aim.obstacle]
    if blocked:
        return min(blocked, key=lambda aim: aim.margin)
    return Aim({place: seeds for aim in aims for place, seeds in aim.seeds.items()})


def _of_comparison(verdict: Verdict, place: int, confidence: float) -> Aim:
    spread = verdict.spreads[place]
    margin = abs(verdict.claim.miss(verdict.leads[place]))
    pilot = Pilot.of(spread, confidence)
    if pilot is None or (spread.lone_seeds and verdict.showed != "inconclusive"):
        return Aim({place: PILOT_SEEDS}, margin=margin)
    if not pilot.varies:
        return Aim({}, "no variance")

    resolution = float(ndtri((1 + confidence) / 2)) * sqrt(pilot.image_variance)
    if margin <= resolution or not pilot.sides:
        return Aim({}, "images", margin, max(margin, resolution))
    is_spent = min(side.count for side in pilot.sides) >= MOST_SEEDS
    if is_spent or pilot.with_at_least(MOST_SEEDS).power(margin) < 0.5:
        return Aim({}, "seeds", margin, resolution)

    seeds = bisect_left(
        range(MOST_SEEDS), POWER, lo=2, key=lambda count: pilot.with_at_least(count).power(margin)
    )
    return Aim({place: seeds}, margin=margin)


def next_seeds(fewest: int, aim: int) -> int:
    """Return the seeds of a comparison's rows after one more round, given the `fewest` now."""
    seeds = max(min(aim, _MOST_GROWTH * fewest), ceil(_LEAST_GROWTH * fewest))
    return min(seeds, MOST_SEEDS)
