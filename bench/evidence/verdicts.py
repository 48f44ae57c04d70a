"""A study's claims, and judging them by the measured scores."""

from collections.abc import Sequence
from math import inf, sqrt
from typing import Literal

from scipy.special import ndtri

from bench.config.schema import Positive, Section
from bench.evidence.estimates import Difference
from bench.evidence.statistics import Resampled, difference, difference_spread
from bench.evidence.variance import CONFIDENCE, Spread
from bench.store.files import Frozen

Outcome = Literal["supported", "contradicted", "inconclusive", "not run"]


class Claim(Section):
    """A statement about one metric in one study. Rows are named by their `id` or their label."""

    text: str
    paper: str = ""
    published: str = ""
    """The margin, in the paper's own numbers."""
    metric: str = "CIDEr"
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

    def miss(self, interval: Difference) -> float:
        """Return how far the difference itself lies outside the claim, whatever its interval."""
        if self.within is None:
            return -interval.difference
        return abs(interval.difference) - self.within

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
    """On the claim as it is stated. It is inconclusive whenever there is a `reason`."""
    reason: Literal["", "one seed", "stand-in", "older rules"] = ""
    showed: Outcome = "not run"
    """What the intervals show, whether or not that can decide the claim."""
    difference: Difference | None = None
    """Of the comparison that is least in the claim's favour."""
    rows: tuple[int, int] = (0, 0)
    """The places of that comparison's two rows."""
    comparisons: int = 0
    spreads: list[Spread] = []
    """One for each comparison."""
    seeds: int = 0
    """The fewest on any side of the comparisons that the outcome rests on."""
    on_one_seed: bool = False
    overturning_sd: float | None = None
    """The standard deviation between seeds that would undo what one seed showed."""
    tested: str = ""
    """What was really tested, where stand-ins make that something other than the claim."""
    differences: list[str] = []
    """What else sets the rows apart, besides the claim's subject."""
    disagreement: str = ""
    """Why the table's mark for one of its comparisons suggests another outcome."""

    @property
    def finding(self) -> str:
        """What the intervals show, in a few words."""
        if self.showed == "inconclusive":
            words = "a toss-up"
        elif self.claim.within is None:
            words = "ahead" if self.showed == "supported" else "behind"
        else:
            words = "close" if self.showed == "supported" else "apart"
        return f"{words}, on one seed" if self.on_one_seed else words

    @property
    def caveats(self) -> list[str]:
        """All that a reader must know besides the verdict, with the weightiest first."""
        caveats = []
        if self.reason == "older rules":
            caveats.append(
                "An earlier version judged this, and the store lacks the per-image scores to judge "
                "it again. Run the study again."
            )
        if self.tested:
            caveats.append(
                "With stand-ins this is no test of the claim. "
                f'What was tested is "{self.tested}". The result: {self.finding}.'
            )
        if self.on_one_seed:
            caveat = "A side has one seed, which cannot decide a claim about a method."
            if self.overturning_sd is not None:
                note = overturning_note(self.overturning_sd, self.claim.metric)
                caveat += f" It is {self.finding}: {note}."
            caveats.append(caveat)
        return [*caveats, *self.differences, *filter(None, [self.claim.note])]


def judge(claim: Claim, places: list[int], measured: Sequence[Resampled | None]) -> Verdict:
    """Judge a claim. `places` are those of its row and then of its rivals, among the `measured`."""
    systems = [measured[place] for place in places]
    known = [system for system in systems if system is not None]
    if len(known) < len(systems) or len(known[0].images) < 2:
        return Verdict(claim=claim)
    metric = claim.metric
    if any(metric not in system.samples for system in known):
        return Verdict(claim=claim)
    system, *rivals = known

    # Support needs every comparison to hold, so it needs no correction. One comparison can
    # contradict the claim, so for that the intervals are widened (Bonferroni).
    wider = 1 - (1 - CONFIDENCE) / len(rivals)
    intervals = [difference(system, rival, metric) for rival in rivals]
    widened = [difference(system, rival, metric, wider) for rival in rivals]
    spreads = [difference_spread(system, rival, metric) for rival in rivals]
    higher_is_better = system.samples[metric].higher_is_better
    leads = [lead(each, higher_is_better) for each in intervals]
    shortfalls = [claim.shortfall(each) for each in leads]
    refutations = [claim.refutation(lead(each, higher_is_better)) for each in widened]

    showed: Outcome
    undoing = []
    refuting = [place for place, refutation in enumerate(refutations) if refutation > 0]
    if refuting:
        # One comparison is enough, and one that has seeds on both sides counts for more.
        showed = "contradicted"
        worst = max(refuting, key=lambda place: (not spreads[place].lone_seeds, refutations[place]))
        decisive = [worst]
        lone_seeds = spreads[worst].lone_seeds
        if lone_seeds:
            undoing.append(overturning_sd(widened[worst], refutations[worst], lone_seeds, wider))
    else:
        showed = "supported" if max(shortfalls) < 0 else "inconclusive"
        decisive = list(range(len(rivals)))

        # The margin is that over the strongest rival, as a paper's is. The widest interval may be
        # a weak rival's, whose margin would flatter the row.
        undecided = [place for place in decisive if shortfalls[place] >= 0]
        worst = max(undecided or decisive, key=lambda place: claim.miss(leads[place]))

        for interval, shortfall, spread in zip(intervals, shortfalls, spreads, strict=True):
            if showed == "supported" and spread.lone_seeds:
                undoing.append(overturning_sd(interval, -shortfall, spread.lone_seeds))

    on_one_seed = any(spreads[place].lone_seeds for place in decisive)
    return Verdict(
        claim=claim,
        verdict="inconclusive" if on_one_seed else showed,
        reason="one seed" if on_one_seed else "",
        showed=showed,
        difference=intervals[worst],
        rows=(places[0], places[1 + worst]),
        comparisons=len(rivals),
        spreads=spreads,
        seeds=min(system.seeds, *(rivals[place].seeds for place in decisive)),
        on_one_seed=on_one_seed,
        overturning_sd=min(undoing, default=None),
    )


def lead(interval: Difference, higher_is_better: bool) -> Difference:
    """Return by how much the first system is better than the second."""
    return interval if higher_is_better else interval.reversed()


def overturning_sd(
    interval: Difference, clearance: float, lone_seeds: int, confidence: float = CONFIDENCE
) -> float:
    """Return the standard deviation between seeds that would widen an interval by `clearance`.

    Each of the `lone_seeds` sides is taken to vary by that much.
    """
    half_width = (interval.high - interval.low) / 2
    added = (half_width + clearance) ** 2 - half_width**2
    return sqrt(added / lone_seeds) / float(ndtri((1 + confidence) / 2))


def overturning_note(deviation: float, metric: str) -> str:
    return f"seeds that vary with an sd of {deviation:.1f} {metric} would overturn it"


def reading(interval: Difference, is_significant: bool, lone_seeds: int) -> str:
    """Say what one comparison shows, with a lead on one seed told apart from one on several."""
    if not interval.has_interval:
        return ""
    if not is_significant:
        return "a toss-up"
    side = "ahead" if interval.difference > 0 else "behind"
    if not lone_seeds:
        return side
    clearance = min(abs(interval.low), abs(interval.high))
    deviation = overturning_sd(interval, clearance, lone_seeds)
    return f"{side}, on one seed (overturned by a seed sd of {deviation:.1f})"
