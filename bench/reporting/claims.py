"""Claims as they are shown, in a list and in a forest plot. No verdict lacks its caveats."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor, log10
from typing import Any

from bench.config.schema import replaced
from bench.evidence.facts import CaveatKind, Verdict
from bench.experiment.deciding import plan_rounds
from bench.experiment.published import (
    by_server,
    cell_values,
    is_online,
    published_margin,
    read_published,
    server_results,
)
from bench.experiment.table import Measured, ResultRow, StudyResult
from bench.reporting.advice import next_step, reach_note
from bench.reporting.caveats import basis_of, caveat_texts, disagreement, finding, outcome
from bench.reporting.rows import distinct_label, pair_label, with_aliases
from bench.store.workspace import Workspace


@dataclass(frozen=True)
class ShownClaim:
    result: StudyResult
    verdict: Verdict
    advice: str
    """What it would take to decide it."""
    command: str
    reach: str
    """Whether the paper's own test set could tell its margin from zero."""
    published: float | None
    """The paper's margin, in its own least favourable comparison."""

    @property
    def anchor(self) -> str:
        return f"claim-{self.result.name}-{self.result.verdicts.index(self.verdict)}"

    @property
    def rows(self) -> list[ResultRow]:
        return [self.result.rows[place] for place in self.result.rows_of(self.verdict.claim)]

    @property
    def size(self) -> str:
        """Say how many training images the claim's rows have, and how many seeds its margin's."""
        sizes = sorted({row.train_images for row in self.rows if row.train_images})
        own, other = (self.result.rows[place].seeds for place in self.verdict.rows)
        seeds = f"{own} seed{'s' * (own > 1)} against {other}"
        if not sizes or self.verdict.has_caveat("fewer_images"):  # then its basis gives them
            return seeds
        return f"{' or '.join(f'{size:,}' for size in sizes)} training images, {seeds}"

    @property
    def cautions(self) -> list[str]:
        """What may explain its margin besides its subject, in a few words each."""
        words: dict[CaveatKind, str] = {
            "features": "not all on the same features",
            "own_phase": "a changed recipe, which says nothing of the paper's own",
            "web_encoder": "an encoder may have seen the photos",
            "frozen_at_random": "against an encoder that stays random",
        }
        return [text for kind, text in words.items() if self.verdict.has_caveat(kind)]

    @property
    def caveats(self) -> list[str]:
        """Beside its table, which says how the rows differ."""
        texts = caveat_texts(self.verdict, self.result, beside_table=True)
        outdated = [distinct_label(row, self.result) for row in self.rows if row.is_outdated]
        if outdated and self.verdict.verdict != "not run":
            listed = "all these rows" if len(outdated) == len(self.rows) else ", ".join(outdated)
            texts.append(f"Made by outdated code or settings: {listed}.")
        return texts

    @property
    def disagreement(self) -> str:
        return disagreement(self.verdict, self.result)

    @property
    def finding(self) -> str:
        return finding(self.verdict, self.result)

    @property
    def outcome(self) -> str:
        return outcome(self.verdict)

    @property
    def basis(self) -> str:
        return basis_of(self.verdict, self.result)

    @property
    def counted_as(self) -> str:
        """The heading of the tally under which it goes."""
        verdict = self.verdict
        if verdict.verdict != "inconclusive":
            return verdict.verdict
        if verdict.reason in ("leak", "online", "older rules"):
            return "without a verdict"
        return {"supported": "ahead", "contradicted": "behind"}.get(verdict.showed, "toss-up")

    @property
    def has_stand_ins(self) -> bool:
        return self.verdict.on_stand_ins

    @property
    def features_differ(self) -> bool:
        """Whether its rows read different features, which may explain a lead as well."""
        return self.verdict.has_caveat("features")

    @property
    def obstacle(self) -> str:
        """Say in a few words why the claim was not run, or what weakens its runs."""
        if self.verdict.verdict == "not run":
            return self._why_not_run()
        obstacles = []
        if self.verdict.on_one_seed:
            obstacles.append("one seed")
        if self.has_stand_ins:
            obstacles.append(self.basis)
        if self.verdict.reason == "leak":
            obstacles.append("the features were trained on these images")
        if self.verdict.reason == "online":
            obstacles.append("the server's scores have no interval")
        if self.verdict.reason == "older rules":
            obstacles.append("judged by an earlier version")
        if self.features_differ:
            obstacles.append("the rows read different features")
        return "; ".join(obstacles)

    def _why_not_run(self) -> str:
        claim = self.verdict.claim
        if self.verdict.reason == "online":
            return "it takes the COCO test server's scores of all its rows"
        for row in self.rows:
            scoring = row.scorings.get(claim.references)
            label = distinct_label(row, self.result)
            if scoring is None and row.scorings:
                return f"{label} has no captions of {claim.references}"
            if scoring is None:
                is_ensemble = any(len(other.runs) > other.seeds for other in self.result.rows)
                lack = "the profile trains no ensemble of" if is_ensemble else "there is no run of"
                return f"{lack} {label}"
            if scoring.missing:
                count = self.result.references.get(claim.references)
                return {
                    "pending": f"{label} is still to be trained",
                    "failed": f"the run of {label} failed",
                    "few references": (
                        f"each image needs {count} references, and this dataset has fewer"
                    ),
                    "no references": "the split has no references",
                }[scoring.missing]
            if claim.metric not in row.measured.get(claim.references, Measured()).scores:
                return f"{claim.metric} was not computed"
        return "the split has fewer than two images"

    @property
    def pair(self) -> str:
        """Name the two rows that the margin is of."""
        own, other = (self.result.rows[place] for place in self.verdict.rows)
        return pair_label(own, other)

    @property
    def comparison(self) -> str:
        """Say which comparison the margin is of."""
        own, other = (self.result.rows[place] for place in self.verdict.rows)
        text = self.pair
        metric = self.verdict.claim.metric
        if metric != "CIDEr":
            text += f", in {metric}"
        if self.verdict.claim.references not in self.result.references:
            text += f", on {self.verdict.claim.references}"
        if metric in self.result.lower_is_better:
            text += ", where lower is better"
        if self.verdict.comparisons > 1:
            text += f", the least favourable of {self.verdict.comparisons}"
        seeds = min(own.seeds, other.seeds)
        return (
            f"{text}; {self.result.split} split; {'one seed' if seeds == 1 else f'{seeds} seeds'}"
        )

    def __str__(self) -> str:
        verdict = self.verdict
        claim = verdict.claim
        judged: str = verdict.verdict
        if verdict.verdict == "inconclusive":
            judged += f" ({self.finding})"
        heading = f"{claim.paper}: {claim.text}" if claim.paper else claim.text
        lines = [f"{heading}: {judged}"]
        if verdict.verdict == "not run":
            lines[0] += f", because {self.obstacle}"
        if verdict.difference:
            lines.append(f"{verdict.margin(2)} {claim.metric}: {self.comparison}.")
        lines += [*self.caveats, self.disagreement, f"{self.advice} {self.command}".strip()]
        return "\n  ".join(filter(None, lines))


