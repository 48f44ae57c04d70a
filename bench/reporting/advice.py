"""Saying what a comparison could detect, and what it would take to decide a claim."""

import shlex

from bench.config.params import MAX_SEEDS
from bench.evidence.facts import Verdict
from bench.evidence.power import KARPATHY_IMAGES, POWER, SERVER_IMAGES, half_widths
from bench.experiment.forecasts import PILOT_SEEDS, Forecast, claims_forecasts
from bench.experiment.published import Published
from bench.experiment.table import StudyResult
from bench.progress import duration
from bench.reporting.rows import pair_label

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
    if not forecast.pilot.sides:
        return f"it takes about {needs.images:,} images" if needs.is_split_too_small else "these do"
    if needs.is_split_too_small:
        return (
            "no number of seeds would do, because the split is too small: it takes about "
            f"{needs.images:,} images and {needs.seeds:,} seeds"
        )
    remedy = f"it takes {needs.seeds:,} seeds on each side"
    if forecast.seconds:
        remedy += f", or about {duration(forecast.seconds)} more of training"
    if needs.seeds > MAX_SEEDS:
        remedy += f", which is past the limit of {MAX_SEEDS} seeds"
    return remedy


def next_step(verdict: Verdict, result: StudyResult, published: Published) -> tuple[str, str]:
    """Return what it would take to decide an inconclusive claim, and the command to run, if any."""
    if verdict.verdict != "inconclusive" or not verdict.spreads:
        return "", ""
    forecasts = claims_forecasts(verdict, result, published)
    if not forecasts:
        if not verdict.on_one_seed:
            return "Nothing varies between these rows, so more of the same would not decide it.", ""
        advice = f"No row has several seeds, so their spread is unknown. Try {PILOT_SEEDS} first."
        return advice, rerun_command(result, PILOT_SEEDS)

    hardest = max(forecasts.values(), key=lambda each: (each.needs.images, each.needs.seeds))
    advice = forecast_text(hardest)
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
    options = ["--profile", result.profile, "--effect", f"{effect:.2g}"]
    return advice, shlex.join(["bench", "power", result.name, *options])


def rerun_command(result: StudyResult, seeds: int, profile: str | None = None) -> str:
    """Return the command that runs a table with so many seeds."""
    arguments = shlex.join(result.arguments) or "..."  # an earlier version did not keep them
    return f"bench ablate {arguments} --profile {profile or result.profile} --seeds {seeds}"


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
