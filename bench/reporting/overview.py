"""The overview: what the studies found, their claims, what was run, and then every table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bench.experiment.table import Budget, ResultRow, StudyResult
from bench.reporting.claims import Forest, ShownClaim, forests
from bench.reporting.findings import shown_finding
from bench.reporting.rows import remarks_on
from bench.reporting.site import Site
from bench.reporting.tables import page_table, table_notes
from bench.reporting.wording import data_name

PAPERS = {
    "CPTR": (
        "CPTR: Full Transformer Network for Image Captioning",
        "joins a Vision Transformer (ViT) encoder to a Transformer decoder",
    ),
    "FPDT": (
        "Feature-Fusion Parallel Decoding Transformer for Image Captioning",
        "fuses an image's grid and region features, and gives its decoder a parallel input",
    ),
}


class Subject(NamedTuple):
    """A model that the tables are about, with one of its rows for each training budget."""

    name: str
    notes: list[str]
    budgets: list[ResultRow]


class ClaimsPart(NamedTuple):
    """Claims that are counted together."""

    heading: str
    findings: dict[str, list[ShownClaim]]
    forests: list[Forest]


def write_overview(
    site: Site,
    studies: Sequence[tuple[str, StudyResult]],
    claims: Mapping[str, list[ShownClaim]],
    linked: set[str],
    photo_note: str,
) -> Path:
    results = [result for _, result in studies]
    first = results[0]
    judged = [claim for of_page in claims.values() for claim in of_page]
    named = {claim.verdict.claim.paper for claim in judged}
    named |= {result.published.paper for result in results if result.published}
    papers = {name: about for name, about in PAPERS.items() if name in named}
    scored = [row for result in results for row in result.rows if row.is_decoded]
    by_run = {run: row.budget for row in scored for run in row.runs if row.budget}
    budgets = Counter(by_run.values())
    of_papers = [claim for claim in judged if claim.verdict.claim.paper]
    ours = [claim for claim in judged if not claim.verdict.claim.paper]
    tables = []
    for page, result in studies:
        table = page_table(result)
        tables.append((page, result, table, table_notes(result, table)))

    findings = []
    for page, result in studies:
        finding = shown_finding(result, claims[page])
        if finding:
            findings.append((page, finding))
    findings.sort(key=lambda pair: not (pair[1].result.finding and pair[1].result.finding.main))

    with_scenes = next((result for result in results if result.examples), first)
    return site.page(
        "index.html",
        "overview.html",
        title=f"{' and '.join(papers) or 'Captioning'} on {data_name(first.data)}",
        first=first,
        demo=first.data.is_demo,
        is_partial=any(result.is_partial for result in results),
        papers=papers,
        has_online=any(any(result.references) for result in results),
        models={row.model for row in scored if row.model},
        runs={run for row in scored for run in row.runs},
        budgets=[budget for budget, _ in budgets.most_common()],
        outdated=sorted({row.model for row in scored if row.model and row.is_outdated}),
        undertrained=sum(claim.verdict.has_caveat("still_improving") for claim in judged),
        has_stand_ins=any(claim.has_stand_ins for claim in judged),
        parts=[
            ClaimsPart(heading, _by_finding(own), forests(own))
            for heading, own in (("The papers' claims", of_papers), ("Our own claims", ours))
            if own
        ],
        findings=findings,
        illustrated=[
            (page, result, _figures_name(result))
            for page, result in studies
            if result.wants_figures or result.figures or result.figures_missing
        ],
        judged=[(page, shown) for page, shown in claims.items() if shown],
        with_scenes=with_scenes,
        scenes=[
            example for example in with_scenes.examples if example.photo and not example.differs
        ],
        photo_note=photo_note,
        tables=tables,
        linked=linked,
        subjects=_subjects(results),
    )


def _figures_name(result: StudyResult) -> str:
    model = next((row.model for row in result.rows if row.is_base and row.model), "a model")
    kind = (
        "fusion" if model == "fpdt" or any(each.fusion for each in result.figures) else "attention"
    )
    return f"{model.upper() if model.upper() in PAPERS else model}'s {kind}"


def _by_finding(claims: Sequence[ShownClaim]) -> dict[str, list[ShownClaim]]:
    """Group the claims by what a reader may conclude, from the firmest to the weakest."""
    always = ("supported", "contradicted", "ahead", "behind", "toss-up")
    groups: dict[str, list[ShownClaim]] = {heading: [] for heading in always}
    for claim in sorted(claims, key=lambda each: each.counted_as == "not run"):
        groups.setdefault(claim.counted_as, []).append(claim)
    return groups


def _subjects(results: Sequence[StudyResult]) -> list[Subject]:
    """Return each model that is a table's base row, once."""
    by_model: dict[str, dict[Budget | None, ResultRow]] = {}
    for result in results:
        for row in result.rows:
            if row.is_base and row.model:
                by_model.setdefault(row.model, {}).setdefault(row.budget, row)

    subjects = []
    for model, by_budget in by_model.items():
        rows = list(by_budget.values())
        notes = list(dict.fromkeys(note for row in rows for note in remarks_on(row)))
        subjects.append(Subject(model.upper() if model.upper() in PAPERS else model, notes, rows))
    return subjects
