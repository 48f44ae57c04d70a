"""Claims as they are shown. A verdict never appears without its caveats."""

from dataclasses import dataclass
from typing import Any

from bench.evidence.power import reach_note
from bench.evidence.verdicts import Verdict
from bench.experiment.measure.caveats import FEATURES_DIFFER, STILL_IMPROVING
from bench.experiment.measure.planning import next_step
from bench.experiment.published import cell_values, is_online, published_margin, read_published
from bench.experiment.results import FAILED, PENDING, ResultRow, StudyResult
from bench.store.workspace import Workspace

_WHY_MISSING = {
    PENDING: "{} is still to be trained",
    FAILED: "the run of {} failed",
    "no references": "the split has no references",
}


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
        if not sizes:
            return seeds
        return f"{' or '.join(f'{size:,}' for size in sizes)} training images, {seeds}"

    @property
    def caveats(self) -> list[str]:
        outdated = [self.result.distinct_label(row) for row in self.rows if row.is_outdated]
        if not outdated or self.verdict.verdict == "not run":
            return self.verdict.caveats
        return [*self.verdict.caveats, f"Made by outdated code: {', '.join(outdated)}."]

    @property
    def features_differ(self) -> bool:
        """Whether its rows read different features, which may explain a lead as well."""
        return any(text.startswith(FEATURES_DIFFER) for text in self.verdict.differences)

    @property
    def is_undertrained(self) -> bool:
        return any(text.startswith(STILL_IMPROVING) for text in self.verdict.differences)

    @property
    def obstacle(self) -> str:
        """Say in a few words why the claim was not run, or what weakens its runs."""
        if self.verdict.verdict == "not run":
            return self._why_not_run()
        obstacles = []
        if self.verdict.on_one_seed:
            obstacles.append("one seed")
        if self.verdict.tested:
            obstacles.append("cheaper settings than the paper's")
        if self.verdict.reason == "older rules":
            obstacles.append("judged by an earlier version")
        if self.features_differ:
            obstacles.append("the rows read different features")
        return "; ".join(obstacles)

    def _why_not_run(self) -> str:
        claim = self.verdict.claim
        for row in self.rows:
            measured = row.measured.get(claim.references)
            label = self.result.distinct_label(row)
            if measured is None:
                is_ensemble = any(len(other.runs) > other.seeds for other in self.result.rows)
                lack = "the profile trains no ensemble of" if is_ensemble else "there is no run of"
                return f"{lack} {label}"
            if measured.missing.startswith("needs "):
                return f"each image {measured.missing}, and this dataset has fewer"
            if measured.missing in _WHY_MISSING:
                return _WHY_MISSING[measured.missing].format(label)
            if claim.metric not in measured.scores:
                return f"{claim.metric} was not computed"
        return "the split has fewer than two images"

    @property
    def pair(self) -> str:
        """Name the two rows that the margin is of."""
        own, other = (self.result.rows[place] for place in self.verdict.rows)
        return f"{own.short_label(other.settings)} minus {other.short_label(own.settings)}"

    @property
    def comparison(self) -> str:
        """Say which comparison the margin is of."""
        own, other = (self.result.rows[place] for place in self.verdict.rows)
        text = self.pair
        metric = self.verdict.claim.metric
        if metric != "CIDEr":
            text += f", in {metric}"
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
        outcome: str = verdict.verdict
        if verdict.on_one_seed:
            outcome += f" ({verdict.finding})"
        heading = f"{claim.paper}: {claim.text}" if claim.paper else claim.text
        lines = [f"{heading}: {outcome}"]
        if verdict.verdict == "not run":
            lines[0] += f", because {self.obstacle}"
        if verdict.difference:
            lines.append(f"{verdict.difference} {claim.metric}: {self.comparison}.")
        lines += [*verdict.caveats, verdict.disagreement, self.advice, self.command]
        return "\n  ".join(filter(None, lines))


def shown_claims(result: StudyResult, workspace: Workspace) -> list[ShownClaim]:
    published = read_published(workspace.published, result) if result.verdicts else None
    values = cell_values(published)
    shown = []
    for verdict in result.verdicts:
        advice, command = next_step(verdict, result, values)
        margin = published_margin(verdict.claim, result, values)
        reach = ""
        if margin is not None and verdict.claim.metric == "CIDEr":
            reach = reach_note(margin, is_online(published))
        shown.append(ShownClaim(result, verdict, advice, command, reach, margin))
    return shown


def claims_as_json(result: StudyResult) -> list[dict[str, Any]]:
    return [
        {
            "study": result.name,
            "claim": verdict.claim.text,
            "verdict": verdict.verdict,
            "seeds": verdict.seeds or _fewest_seeds(verdict, result),
            "caveats": verdict.caveats,
        }
        for verdict in result.verdicts
    ]


def _fewest_seeds(verdict: Verdict, result: StudyResult) -> int:
    return min(result.rows[place].seeds for place in result.rows_of(verdict.claim))
