"""Results as the commands print them."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bench.config.folding import DEFAULT, Folded
from bench.config.overrides import short_name, shown
from bench.config.settings import Split
from bench.doubts import Doubt
from bench.evidence.facts import Difference, Estimate, Spread, lead
from bench.experiment.table import SIGNIFICANT, StudyResult
from bench.experiment.values import Cost, Projection, SplitResult
from bench.progress import duration, size
from bench.reporting.claims import ShownClaim
from bench.reporting.differences import difference_details, difference_notes
from bench.reporting.findings import shown_finding
from bench.reporting.layout import by_metric, columns
from bench.reporting.ranking import pairs_table, ranking_table
from bench.reporting.rows import shown_label
from bench.reporting.tables import (
    comparison_table,
    doubt_notes,
    further_notes,
    interval_note,
    measured_table,
    study_note,
    trial_cells,
)
from bench.reporting.wording import (
    authors_summary,
    coverage_note,
    damage_note,
    data_text,
    departure_text,
    doubt_text,
    images_text,
    missing_interval_note,
    reading,
    setback_text,
    with_origin,
)
from bench.store.listing import RunState
from bench.store.records import RunSpec, Setback

GAIN = "CIDEr minus shuffled"


def run_scores(by_split: Mapping[Split, SplitResult]) -> str:
    """Return one run's scores and checks, with a column for each split."""
    cells = {}
    uncertain: list[Estimate | Difference | None] = []
    for split, (scores, intervals, gain) in by_split.items():
        cells[str(split)] = {**intervals, **scores.checks, GAIN: gain}
        uncertain += [*intervals.values(), gain]
    lines = [by_metric(cells)]
    lines += [f"{split}: {each.scores.signature}" for split, each in by_split.items()]
    lines += [coverage_note(1), missing_interval_note(uncertain)]
    return "\n".join(filter(None, lines))


def run_heading(run: RunSpec) -> str:
    return f"Run {run.id}: {run.model}, profile {run.profile}, data {run.settings.data.path}"


def training_text(
    run: RunSpec,
    by_split: Mapping[Split, SplitResult],
    unscored: Mapping[Split, Path],
    setback: Setback | None,
) -> str:
    lines = [run_heading(run), run_scores(by_split)]
    lines += [
        f"{split} has no references. Its captions: {path}" for split, path in unscored.items()
    ]
    lines += map(doubt_text, run.doubts)
    if setback:
        lines.append(f"Warning: {setback_text(setback)}")
    return "\n".join([*lines, departures_text(run)])


def dry_run_text(run: RunSpec, is_trained: bool, projection: Projection) -> str:
    state = "It is trained already." if is_trained else "It is not trained yet."
    return "\n".join([run_heading(run), state, cost_totals(projection), departures_text(run)])


def departures_text(run: RunSpec) -> str:
    texts = list(map(with_origin, run.departures)) or ["none"]
    return "\n  ".join(["Departures from the paper's recipe:", *texts])


def evaluation_text(
    split: Split, data: str, result: SplitResult | None, doubts: Sequence[Doubt], captions: Path
) -> str:
    scores = run_scores({split: result}) if result else "It has no references, so no scores."
    return "\n".join(
        [f"The {split} split of {data}", scores, *map(doubt_text, doubts), f"Captions: {captions}"]
    )


def imported_text(run: RunSpec) -> str:
    files = "" if run.settings.imported.source("regions") else " --set imported.regions=FEATURES"
    lines = [f"Run {run.id}: {run.model}", *map(departure_text, run.departures)]
    return "\n".join([*lines, f"To score it: bench evaluate {run.id}{files}"])


def settings_text(heading: str, explained: Mapping[str, Folded]) -> str:
    """Return a line for each setting, with the values that it has replaced, but for the default."""
    rows = []
    for name, (value, origin, earlier) in explained.items():
        others = []
        while earlier and earlier.origin != DEFAULT:
            if earlier.value != value:
                others.append(f"{shown(earlier.value)} ({earlier.origin.place})")
            earlier = earlier.earlier
        rows.append(
            {
                "setting": name,
                "value": shown(value),
                "origin": origin.place,
                "replaces": ", ".join(others),
            }
        )
    return f"{heading}\n{columns(rows)}"


def models_text(models: Sequence[Mapping[str, Any]]) -> str:
    rows = []
    names_by_departure = defaultdict(list)
    for model in models:
        row = {"name": model["name"], "parameters": f"{model['parameters']:,}"}
        rows.append(row | {"inputs": ", ".join(model["inputs"]), "standing": model["standing"]})
        for departure in model["departures"]:
            names_by_departure[departure].append(model["name"])
    notes = [f"{', '.join(names)}: {text}" for text, names in names_by_departure.items()]
    return "\n".join([columns(rows), "", *notes])


