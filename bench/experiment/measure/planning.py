"""What a table's comparisons could detect, and what it would take to decide them."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bench.config.params import MAX_SEEDS
from bench.evidence.power import POWER, Needs, Pilot, typical_seeds
from bench.evidence.variance import SeedSpread, Spread
from bench.evidence.verdicts import Verdict
from bench.experiment.published import Values, published_lead, published_margin
from bench.experiment.results import ResultRow, StudyResult
from bench.progress import duration

DEFAULT_EFFECT = 1.0
PILOT_SEEDS = 3


@dataclass(frozen=True)
class Goal:
    """The difference that a comparison should be able to detect."""

    effect: float
    origin: str = ""
    """Where that number comes from, in words."""
    equivalence: bool = False
    """Whether it should show that the difference is smaller, instead."""


@dataclass(frozen=True)
class Forecast:
    """One comparison's power."""

    comparison: str
    pilot: Pilot
    goal: Goal
    needs: Needs
    seconds: float | None
    """The training time of the seeds that are still missing, where it is known."""
    is_borrowed: bool
    """Whether a side has one seed, so that other rows' spread stands in for its own."""
    metric: str = "CIDEr"

    @property
    def detectable(self) -> float:
        return self.pilot.detectable(self.goal.equivalence)

    def as_json(self) -> dict[str, Any]:
        return {
            "comparison": self.comparison,
            "detectable": self.detectable,
            "seeds": None if self.needs.is_split_too_small else self.needs.seeds,
            "images": self.needs.images,
        }

    def __str__(self) -> str:
        counts = sorted({side.count for side in self.pilot.sides})
        seeds = f"{' and '.join(map(str, counts))} seeds on " if counts else ""
        verb = "confine the difference to ±" if self.goal.equivalence else "detect "
        origin = f" ({self.goal.origin})" if self.goal.origin else ""
        sentences = [
            f"{self.comparison}: {seeds}{self.pilot.images:,} images can "
            f"{verb}{self.detectable:.1f} {self.metric}.",
            f"To {verb}{self.goal.effect:g}{origin} with {POWER:.0%} power, {self._remedy()}.",
        ]
        if self.is_borrowed:
            sentences.append("A side with one seed is taken to vary as the others do.")
        return " ".join(sentences)

    def _remedy(self) -> str:
        needs = self.needs
        if not self.pilot.sides:
            return (
                f"it takes about {needs.images:,} images"
                if needs.is_split_too_small
                else "these do"
            )
        if needs.is_split_too_small:
            return (
                "no number of seeds would do, because the split is too small: it takes about "
                f"{needs.images:,} images and {needs.seeds:,} seeds"
            )
        remedy = f"it takes {needs.seeds:,} seeds on each side"
        if self.seconds:
            remedy += f", or about {duration(self.seconds)} more of training"
        if needs.seeds > MAX_SEEDS:
            remedy += f", which is past the limit of {MAX_SEEDS} seeds"
        return remedy


def forecast(
    comparison: str,
    spread: Spread,
    typical: SeedSpread | None,
    goal: Goal,
    costs: Sequence[tuple[int, float | None]],
    metric: str = "CIDEr",
) -> Forecast | None:
    """Return a comparison's power, or None if it has no variance to go by.

    `costs` has, for each side that is a method, its seeds so far and the seconds that one takes.
    """
    pilot = Pilot.of(spread, typical)
    if pilot is None or not pilot.varies:
        return None
    needs = pilot.needs(goal.effect, goal.equivalence)

    seconds = None
    if costs and all(each is not None for _, each in costs):
        by_side = [max(0, needs.seeds - seeds) * (each or 0.0) for seeds, each in costs]
        # A paired run goes on from its partner's checkpoint, whose time is part of its own.
        seconds = max(by_side) if spread.paired else sum(by_side)
    return Forecast(comparison, pilot, goal, needs, seconds, bool(spread.lone_seeds), metric)


