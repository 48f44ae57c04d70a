"""A study's claims, and judging them by the measured CIDEr."""

from collections.abc import Sequence
from math import inf
from typing import Literal

from bench.config.schema import Positive, Section
from bench.evidence.estimates import Difference
from bench.evidence.statistics import CONFIDENCE, Resampled, differences
from bench.store.files import Frozen

Outcome = Literal["supported", "contradicted", "inconclusive", "not run"]


class Claim(Section):
    """A statement about CIDEr in one study. Rows are named by their `id` or their label."""

    text: str
    paper: str = ""
    published: str = ""
    """The margin, in the paper's own numbers."""
    row: str
    against: list[str] = []
    """The default is every other row."""
    within: Positive | None = None
    """With this, the claim is that the rows differ by less. Without, that `row` beats them all."""
    references: str = ""
    """In an online-style study, the column that it is about, such as "c40"."""
    note: str = ""

    def shortfall(self, interval: Difference) -> float:
        """Return how far an interval reaches outside the claim. Below 0, it meets the claim."""
        if not interval.has_interval:
            return inf
        if self.within is None:
            return -interval.low
        return max(interval.high, -interval.low) - self.within

    def refutation(self, interval: Difference) -> float:
        """Return how far all of an interval lies outside the claim. Above 0, it refutes it."""
        if not interval.has_interval:
            return -inf
        if self.within is None:
            return -interval.high
        return max(interval.low, -interval.high) - self.within


class Verdict(Frozen):
    claim: Claim
    verdict: Outcome = "not run"
    difference: Difference | None = None
    """Of the comparison that is least in the claim's favour."""
    rows: tuple[int, int] = (0, 0)
    """The places of that comparison's two rows."""
    comparisons: int = 0


def judge(claim: Claim, places: list[int], measured: Sequence[Resampled | None]) -> Verdict:
    """Judge a claim. `places` are those of its row and then of its rivals, among the `measured`."""
    systems = [measured[place] for place in places]
    known = [system for system in systems if system is not None]
    if len(known) < len(systems) or len(known[0].images) < 2:
        return Verdict(claim=claim)
    system, *rivals = known

    # Support needs every comparison to hold, so it needs no correction. One comparison can
    # contradict the claim, so for that the intervals are widened (Bonferroni).
    wider = 1 - (1 - CONFIDENCE) / len(rivals)
    intervals = [differences(system, rival)["CIDEr"] for rival in rivals]
    widened = [differences(system, rival, wider)["CIDEr"] for rival in rivals]
    shortfalls = [claim.shortfall(interval) for interval in intervals]
    refutations = [claim.refutation(interval) for interval in widened]

    outcome: Outcome
    if max(refutations) > 0:
        outcome = "contradicted"
        worst = refutations.index(max(refutations))
    else:
        outcome = "supported" if max(shortfalls) < 0 else "inconclusive"
        worst = shortfalls.index(max(shortfalls))
    return Verdict(
        claim=claim,
        verdict=outcome,
        difference=intervals[worst],
        rows=(places[0], places[1 + worst]),
        comparisons=len(rivals),
    )
