"""A ranked table's order and its pairs: which rows are better, and which cannot be told apart."""

from collections import defaultdict

from bench.evidence.facts import Pair, lead
from bench.experiment.table import SIGNIFICANT, StudyResult
from bench.reporting.layout import Cell, Column, PValue, ShownTable, TableRow
from bench.reporting.rows import distinct_label
from bench.reporting.wording import reading

NOT_APART = "not told apart from"
RANKS = (
    "A rank is the range that the tests leave open. All pairs are tested, and Holm's method keeps "
    "the chance of any false difference at 5%. Not told apart does not mean equal."
)


def ranking_table(result: StudyResult) -> ShownTable | None:
    """Return the rows, best first, each with those that it is not told apart from."""
    label = result.first_references
    pairs = [pair for pair in result.pairs if pair.references == label]
    if not pairs:
        return None
    scores = {}
    for place in sorted({place for pair in pairs for place in pair.rows}):
        scores[place] = result.rows[place].measured[label].scores[result.metric]
    sign = 1 if result.metric in result.lower_is_better else -1
    order = sorted(scores, key=lambda place: sign * scores[place].score)

    tied = defaultdict(set)
    for pair in pairs:
        first, second = pair.rows
        if pair.holm_p >= SIGNIFICANT:
            tied[first].add(second)
            tied[second].add(first)

    rows = []
    for rank, place in enumerate(order, 1):
        best = rank - len(tied[place].intersection(order[:rank]))
        worst = best + len(tied[place])
        names = [_name(other, result) for other in order if other in tied[place]]
        cells: list[Cell] = [str(best) if best == worst else f"{best} to {worst}", scores[place]]
        rows.append(TableRow("", [_name(place, result)], [*cells, "; ".join(names)]))
    columns = [Column("rank"), Column(f"{result.metric} {label}".strip()), Column(NOT_APART)]
    return ShownTable(["Model"], columns, rows, legend=RANKS)


def pairs_table(result: StudyResult) -> ShownTable:
    """Return every pair's test."""
    rows = []
    for pair in result.pairs:
        first, second = (_name(place, result) for place in pair.rows)
        name = f"{first} minus {second}"
        name += f", on {pair.references}" if pair.references else ""
        rows.append(TableRow("", [name], _tested(pair, result)))
    columns = [Column(f"{result.metric} difference"), Column("p (Holm)"), Column("reading")]
    return ShownTable(["Pair"], columns, rows)


def _tested(pair: Pair, result: StudyResult) -> list[Cell]:
    found = pair.difference
    gain = lead(found, result.metric not in result.lower_is_better)
    lone_seeds = sum(result.rows[place].has_lone_seed for place in pair.rows)
    return [
        found,
        PValue(pair.holm_p if found.has_interval else None, found.shown_p(pair.holm_p)),
        reading(gain, pair.holm_p < SIGNIFICANT, lone_seeds),
    ]


def _name(place: int, result: StudyResult) -> str:
    return distinct_label(result.rows[place], result)
