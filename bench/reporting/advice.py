"""Saying what a comparison could detect, and what it would take to decide a claim."""

import shlex
from collections.abc import Sequence
from math import ceil

from bench.config.params import MAX_SEEDS
from bench.evidence.facts import Verdict
from bench.evidence.power import KARPATHY_IMAGES, POWER, SERVER_IMAGES, half_widths
from bench.evidence.rounds import MOST_SEEDS, PILOT_SEEDS, Aim
from bench.experiment.deciding import DEFAULT_BUDGET, Round, claims_aim, plan_rounds
from bench.experiment.forecasts import Forecast
from bench.experiment.table import StudyResult
from bench.progress import duration
from bench.reporting.caveats import outcome
from bench.reporting.rows import distinct_label, pair_label

NOT_SUPPORTABLE = "On stand-ins it can come out ahead or behind, but it cannot be supported."

_GOALS = {
    "asked": "",
    "claim": " (the claim's margin)",
    "published": " (the published margin)",
    "unpublished": " (no margin is published)",
    "default": " (--effect sets another)",
}


def comparison_name(forecast: Forecast) -> str:
    name = pair_label(*forecast.rows) if forecast.rows else "A minus B"
    return f"{name}, {forecast.references}" if forecast.references else name


def forecast_text(forecast: Forecast) -> str:
    pilot = forecast.pilot
    goal = forecast.goal
    counts = sorted({side.count for side in pilot.sides})
    seeds = f"{' and '.join(map(str, counts))} seeds on " if counts else ""
    verb = "confine the difference to ±" if goal.equivalence else "detect "
    sentences = [
        f"{comparison_name(forecast)}: {seeds}{pilot.images:,} images can "
        f"{verb}{forecast.detectable:.1f} {forecast.metric}.",
        f"To {verb}{goal.effect:g}{_GOALS[goal.origin]} with {POWER:.0%} power, "
        f"{_remedy(forecast)}.",
    ]
    if forecast.is_borrowed:
        sentences.append("A side with one seed is taken to vary as the others do.")
    return " ".join(sentences)


def _remedy(forecast: Forecast) -> str:
    needs = forecast.needs
    if needs is None:
        return (
            f"{MAX_SEEDS} seeds would not do on any number of images, because seeds vary too much"
        )
    if not forecast.pilot.sides:
        return f"it takes about {needs.images:,} images" if needs.is_split_too_small else "these do"
    if needs.is_split_too_small:
        return (
            f"{MAX_SEEDS} seeds would not do, because the split is too small: it takes about "
            f"{needs.images:,} images and {needs.seeds:,} seeds"
        )
    remedy = f"it takes {needs.seeds:,} seeds on each side"
    if forecast.seconds:
        remedy += f", or about {duration(forecast.seconds)} more of training"
    return remedy


def next_step(verdict: Verdict, result: StudyResult, rounds: Sequence[Round]) -> tuple[str, str]:
    """Return one line on what would decide a claim, and the command, if there is one.

    The command decides all the table's open claims, so `rounds` and the cost are theirs together.
    """
    if verdict.verdict != "inconclusive" or verdict.reason in ("older rules", "online"):
        return "", ""
    if verdict.reason == "leak":
        return "No seeds would decide it. It takes features that never saw these images.", ""
    if not verdict.is_open:
        return "No seeds would decide it. It takes the claim's own data and settings.", ""
    aim = claims_aim(verdict, result)
    if aim.obstacle:
        return obstacle_text(aim, verdict), ""

    seconds = sum(each.seconds for each in rounds)
    line = f"About {duration(seconds)} of training, for all of this table's open claims."
    if verdict.on_stand_ins:
        line += f" {NOT_SUPPORTABLE}"
    return line, decide_command(result, result.spent + seconds)


def obstacle_text(aim: Aim, verdict: Verdict) -> str:
    """Say in one line why a claim gets no more seeds."""
    margin = f"a margin of {aim.margin:.2f} {verdict.claim.metric}"
    if verdict.claim.within is not None:
        margin += f" from the claim's ±{verdict.claim.within:g}"
    if aim.obstacle == "images":
        return (
            f"No seeds would decide it: the split's images cannot resolve {margin}, "
            f"but only one above {aim.resolution:.2f}."
        )
    if aim.obstacle == "seeds":
        return f"It is out of reach: {margin} would take more than {MOST_SEEDS} seeds."
    if aim.obstacle == "not trained":
        return "It takes more seeds of a row that is not trained here. Give that row more files."
    return "Nothing varies between these rows, so more of the same would not decide it."


