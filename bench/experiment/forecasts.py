"""What a table's comparisons could detect, and what it would take to detect less."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from bench.evidence.facts import Spread, Verdict
from bench.evidence.power import Needs, Pilot
from bench.experiment.published import Published, published_lead, published_margin
from bench.experiment.table import ALL_REFERENCES, ResultRow, StudyResult

DEFAULT_EFFECT = 1.0


class Goal(NamedTuple):
    """The difference that a comparison should be able to detect."""

    effect: float
    origin: Literal["asked", "claim", "published", "unpublished", "default"]
    equivalence: bool = False
    """Whether it should show that the difference is smaller, instead."""


@dataclass(frozen=True)
class Forecast:
    """One comparison's power."""

    pilot: Pilot
    goal: Goal
    needs: Needs | None
    """None if seeds vary too much for any experiment within the limit of seeds."""
    seconds: float | None
    """The training time of the seeds that are still missing, where it is known."""
    is_borrowed: bool
    """Whether a side has one seed, so that other rows' spread stands in for its own."""
    metric: str = "CIDEr"
    rows: tuple[ResultRow, ResultRow] | None = None
    """The two that are compared, if they are a table's."""
    references: str = ALL_REFERENCES

    @property
    def detectable(self) -> float:
        return self.pilot.detectable(self.goal.equivalence)


def forecast(
    spread: Spread,
    goal: Goal,
    costs: Sequence[tuple[int, float | None]],
) -> Forecast | None:
    """Return a comparison's power, or None if it has no variance to go by.

    `costs` has, for each side that is a method, its seeds so far and the seconds that one takes.
    """
    pilot = Pilot.of(spread)
    if pilot is None or not pilot.varies:
        return None
    needs = pilot.needs(goal.effect, goal.equivalence)

    seconds = None
    if needs and costs and all(each is not None for _, each in costs):
        by_side = [max(0, needs.seeds - seeds) * (each or 0.0) for seeds, each in costs]
        # A paired run goes on from its partner's checkpoint, whose time is part of its own.
        seconds = max(by_side) if spread.paired else sum(by_side)
    return Forecast(pilot, goal, needs, seconds, bool(spread.lone_seeds))


def study_forecasts(
    result: StudyResult, published: Published, effect: float | None
) -> list[Forecast]:
    """Return the power of each claim's comparisons, and of each row's with its control row."""
    found = {}
    claimed = set()
    for verdict in result.verdicts:
        for pair, each in claims_forecasts(verdict, result, published, effect).items():
            found[pair, each.references, each.goal, each.metric] = each
            claimed.add((frozenset(pair), each.references, each.metric))

    for place, row in enumerate(result.rows):
        control = result.control_of(place)
        if control is None:
            continue
        for label, measured in row.measured.items():
            pair = (place, control)
            if measured.spread is None or (frozenset(pair), label, result.metric) in claimed:
                continue
            lead = published_lead(row, result.rows[control], label, published, result.metric)
            goal = Goal(effect, "asked") if effect else _goal(lead)
            other = _rows_forecast(result, pair, label, measured.spread, goal, result.metric)
            if other:
                found[pair, label, goal, other.metric] = other
    return list(found.values())


def claims_forecasts(
    verdict: Verdict, result: StudyResult, published: Published, effect: float | None = None
) -> dict[tuple[int, int], Forecast]:
    """Return the power of each of a claim's comparisons, by the places of its rows."""
    claim = verdict.claim
    own, *rivals = result.rows_of(claim)
    found = {}
    for rival, spread in zip(rivals, verdict.spreads, strict=False):  # none if it was not run
        if claim.within is not None:
            goal = Goal(effect or claim.within, "asked" if effect else "claim", equivalence=True)
        elif effect:
            goal = Goal(effect, "asked")
        else:
            lead = published_lead(
                result.rows[own], result.rows[rival], claim.references, published, claim.metric
            )
            goal = _goal(published_margin(claim, result, published) if lead is None else lead)
        each = _rows_forecast(result, (own, rival), claim.references, spread, goal, claim.metric)
        if each:
            found[own, rival] = each
    return found


def _goal(lead: float | None) -> Goal:
    return Goal(abs(lead), "published") if lead else Goal(DEFAULT_EFFECT, "unpublished")


def _rows_forecast(
    result: StudyResult,
    places: tuple[int, int],
    references: str,
    spread: Spread,
    goal: Goal,
    metric: str,
) -> Forecast | None:
    first, second = (result.rows[place] for place in places)
    costs = [(row.seeds, row.seconds) for row in (first, second) if not row.fixed]

    found = forecast(spread, goal, costs)
    return found and replace(found, metric=metric, rows=(first, second), references=references)