def shown_claims(result: StudyResult, workspace: Workspace) -> list[ShownClaim]:
    result = with_aliases(result)
    published = read_published(workspace.published, result.published) if result.verdicts else None
    values = cell_values(published)
    servers = server_results(workspace, result.profile) if result.verdicts else []
    result = replaced(
        result, verdicts=[by_server(each, result, servers) for each in result.verdicts]
    )
    rounds = plan_rounds(result)
    shown = []
    for verdict in result.verdicts:
        advice, command = next_step(verdict, result, rounds)
        margin = published_margin(verdict.claim, result, values)
        reach = ""
        if margin is not None and verdict.claim.metric == "CIDEr":
            reach = reach_note(margin, is_online(published))
        shown.append(ShownClaim(result, verdict, advice, command, reach, margin))
    return shown


def claims_as_json(claims: Sequence[ShownClaim]) -> list[dict[str, Any]]:
    found = []
    for shown in claims:
        verdict = shown.verdict
        claim = {
            "study": shown.result.name,
            "paper": verdict.claim.paper or None,
            "claim": verdict.claim.text,
            "verdict": verdict.verdict,
            "finding": None if verdict.verdict == "not run" else shown.finding,
            "seeds": verdict.seeds or min(row.seeds for row in shown.rows),
            "caveats": caveat_texts(verdict, shown.result),
        }
        found.append(claim)
    return found


_MOST_STEPS = 6
_FARTHEST_PUBLISHED = 1.5
"""A published margin stretches the axis only up to this multiple of the measured ones."""


@dataclass(frozen=True)
class Forest:
    """The claims about one metric, on one axis."""

    metric: str
    claims: list[ShownClaim]
    ticks: list[float]

    def place(self, value: float) -> float:
        """Return where a value lies, in percent of the axis. One beyond it lies at its end."""
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(100 * min(1.0, max(0.0, share)), 2)

    @property
    def has_distant(self) -> bool:
        """Whether a published margin lies beyond the axis."""
        return any(self.beyond(claim.published or 0.0) for claim in self.claims)

    def beyond(self, value: float) -> int:
        """Return -1 for a value below the axis, 1 for one above it, and else 0."""
        return (value > self.ticks[-1]) - (value < self.ticks[0])


def forests(claims: Sequence[ShownClaim]) -> list[Forest]:
    by_metric = defaultdict(list)
    for claim in sorted(claims, key=lambda each: each.verdict.verdict == "not run"):
        by_metric[claim.verdict.claim.metric].append(claim)
    return [Forest(metric, own, _ticks(own)) for metric, own in by_metric.items()]


def _ticks(claims: Sequence[ShownClaim]) -> list[float]:
    """Return round numbers from below the lowest interval to above the highest, with zero."""
    values = [0.0]
    for claim in claims:
        margin = claim.verdict.difference
        within = claim.verdict.claim.within
        if margin:
            values += [margin.low, margin.high]
        if within:
            values += [-within, within]

    reach = _FARTHEST_PUBLISHED * max(map(abs, values)) or 1.0
    for claim in claims:
        if claim.published is not None and abs(claim.published) <= reach:
            values.append(claim.published)

    low = min(values)
    high = max(values)
    if low == high:
        return [-1.0, 0.0, 1.0]
    power = 10.0 ** floor(log10((high - low) / _MOST_STEPS))
    step = next(power * n for n in (1, 2, 5, 10) if (high - low) / (power * n) <= _MOST_STEPS)
    return [count * step for count in range(floor(low / step), ceil(high / step) + 1)]
