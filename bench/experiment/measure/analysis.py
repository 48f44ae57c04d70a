"""From a table's stored per-image scores to its intervals, comparisons and verdicts.

It reads nothing but the store, so any stored table can be analysed again by newer rules.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import combinations
from statistics import fmean
from typing import Any

from bench.config.schema import replaced
from bench.errors import DamagedError, UserError
from bench.evidence.facts import CONFIDENCE, LATER_CONFIDENCE, Estimate, Pair, Verdict, lead
from bench.evidence.statistics import (
    Resampled,
    ScoredSeeds,
    as_table,
    difference,
    difference_spread,
    estimates,
    gain_over_shuffled,
    resample,
    resample_all,
)
from bench.evidence.variance import holm
from bench.evidence.verdicts import judge
from bench.experiment.measure.caveats import training_of, with_caveats
from bench.experiment.table import (
    Files,
    Findings,
    Measured,
    ResultRow,
    StudyResult,
    Trained,
    analysis_revision,
)
from bench.metrics.registry import Metrics, giving, in_metrics, of_slice
from bench.progress import warn
from bench.store.chain import precisions_of
from bench.store.records import (
    RunRecord,
    document_path,
    is_stored,
    load_record,
    load_scores,
    parent_of,
    scst_setback,
)
from bench.store.store import Entry, Store

_Cell = tuple[int, str]
"""A row's place in the table, and the label of a set of references."""


class _UnknownMetric(UserError):
    """Scores are of a metric whose file the workspace no longer has."""


def analyse(result: StudyResult, store: Store, known: Metrics) -> StudyResult:
    """Return the table with all that follows from the scores which its rows name."""
    cells: dict[_Cell, Measured] = {}
    systems: dict[_Cell, Resampled] = {}
    for label in result.labels:
        by_row = {}
        for place, row in enumerate(result.rows):
            if label in row.scorings and row.scorings[label].by_seed:
                by_row[place] = _scored_seeds(row, label, result, store, known)
        table = as_table(resample_all(list(by_row.values()), known))
        for (place, (seeds, *_)), system in zip(by_row.items(), table, strict=True):
            systems[place, label] = system
            cells[place, label] = Measured(
                scores=estimates(system),
                by_seed=[seed.scores["CIDEr"] for seed in seeds],
                checks=means([seed.checks for seed in seeds]),
                against_shuffled=gain_over_shuffled(seeds),
            )
    pairs = _tested_pairs(systems, result)
    cells |= _compared_with_controls(cells, pairs, systems, result)
    result = replaced(result, pairs=pairs if result.is_ranked else [])

    rows = []
    runs = {}
    for place, row in enumerate(result.rows):
        if row.is_decoded:
            runs[place] = [load_record(store, run) for run in row.runs]
            measured = {label: cell for (at, label), cell in cells.items() if at == place}
            row = replaced(row, findings=_findings(row, measured, runs[place], result, store))
        rows.append(row)
    result = replaced(result, rows=rows, analysed_by=analysis_revision(), has_older_tests=False)

    verdicts = []
    for claim in result.claims:
        places = result.rows_of(claim)
        if claim.is_online:
            verdicts.append(Verdict(claim=claim, reason="online"))
            continue
        of_rows = [systems.get((place, claim.references)) for place in range(len(rows))]
        verdict = judge(claim, places, of_rows, _confidence(places, result))
        if verdict.showed != "not run":
            verdict = with_caveats(verdict, result, runs)
        verdicts.append(verdict)
    return replaced(result, verdicts=verdicts)


def _confidence(places: Iterable[int], result: StudyResult) -> float:
    """Return the confidence that a comparison of these rows takes."""
    is_later_look = any(result.rows[place].has_added_seeds for place in places)
    return LATER_CONFIDENCE if is_later_look else CONFIDENCE


def up_to_date(result: StudyResult, store: Store, known: Metrics) -> StudyResult:
    """Return a stored table as this version would analyse it, if the store has its scores."""
    if result.analysed_by == analysis_revision():
        return result
    try:
        return analyse(result, store, known)
    except (DamagedError, _UnknownMetric) as error:
        warn(f"{result.name} keeps an earlier version's tests, and no verdict. {error}")
        verdicts = []
        for verdict in result.verdicts:
            if verdict.verdict != "not run":
                verdict = replaced(
                    verdict, verdict="inconclusive", showed="inconclusive", reason="older rules"
                )
            verdicts.append(verdict)
        return replaced(result, verdicts=verdicts)