def study_tables(result: StudyResult, claims: Sequence[ShownClaim] = ()) -> str:
    """Return a study's scores, each row's difference from its control row, and the verdicts."""
    heading = f"{result.title}, on {images_text(result)}"
    if result.profile:
        data = f"{result.split} split of {data_text(result.data)}"
        heading = f"{result.title}: profile {result.profile}, {data}"
    scores = measured_table(result)
    parts = [f"{heading}\n{scores}"]
    comparison = comparison_table(result)
    if comparison:
        parts.append(str(comparison))
    ranking = ranking_table(result)
    if ranking:
        parts += [str(pairs_table(result)), str(ranking), ranking.legend]
    sentences = [*further_notes(result), interval_note(result)]
    parts.append(" ".join([scores.legend, *sentences]).strip())
    parts.append(
        "\n".join([" ".join(difference_notes(result)), *difference_details(result)]).strip()
    )
    parts += doubt_notes(result)
    parts += map(str, claims)
    finding = shown_finding(result, claims) if claims or not result.claims else None
    if finding:
        parts.append(
            finding.text or f"The study's finding is withheld, because {finding.withheld}."
        )
    return "\n\n".join(filter(None, parts))


def search_text(
    result: StudyResult, gain: Difference | None, page: Path, recipe: Path, journal: Path
) -> str:
    """Return a search's trials, and what the test on fresh seeds means for its winner."""
    trials = result.search.trials if result.search else []
    lines = [columns([trial_cells(trial, result.metric) for trial in trials]), ""]
    lines += [study_note(result), study_tables(result), "", f"Page: {page}"]
    lines.append(f"Browse the trials: optuna-dashboard {shlex.quote(str(journal))}")

    lines.append(search_conclusion(gain, result, recipe))
    return "\n".join(lines)


def search_conclusion(gain: Difference | None, result: StudyResult, recipe: Path) -> str:
    if gain is None:
        return "The winner could not be tested against the default, because a run failed."
    ahead = lead(gain, result.metric not in result.lower_is_better)
    figures = f"{gain} {result.metric}"
    if ahead.has_interval and ahead.low > 0:
        return f"It held on fresh seeds ({figures}). Train the winner: bench train {recipe}"
    if ahead.difference <= 0:
        return f"On fresh seeds the winner did not beat the default ({figures}). Keep the default."
    return (
        f"On fresh seeds the winner's lead may be chance ({figures}). More --seeds would tell. "
        f"Its recipe is {recipe}."
    )


def cached_note(outline: StudyResult, cached: Sequence[bool]) -> str:
    """Say how many of the rows that have a source need no training."""
    rows = [is_cached for row, is_cached in zip(outline.rows, cached, strict=True) if row.seeds]
    return f"{sum(rows)} of {len(rows)} rows are trained already."


def cost_table(outline: StudyResult, cached: Sequence[bool], costs: Sequence[Cost]) -> str:
    """Return the rows of a dry run, with short ids and readable units."""
    lines = []
    for row, is_cached, cost in zip(outline.rows, cached, costs, strict=True):
        if row.seeds:
            runs = " ".join(run[:8] for run in row.runs[:4])
            if row.runs[4:]:
                runs += f" and {len(row.runs) - 4} more"
            line = {"row": shown_label(row), "runs": runs}
            line["cached"] = "yes" if is_cached else "no"
            lines.append(line | {"time": duration(cost.seconds), "disk": size(cost.size)})
    return columns(lines)


def cost_totals(projection: Projection) -> str:
    """Say how much time and disk all the rows of a dry run would take."""
    total = projection.total
    where = f"at {projection.at_once} at a time"
    if projection.on_cluster:
        where = "summed over the cluster's jobs"
    warning = ", which is too little" if projection.peak_bytes > projection.free_bytes else ""
    return (
        f"Time: about {duration(projection.seconds)} {where}, of which features take "
        f"{duration(total.extracting)}. Scoring comes on top.\n"
        f"Disk: about {size(total.size)}, and up to {size(projection.transient_bytes)} more while "
        f"training. {size(projection.free_bytes)} is free{warning}.\n"
        f"These are projections from a few steps on this machine's {projection.device}, "
        "with every phase run to its epoch cap."
    )


