"""Results as the commands print them."""

from collections.abc import Mapping, Sequence
from typing import Any

from bench.config.settings import Split
from bench.evidence.estimates import Difference, Estimate, coverage_note, missing_interval_note
from bench.evidence.statistics import gain_over_shuffled
from bench.experiment.results import StudyResult
from bench.experiment.values import Projection
from bench.progress import duration, size
from bench.reporting.claims import ShownClaim
from bench.reporting.columns import by_metric, columns
from bench.reporting.tables import comparison_table, doubt_notes, interval_note, measured_table
from bench.store.records import Scores

GAIN = "CIDEr minus shuffled"


def run_scores(
    by_split: Mapping[Split, Scores], intervals: Mapping[Split, Mapping[str, Estimate]]
) -> str:
    """Return one run's scores and checks, with a column for each split."""
    cells = {}
    uncertain: list[Estimate | Difference | None] = []
    for split, scores in by_split.items():
        gain = gain_over_shuffled([scores])
        cells[str(split)] = {**intervals[split], **scores.checks, GAIN: gain}
        uncertain += [*intervals[split].values(), gain]

    lines = [by_metric(cells)]
    lines += [f"{split}: {scores.signature}" for split, scores in by_split.items()]
    lines += [coverage_note(1), missing_interval_note(uncertain)]
    return "\n".join(filter(None, lines))


def study_tables(result: StudyResult, claims: Sequence[ShownClaim] = ()) -> str:
    """Return a study's scores, each row's difference from the baseline row, and the verdicts."""
    heading = f"{result.title}: profile {result.profile}, {result.split} split of {result.data}"
    scores = measured_table(result)
    parts = [f"{heading}\n{scores}"]
    comparison = comparison_table(result)
    if comparison:
        parts.append(str(comparison))
    parts.append(f"{scores.legend} {interval_note(result)}".strip())
    parts += doubt_notes(result)
    parts += map(str, claims)
    return "\n\n".join(parts)


def cost_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return the rows of a dry run's table, with short ids and readable units."""
    lines = []
    for row in rows:
        line = {
            "row": row["row"],
            "runs": " ".join(run[:8] for run in row["run"].split()),
            "cached": "yes" if row["cached"] else "no",
            "time": duration(row["seconds"]),
            "disk": size(row["bytes"]),
        }
        lines.append(line)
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
