"""A study's finding: its sentence, filled in from the results, or why that is withheld."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from bench.config.schema import replaced
from bench.evidence.facts import BLANK, Estimate
from bench.experiment.table import StudyResult
from bench.reporting.claims import ShownClaim
from bench.reporting.layout import Column
from bench.reporting.rows import distinct_label, label_beside
from bench.reporting.tables import measured_cell
from bench.reporting.wording import counted


class ShownFinding(NamedTuple):
    result: StudyResult
    text: str = ""
    basis: str = ""
    """How much it rests on."""
    cautions: Sequence[str] = ()
    withheld: str = ""
    """Why it has no text."""


def shown_finding(result: StudyResult, claims: Sequence[ShownClaim]) -> ShownFinding | None:
    """Return the study's finding, if its file gives one."""
    finding = result.finding
    if finding is None:
        return None
    by_id = {each.verdict.claim.id: each for each in claims}
    for name, outcome in finding.holds_if.items():
        shown = by_id[name]
        if not shown.verdict.came_out(outcome):
            now = "not run" if shown.verdict.verdict == "not run" else shown.outcome
            if shown.verdict.verdict == "inconclusive" and shown.verdict.showed != "inconclusive":
                now = f"inconclusive ({now})"
            reason = f"it needs “{shown.verdict.claim.text}” to be {outcome}, and that is {now}"
            if shown.verdict.on_one_seed:
                reason = f"“{shown.verdict.claim.text}” rests on one seed"
            return ShownFinding(result, withheld=reason)

    cited = [by_id[name] for name in finding.holds_if]
    rows = [row for each in cited for row in each.rows]
    scores = {}
    for name, _ in finding.blanks:
        if name not in by_id:
            row = result.rows[result.place_of(name, finding.text)]
            cell = measured_cell(row, Column(result.metric, result.first_references), result)
            if not isinstance(cell, Estimate):
                return ShownFinding(result, withheld=f"{distinct_label(row, result)} has no score")
            scores[name] = str(replaced(cell, deviation=None))
            rows.append(row)

    def filled(blank: re.Match[str]) -> str:
        name, part = blank.groups()
        if name in scores:
            return scores[name]
        verdict = by_id[name].verdict
        own, rival = (result.rows[place] for place in verdict.rows)
        if part == "rival":
            return label_beside(rival, own.settings)
        if part == "verdict":
            is_decided = verdict.verdict != "inconclusive"
            return verdict.verdict if is_decided else by_id[name].outcome
        return verdict.margin()

    sizes = sorted({row.train_images for row in rows if row.train_images})
    seeds = sorted({row.seeds for row in rows})
    basis = [f"{result.split} split"]
    if sizes:
        basis.append(f"{' or '.join(f'{size:,}' for size in sizes)} training images")
    if seeds:
        fewest = f"{seeds[0]} to " if len(seeds) > 1 else ""
        basis.append(fewest + counted(seeds[-1], "seed"))
    cautions = [text for each in cited for text in each.cautions]
    if any(each.has_stand_ins for each in cited):
        cautions.insert(0, "no test of the paper's own claim")
    doubts = [*result.data.doubts, *(doubt for row in rows for doubt in row.doubts)]
    if any(doubt.stops for doubt in doubts):
        cautions.append("taken as-is")
    text = BLANK.sub(filled, finding.text)
    return ShownFinding(result, text, ", ".join(basis), list(dict.fromkeys(cautions)))
