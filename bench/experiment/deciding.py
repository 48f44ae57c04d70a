"""Which rows of a measured table get more seeds, round by round, and what that costs.

It goes by the table alone, so a page can price what `bench ablate --decide` would do, and the same
command takes the same rounds again after it was stopped.
"""

from collections.abc import Mapping, Sequence
from math import inf
from typing import NamedTuple

from bench.evidence.facts import Verdict
from bench.evidence.rounds import Aim, aim_at, next_seeds
from bench.experiment.table import StudyResult, Trained

DEFAULT_BUDGET = 2 * 3600.0

Seeds = dict[int, int]
"""The seeds of each row that is trained here, by its place."""


class Round(NamedTuple):
    seeds: Seeds
    """Once it has ended."""
    seconds: float


class _Comparison(NamedTuple):
    """One that has to be settled."""

    rows: list[int]
    """Those of its two rows that can get more seeds."""
    aim: int


def claims_aim(verdict: Verdict, result: StudyResult) -> Aim:
    """Return what would settle an open claim of this table."""
    aim = aim_at(verdict)
    own, *rivals = result.rows_of(verdict.claim)
    for comparison, seeds in aim.seeds.items():
        rows = [result.rows[place] for place in (own, rivals[comparison])]
        methods = [row for row in rows if not row.fixed]
        given = [row for row in methods if not isinstance(row.source, Trained)]
        if given == methods or any(row.seeds < seeds for row in given):
            return Aim({}, "not trained")
    return aim


def seeds_of(result: StudyResult) -> Seeds:
    rows = enumerate(result.rows)
    return {place: row.seeds for place, row in rows if row.findings.training and not row.fixed}


def price(before: Seeds, after: Seeds, pilot: StudyResult) -> float:
    """Return the seconds of training that more seeds take, by what the pilot's runs took.

    A phase that several rows share counts once.
    """
    sharing: dict[str, list[int]] = {}
    seconds: dict[str, float] = {}
    for place in before:
        training = pilot.rows[place].findings.training
        for cost in training.costs if training else []:
            sharing.setdefault(cost.checkpoint, []).append(place)
            seconds.setdefault(cost.checkpoint, cost.seconds)

    total = 0.0
    for key, places in sharing.items():
        added = max(after[place] for place in places) - max(before[place] for place in places)
        total += added * seconds[key]
    return total


def plan_rounds(
    result: StudyResult, budget: float = inf, pilot: StudyResult | None = None
) -> list[Round]:
    """Return the rounds that would settle the open claims if their margins hold, within a budget.

    Only the first is certain, because each round measures the margins again. The prices are those
    of the `pilot`, which is the table itself by default.
    """
    pilot = pilot or result
    seeds = seeds_of(result)
    claims = []
    for verdict in result.verdicts:
        if verdict.is_open:
            own, *rivals = result.rows_of(verdict.claim)
            comparisons = []
            for comparison, aim in claims_aim(verdict, result).seeds.items():
                rows = [place for place in (own, rivals[comparison]) if place in seeds]
                comparisons.append(_Comparison(rows, aim))
            claims.append(comparisons)

    rounds: list[Round] = []
    while True:
        grown = _next_round(seeds, claims, budget, pilot)
        if grown == seeds:
            return rounds
        rounds.append(Round(grown, price(seeds, grown, pilot)))
        budget -= rounds[-1].seconds
        seeds = grown
        claims = [[each for each in own if _fewest(each, seeds) < each.aim] for own in claims]


def _next_round(
    seeds: Seeds, claims: Sequence[list[_Comparison]], budget: float, pilot: StudyResult
) -> Seeds:
    """Return the seeds after one round. The cheapest claim comes first, and takes what fits."""
    wishes = []
    for comparisons in filter(None, claims):
        wish: Seeds = {}
        for each in comparisons:
            count = next_seeds(_fewest(each, seeds), each.aim)
            wish |= {place: max(count, wish.get(place, 0)) for place in each.rows}
        wishes.append(wish)

    grown = seeds
    for wish in sorted(wishes, key=lambda each: price(seeds, _raised(seeds, each), pilot)):
        for most in range(max(wish.values()), 1, -1):
            tried = _raised(grown, {place: min(count, most) for place, count in wish.items()})
            if price(seeds, tried, pilot) <= budget:
                grown = tried
                break
    return grown


def _fewest(comparison: _Comparison, seeds: Seeds) -> int:
    return min(seeds[place] for place in comparison.rows)


def _raised(seeds: Seeds, wish: Mapping[int, int]) -> Seeds:
    return {place: max(count, wish.get(place, 0)) for place, count in seeds.items()}
