"""Claims as they are shown. A verdict never appears without its caveats."""

from dataclasses import dataclass
from typing import Any

from bench.evidence.reach import reach_note
from bench.evidence.verdicts import Verdict
from bench.experiment.measure.planning import next_step
from bench.experiment.published import cell_values, is_online, published_margin, read_published
from bench.experiment.results import StudyResult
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

    @property
    def comparison(self) -> str:
        """Say which comparison the margin is of."""
        own, other = (self.result.rows[place] for place in self.verdict.rows)
        text = f"{own.short_label(other.settings)} minus {other.short_label(own.settings)}"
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
        shown.append(ShownClaim(result, verdict, advice, command, reach))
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