def study_forecasts(result: StudyResult, published: Values, effect: float | None) -> list[Forecast]:
    """Return the power of each claim's comparisons, and of each row's with its control row."""
    found = {}
    claimed = set()
    for verdict in result.verdicts:
        for pair, each in _claims_forecasts(verdict, result, published, effect).items():
            found[each.comparison, each.goal, each.metric] = each
            claimed.add((frozenset(pair), verdict.claim.references, each.metric))

    for place, row in enumerate(result.rows):
        control = result.control_of(place)
        if control is None:
            continue
        for label, measured in row.measured.items():
            is_claimed = (frozenset([place, control]), label, result.metric) in claimed
            if measured.spread is None or is_claimed:
                continue
            lead = published_lead(row, result.rows[control], label, published, result.metric)
            goal = Goal(effect) if effect else _goal(lead)
            other = _rows_forecast(
                result, (place, control), label, measured.spread, goal, result.metric
            )
            if other:
                found[other.comparison, goal, other.metric] = other
    return list(found.values())


def next_step(verdict: Verdict, result: StudyResult, published: Values) -> tuple[str, str]:
    """Return what it would take to decide an inconclusive claim, and the command to run, if any."""
    if verdict.verdict != "inconclusive" or not verdict.spreads:
        return "", ""
    forecasts = _claims_forecasts(verdict, result, published, None)
    if not forecasts:
        if not verdict.on_one_seed:
            return "Nothing varies between these rows, so more of the same would not decide it.", ""
        advice = f"No row has several seeds, so their spread is unknown. Try {PILOT_SEEDS} first."
        return advice, rerun_command(result, PILOT_SEEDS)

    hardest = max(forecasts.values(), key=lambda each: (each.needs.images, each.needs.seeds))
    advice = str(hardest)
    if verdict.reason == "stand-in" and verdict.showed != "inconclusive":
        advice += " To test the claim itself, use a profile without stand-ins."
        return advice, rerun_command(result, PILOT_SEEDS, profile="paper")
    if verdict.on_one_seed and verdict.showed != "inconclusive":
        advice += f" {PILOT_SEEDS} seeds would test what one has shown."
        return advice, rerun_command(result, PILOT_SEEDS)

    needs = hardest.needs
    if hardest.pilot.sides and not needs.is_split_too_small and needs.seeds <= MAX_SEEDS:
        seeds_so_far = max(side.count for side in hardest.pilot.sides)
        if verdict.on_one_seed or needs.seeds > seeds_so_far:
            return advice, rerun_command(result, max(needs.seeds, seeds_so_far))
        advice += " The difference is probably smaller than that."
        effect = hardest.goal.effect / 2
    else:
        advice += " This command shows what a larger difference would take."
        effect = 0.75 * hardest.detectable
    words = [
        "bench",
        "power",
        result.name,
        "--profile",
        result.profile,
        "--effect",
        f"{effect:.2g}",
    ]
    return advice, shlex.join(words)


def rerun_command(result: StudyResult, seeds: int, profile: str | None = None) -> str:
    """Return the command that runs a table with so many seeds."""
    arguments = shlex.join(result.arguments) or "..."  # an earlier version did not keep them
    return f"bench ablate {arguments} --profile {profile or result.profile} --seeds {seeds}"


def _claims_forecasts(
    verdict: Verdict, result: StudyResult, published: Values, effect: float | None
) -> dict[tuple[int, int], Forecast]:
    claim = verdict.claim
    own, *rivals = result.rows_of(claim)
    found = {}
    for rival, spread in zip(rivals, verdict.spreads, strict=False):  # none if it was not run
        if claim.within is not None:
            goal = Goal(effect or claim.within, "" if effect else "the claim's margin", True)
        elif effect:
            goal = Goal(effect)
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
    if lead:
        return Goal(abs(lead), "the published margin")
    return Goal(DEFAULT_EFFECT, "no margin is published")


def _rows_forecast(
    result: StudyResult,
    places: tuple[int, int],
    references: str,
    spread: Spread,
    goal: Goal,
    metric: str,
) -> Forecast | None:
    rows = [result.rows[place] for place in places]
    first, second = rows
    comparison = f"{first.short_label(second.settings)} minus {second.short_label(first.settings)}"
    if references:
        comparison += f", {references}"
    costs = [(row.seeds, row.seconds) for row in rows if not row.fixed]
    # The rows keep their seeds' spread in the table's own metric alone.
    typical = (
        _typical(result.rows, references)
        if metric == result.metric
        else typical_seeds(spread.seeds)
    )
    return forecast(comparison, spread, typical, goal, costs, metric)


def _typical(rows: Sequence[ResultRow], references: str) -> SeedSpread | None:
    """Return how seeds vary in those of the table's rows that have several."""
    cells = [row.measured.get(references) for row in rows]
    return typical_seeds([cell.seed_spread for cell in cells if cell and cell.seed_spread])
