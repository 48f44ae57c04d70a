"""From a table's stored per-image scores to its intervals, comparisons and verdicts.

It reads nothing but the store, so a table that an earlier version made can be judged again.
"""

from collections.abc import Mapping

from bench.errors import DamagedError, UserError
from bench.evidence.statistics import (
    Resampled,
    difference,
    difference_spread,
    estimates,
    gain_over_shuffled,
    holm,
    resample,
    seed_spread,
)
from bench.evidence.verdicts import Verdict, judge
from bench.experiment.measure.caveats import with_caveats
from bench.experiment.results import SIGNIFICANT, Measured, ResultRow, StudyResult
from bench.metrics.registry import Metrics
from bench.progress import warn
from bench.store.chain import precisions_of
from bench.store.records import RunRecord, document_path, load_scores, parent_of, scst_setback
from bench.store.store import Entry, Store

_Cell = tuple[int, str]
"""A row's place in the table, and the label of a set of references."""


def analyse(result: StudyResult, store: Store, known: Metrics | None = None) -> StudyResult:
    """Return the table with all that follows from the scores which its rows name."""
    cells: dict[_Cell, Measured] = {}
    systems: dict[_Cell, Resampled] = {}
    for place, row in enumerate(result.rows):
        for label, measured in row.measured.items():
            cells[place, label] = measured
            if not measured.stored:
                continue
            seeds = [load_scores(store, keys) for keys in measured.stored_by_seed(row.seeds)]
            system = resample(seeds, parents=_parents(row, store), is_fixed=row.fixed, known=known)
            if result.metric not in system.samples:
                raise UserError(
                    f"{result.title} is judged by {result.metric}, which has no scores."
                )
            systems[place, label] = system
            update = {
                "scores": estimates(system),
                "seed_spread": seed_spread(system, result.metric),
                "against_shuffled": gain_over_shuffled(seeds),
            }
            cells[place, label] = measured.model_copy(update=update)
    cells = _compared_with_controls(cells, systems, result)

    rows = []
    for place, row in enumerate(result.rows):
        by_label = {label: cells[place, label] for label in row.measured}
        found = {"setbacks": _setbacks(row, store), "precisions": precisions_in(row, store)}
        rows.append(row.model_copy(update={"measured": by_label, **found}))
    compared = result.model_copy(update={"rows": rows, "has_older_tests": False})

    verdicts = []
    for claim in (verdict.claim for verdict in result.verdicts):
        by_row = [systems.get((place, claim.references)) for place in range(len(rows))]
        verdict = judge(claim, result.rows_of(claim), by_row)
        if verdict.showed != "not run":
            verdict = verdict.model_copy(update={"disagreement": _disagreement(verdict, compared)})
            verdict = with_caveats(verdict, compared.with_aliases(), store)
        verdicts.append(verdict)
    return compared.model_copy(update={"verdicts": verdicts})


def judged_by_todays_rules(result: StudyResult, store: Store) -> StudyResult:
    """Return a stored table as this version would have made it, if the store has its scores."""
    if not result.has_older_tests:
        return result
    try:
        return analyse(result, store)
    except DamagedError as error:
        warn(f"{result.name} keeps an earlier version's tests, and no verdict. {error}")
        return result


def precisions_in(row: ResultRow, store: Store) -> list[str]:
    """Return the precisions in which a row's features, weights and captions were computed."""
    if row.files or not row.predictions:
        return []
    entries: list[Entry] = [("predictions", key) for key in row.predictions]
    for run_id in [] if row.imported else row.runs:
        run = RunRecord.load(document_path(store, "runs", run_id))
        entries += [("checkpoints", key) for key in run.checkpoints.values()]
    return sorted({found for entry in entries for found in precisions_of(store, *entry)})


def _setbacks(row: ResultRow, store: Store) -> list[str]:
    notes = []
    for run_id in row.runs if row.predictions else []:
        note = scst_setback(store, RunRecord.load(document_path(store, "runs", run_id)))
        if note:
            notes.append(f"In run {run_id[:8]}, {note}")
    return notes


def _parents(row: ResultRow, store: Store) -> list[str]:
    if row.seeds < 2:
        return []
    parents = []
    for members in row.runs_by_seed:
        parents.append(parent_of(RunRecord.load(document_path(store, "runs", m)) for m in members))
    return parents


def _compared_with_controls(
    cells: Mapping[_Cell, Measured], systems: Mapping[_Cell, Resampled], result: StudyResult
) -> dict[_Cell, Measured]:
    """Add each row's score minus its control row's, with Holm's correction over the table."""
    pairs = {}
    for (place, label), system in systems.items():
        control = result.control_of(place)
        if control is not None and (control, label) in systems and len(system.images) > 1:
            pairs[place, label] = (system, systems[control, label])
    found = {cell: difference(*pair, result.metric) for cell, pair in pairs.items()}

    compared = dict(cells)
    corrected = holm([each.p for each in found.values()])
    for cell, p in zip(found, corrected, strict=True):
        spread = difference_spread(*pairs[cell], result.metric)
        update = {"against_baseline": found[cell], "holm_p": p, "spread": spread}
        compared[cell] = cells[cell].model_copy(update=update)
    return compared


def _disagreement(verdict: Verdict, result: StudyResult) -> str:
    """Say why the table's mark for one of a claim's comparisons suggests another outcome."""
    if verdict.claim.metric != result.metric:
        return ""
    own, *rivals = result.rows_of(verdict.claim)
    if verdict.showed != "supported":
        rivals = [verdict.rows[1]]  # the outcome rests on this one

    # The table marks only the comparisons of a row with its control row.
    p_values = []
    for rival in rivals:
        for place, other in ((own, rival), (rival, own)):
            if result.control_of(place) == other:
                measured = result.rows[place].measured[verdict.claim.references]
                p_values.append(measured.holm_p or 0.0)
    if not p_values:
        return ""

    if verdict.claim.within is not None and verdict.showed != "contradicted":
        if min(p_values) >= SIGNIFICANT:
            return ""
        return (
            "The table marks a difference here. Its mark asks whether there is any, and the claim "
            f"whether it is within ±{verdict.claim.within}."
        )
    if verdict.showed != "inconclusive" and max(p_values) >= SIGNIFICANT:
        return (
            f"The table does not mark this difference (Holm p = {max(p_values):.3f}). It corrects "
            "for all its rows, while a claim names its comparisons in advance."
        )
    if verdict.showed == "inconclusive" and max(p_values) < SIGNIFICANT:
        return (
            "The table marks this difference. To contradict a claim it must pass a stricter "
            f"correction, for the claim's {verdict.comparisons} comparisons."
        )
    return ""