def run_estimates(run: RunRecord, store: Store) -> dict[str, dict[str, Estimate]]:
    """Return a run's official scores by split, with their intervals, which the store remembers."""

    def compute(key: str) -> dict[str, Any]:
        found = estimates(resample([load_scores(store, [key])]))
        return {metric: estimate.model_dump() for metric, estimate in found.items()}

    by_split = {}
    for split, key in run.scores.items():
        if is_stored(store, "scores", key):
            files = [document_path(store, "scores", key)]
            kept = store.remembered(
                f"intervals-{analysis_revision()}", files, partial(compute, key)
            )
            by_split[str(split)] = {name: Estimate(**values) for name, values in kept.items()}
    return by_split


def means(seeds: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: fmean(seed[name] for seed in seeds) for name in seeds[0]}


def _scored_seeds(
    row: ResultRow, label: str, result: StudyResult, store: Store, known: Metrics
) -> ScoredSeeds:
    """Return a row's scores in the table's metrics, whichever others the store has too."""
    names = giving([*result.computed_on(label), "CIDEr"], known)
    seeds = []
    for keys in row.scorings[label].by_seed:
        scores = in_metrics(load_scores(store, keys), names, known)
        for name in scores.statistics.keys() - known.keys():
            raise _UnknownMetric(f"The workspace lacks the metric {name}.")
        if result.metric not in scores.scores:
            raise UserError(f"{result.title} is judged by {result.metric}, which has no scores.")
        sliced = result.slices.get(label)
        seeds.append(of_slice(scores, sliced.places, known) if sliced else scores)

    parents = row.source.parents if isinstance(row.source, Files) else []
    if row.seeds > 1 and row.runs:
        parents = [parent_of(load_record(store, run) for run in runs) for runs in row.runs_by_seed]
    return ScoredSeeds(seeds, parents, row.fixed)


def _findings(
    row: ResultRow,
    measured: dict[str, Measured],
    runs: Sequence[RunRecord],
    result: StudyResult,
    store: Store,
) -> Findings:
    entries: list[Entry] = []
    if not isinstance(row.source, Files):
        entries += [("predictions", key) for key in row.captions]
    training = None
    if isinstance(row.source, Trained):
        entries += [("checkpoints", key) for run in runs for key in run.checkpoints.values()]
        training = training_of(runs, row.seeds, result, store)
    return Findings(
        measured=measured,
        training=training,
        setbacks=list(filter(None, (scst_setback(store, run) for run in runs))),
        precisions=sorted({each for entry in entries for each in precisions_of(store, *entry)}),
    )


def _tested_pairs(systems: Mapping[_Cell, Resampled], result: StudyResult) -> list[Pair]:
    """Return each row against its control row or, in a ranked table, against every other.

    Holm's correction covers the whole split as one family of tests, and all the slices and other
    datasets as another, so that adding one of those changes no finding about the whole.
    """
    families: dict[bool, list[Pair]] = {True: [], False: []}
    for label in result.labels:
        places = [at for (at, own), each in systems.items() if own == label and each.images[1:]]
        pairs = [(at, other) for at in places for other in places if other == result.control_of(at)]
        for first, second in combinations(places, 2) if result.is_ranked else pairs:
            found = difference(systems[first, label], systems[second, label], result.metric)
            gain = lead(found, result.metric not in result.lower_is_better)
            if gain.difference < 0:
                first, second, found = second, first, found.reversed()
            p = found.p * (1 - CONFIDENCE) / (1 - _confidence([first, second], result))
            pair = Pair(references=label, rows=(first, second), difference=found, holm_p=p)
            families[label in result.references].append(pair)

    corrected = []
    for family in families.values():
        raised = holm([pair.holm_p for pair in family])
        corrected += [replaced(pair, holm_p=p) for pair, p in zip(family, raised, strict=True)]
    return corrected


def _compared_with_controls(
    cells: Mapping[_Cell, Measured],
    pairs: Iterable[Pair],
    systems: Mapping[_Cell, Resampled],
    result: StudyResult,
) -> dict[_Cell, Measured]:
    """Return the cells that have a control row, with their differences from it."""
    compared = {}
    for pair in pairs:
        label = pair.references
        for place, control in (pair.rows, pair.rows[::-1]):
            if result.control_of(place) == control:
                found = pair.difference if place == pair.rows[0] else pair.difference.reversed()
                sides = (systems[place, label], systems[control, label])
                compared[place, label] = replaced(
                    cells[place, label],
                    against_control=found,
                    holm_p=pair.holm_p,
                    spread=difference_spread(*sides, result.metric),
                )
    return compared