def round_text(planned: Round, before: StudyResult) -> str:
    """Say which rows a round gives how many seeds."""
    grown = []
    for place, seeds in planned.seeds.items():
        if seeds > before.rows[place].seeds:
            grown.append(f"{distinct_label(before.rows[place], before)} to {seeds}")
    return f"Seeds: {'; '.join(grown)} (about {duration(planned.seconds)} of training)."


def plan_lines(
    result: StudyResult, rounds: Sequence[Round], seconds: float, budget: float
) -> list[str]:
    """Say what `--decide` would do. `seconds` are those of the runs that the store lacks."""
    lines = _claim_lines(result, "It gets more seeds." if rounds else _over_budget(result, budget))
    if not rounds:
        return [*lines, "Nothing would be trained."]
    for number, planned in enumerate(rounds, 1):
        lines.append(f"Round {number}. {round_text(planned, result)}")
    return [
        *lines,
        f"Time: about {duration(seconds)} of training, added up over the runs, by what these rows' "
        "runs have taken. Decoding and scoring come on top.",
        "Each round measures the margins again, so a claim may stop sooner, or go on within the "
        f"budget of {duration(budget)}.",
    ]


def decision_lines(result: StudyResult, pilot: StudyResult, budget: float) -> list[str]:
    """Say how `--decide` has left each claim, and what to write into the study's file."""
    lines = _claim_lines(result, _over_budget(result, budget))
    added = []
    for row, before in zip(result.rows, pilot.rows, strict=True):
        if row.seeds > before.seeds:
            added.append(f"  {row.id or row.name}: `seeds: {{{result.profile}: {row.seeds}}}`")
    if not added:
        return [*lines, "No seeds were added."]
    return [
        *lines,
        "To keep these verdicts, give these rows their seeds in the study's file:",
        *added,
    ]


def _over_budget(result: StudyResult, budget: float) -> str:
    seconds = sum(each.seconds for each in plan_rounds(result))
    return (
        f"The budget of {duration(budget)} has no room for more seeds. "
        f"It would take about {duration(result.spent + seconds)} in all."
    )


def _claim_lines(result: StudyResult, if_in_reach: str) -> list[str]:
    """Return a line for each claim: what it shows, and why it gets no more seeds if it is open."""
    lines = []
    for verdict in result.verdicts:
        found = outcome(verdict) if verdict.verdict == "inconclusive" else verdict.verdict
        line = f"{verdict.claim.text}: {found}."
        if verdict.is_open:
            aim = claims_aim(verdict, result)
            line += f" {obstacle_text(aim, verdict) if aim.obstacle else if_in_reach}"
        if verdict.on_stand_ins:
            line += f" {NOT_SUPPORTABLE}"
        lines.append(line)
    return lines


def decide_command(result: StudyResult, seconds: float) -> str:
    """Return the command that decides a table's claims, with a budget that covers `seconds`."""
    command = f"{_ablate_command(result)} --decide"
    if seconds > DEFAULT_BUDGET:
        command += f" --budget {ceil(seconds / 3600)}h"
    return command


def pilot_command(result: StudyResult) -> str:
    return f"{_ablate_command(result)} --seeds {PILOT_SEEDS}"


def _ablate_command(result: StudyResult) -> str:
    arguments = shlex.join(result.arguments) or "..."  # an earlier version did not keep them
    return f"bench ablate {arguments} --profile {result.profile}"


def reach_note(margin: float, is_online: bool) -> str:
    """Say whether 5,000 images could tell a margin from zero, and whether the server's could."""
    note = f"Estimate: {_reach(margin, KARPATHY_IMAGES, 'test images')}"
    if is_online:
        note += f"; the server's {_reach(margin, SERVER_IMAGES, 'images')}"
    return f"{note}."


def _reach(margin: float, images: int, noun: str) -> str:
    narrow, wide = half_widths(images)
    ability = "could not"
    if abs(margin) > wide:
        ability = "could"
    elif abs(margin) > narrow:
        ability = "might just"
    intervals = f"intervals of about ±{narrow:.1f} to ±{wide:.1f}"
    return f"{images:,} {noun} {ability} tell {margin:+.1f} from zero ({intervals})"
