"""Judging a claim by the measured scores."""

from collections.abc import Sequence

from bench.evidence.facts import (
    CONFIDENCE,
    Claim,
    Judgement,
    Verdict,
    lead,
    overturning_sd,
    widened_confidence,
)
from bench.evidence.statistics import Resampled, difference, difference_spread


def judge(
    claim: Claim,
    places: list[int],
    measured: Sequence[Resampled | None],
    confidence: float = CONFIDENCE,
) -> Verdict:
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
    wider = widened_confidence(confidence, len(rivals))
    intervals = [difference(system, rival, metric, confidence) for rival in rivals]
    widened = [difference(system, rival, metric, wider) for rival in rivals]
    spreads = [difference_spread(system, rival, metric) for rival in rivals]
    higher_is_better = system.samples[metric].higher_is_better
    leads = [lead(each, higher_is_better) for each in intervals]
    shortfalls = [claim.shortfall(each) for each in leads]
    refutations = [claim.refutation(lead(each, higher_is_better)) for each in widened]

    showed: Judgement
    undoing = []
    bound = None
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

        if undecided and all(leads[place].has_interval for place in undecided):
            bound = max(leads[place].bound for place in undecided)

        for interval, shortfall, spread in zip(intervals, shortfalls, spreads, strict=True):
            if showed == "supported" and spread.lone_seeds:
                undoing.append(overturning_sd(interval, -shortfall, spread.lone_seeds, confidence))

    on_one_seed = any(spreads[place].lone_seeds for place in decisive)
    return Verdict(
        claim=claim,
        verdict="inconclusive" if on_one_seed else showed,
        reason="one seed" if on_one_seed else "",
        showed=showed,
        difference=intervals[worst],
        rows=(places[0], places[1 + worst]),
        comparisons=len(rivals),
        leads=leads,
        spreads=spreads,
        confidence=confidence,
        bound=bound,
        seeds=min(system.seeds, *(rivals[place].seeds for place in decisive)),
        on_one_seed=on_one_seed,
        overturning_sd=min(undoing, default=None),
    )
