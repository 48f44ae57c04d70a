"""Judging a study's claims by its measured CIDEr."""

from collections.abc import Sequence
from math import inf

from bench.errors import UserError, unknown
from bench.reporting.results import Claim, ResultRow, Verdict
from bench.scoring.scores import Difference
from bench.scoring.statistics import CONFIDENCE, Resampled, differences


def claimed_rows(claim: Claim, rows: Sequence[ResultRow], columns: Sequence[str]) -> list[int]:
    """The place of the claim's row, then those of the rows that it is held against."""
    if claim.references not in columns:
        known = ", ".join(filter(None, columns)) or "none"
        raise UserError(f"The claim {claim.text!r} must name references of its study: {known}.")

    def place(name: str) -> int:
        places = [place for place, row in enumerate(rows) if name in (row.id, row.label)]
        if not places:
            raise unknown("row in a claim:", name, [row.id or row.label for row in rows])
        if places[1:]:
            raise UserError(f"The claim {claim.text!r} names {name!r}, which several rows are.")
        return places[0]

    own = place(claim.row)
    others = list(map(place, claim.against)) or [n for n in range(len(rows)) if n != own]
    if not others or own in others:
        raise UserError(f"The claim {claim.text!r} must hold its row against other rows.")
    return [own, *dict.fromkeys(others)]


def judge(claim: Claim, places: list[int], measured: Sequence[Resampled | None]) -> Verdict:
    """Support needs every 95% interval on the claim's side, which calls for no correction. One
    interval on the other side contradicts it, so there the intervals are widened (Bonferroni)."""
    systems = [system for place in places if (system := measured[place])]
    if len(systems) < len(places) or len(systems[0].images) < 2:
        return Verdict(claim=claim)
    own, *others = systems

    def compared(confidence: float) -> list[Difference]:
        return [differences(own, other, confidence)["CIDEr"] for other in others]

    plain, wide = compared(CONFIDENCE), compared(1 - (1 - CONFIDENCE) / len(others))
    if (margin := claim.within) is None:
        shortfalls = [-each.low for each in plain]
        refutations = [-each.high for each in wide]
    else:
        shortfalls = [max(each.high, -each.low) - margin for each in plain]
        refutations = [max(each.low, -each.high) - margin for each in wide]
    for place, difference in enumerate(plain):
        if not difference.has_interval:  # it can neither support the claim nor contradict it
            shortfalls[place], refutations[place] = inf, -inf
    contradicted = max(refutations) > 0
    decisive = refutations if contradicted else shortfalls
    worst = decisive.index(max(decisive))
    return Verdict(
        claim=claim,
        verdict="contradicted"
        if contradicted
        else "supported"
        if max(shortfalls) < 0
        else "inconclusive",
        difference=plain[worst],
        rows=(places[0], places[1 + worst]),
        comparisons=len(others),
    )