def score_text(
    estimates: Mapping[str, Estimate], signature: str, seeds: int, notes: Iterable[str]
) -> str:
    lines = [by_metric({"score": estimates}), signature, coverage_note(seeds), *notes]
    return "\n".join(filter(None, lines))


def comparison_text(
    sides: Sequence[tuple[Mapping[str, Estimate], str, int]],
    found: Mapping[str, Difference],
    verdict: str,
    spread: Spread,
    notes: Iterable[str],
) -> str:
    """Return A minus B. Each of the two `sides` is its scores, its signature and its seeds."""
    (of_a, signature_a, seeds_a), (of_b, signature_b, seeds_b) = sides
    rows = []
    for metric, difference in found.items():
        row = {"metric": metric, "A": of_a[metric], "B": of_b[metric], "A - B": difference}
        rows.append(row | {"p": difference.shown_p(difference.p)})
    lines = [
        columns(rows),
        f"A: {signature_a}",
        f"B: {signature_b}",
        coverage_note(seeds_a, seeds_b),
    ]
    lines.append("The p-values are two-sided, each for its metric alone.")
    if spread.paired:
        lines.append("The runs share their first checkpoints, so they are paired by seed.")
    return "\n".join(filter(None, [*lines, verdict, *notes]))


def lead_text(gain: Difference, metric: str, lone_seeds: int) -> str:
    """Say whether A is better than B, by whose `gain` it is."""
    if not gain.has_interval:
        return ""
    return f"In {metric}, A against B is {reading(gain, gain.p < SIGNIFICANT, lone_seeds)}."


def runs_text(states: Sequence[RunState]) -> str:
    """Return a line for each run, and below them what is wrong with any."""
    if not states:
        return "No runs."
    rows = []
    remarks = []
    for state in states:
        run = state.record
        row: dict[str, Any] = {"run": state.id, "model": state.model, "profile": state.profile}
        row |= {"stage": run.settings.stage if run else "", "status": state.status}
        for split in ("val", "test"):
            row[f"{split} CIDEr"] = state.scores.get(split, {}).get("CIDEr")
        words = [f"{short_name(name)}={value}" for name, value in state.unusual.items()]
        if run and run.settings.authors:
            words.append(authors_summary(run))
        if state.is_outdated:
            words.append("(older revision)")
        rows.append(row | {"settings": " ".join(words)})
        remarks += [
            f"{state.id}: {text}" for text in (run_cause(state), run_warning(state)) if text
        ]
    return "\n".join([columns(rows), "", *remarks]) if remarks else columns(rows)


def run_cause(state: RunState) -> str | None:
    """Say why a run is not finished, or cannot be read."""
    if state.damage:
        return damage_note(state.id, state.damage)
    if state.status == "unfinished":
        return "It was stopped or killed. Its command resumes it."
    if state.status in ("failed", "pruned") and state.record:
        return state.record.cause or None
    return None


def run_warning(state: RunState) -> str | None:
    warnings = []
    if state.lacks_model:
        warnings.append(f"This workspace lacks its model, models/{state.model}.yaml.")
    if state.lacks_weights:
        warnings.append("It came without its weights.")
    if state.setback:
        warnings.append(setback_text(state.setback))
    return " ".join(warnings) or None


def checkup_text(
    checkup: Mapping[str, Any], notes: Sequence[str], projection: Projection | None
) -> str:
    """Return what the doctor has found, from its JSON."""
    lines = [f"Passed: {', '.join(checkup['passed']) or 'nothing'}."]
    for each in checkup["problems"]:
        lines.append(f"Problem ({each['check']}): {each['problem']}\n  Remedy: {each['remedy']}")
    lines += [f"Not checked ({check}): {why}" for check, why in checkup["skipped"].items()]
    lines += [f"Note: {note}" for note in notes]
    if projection:
        lines.append(cost_totals(projection))
    return "\n".join(lines)


def import_text(
    runs: Sequence[str],
    added: Sequence[str],
    differing: Sequence[str],
    packed: Sequence[str],
    pages: Sequence[Path],
) -> str:
    lines = [f"The store now has these runs: {' '.join(runs)}"]
    if added:
        lines.append(f"Added to the workspace: {', '.join(added)}.")
    if differing:
        lines.append(f"Yours differ from the archive's, and are kept: {', '.join(differing)}.")
    if packed:
        lines.append(
            f"Not unpacked: {', '.join(packed)}. If you trust that code, repeat this with --code."
        )
    lines += [f"Page: {page}" for page in pages]
    return "\n".join(lines)
