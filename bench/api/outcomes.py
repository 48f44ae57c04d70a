"""What the commands return, and what they share on their way there."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.config.overrides import Typed, as_typed
from bench.config.schema import flatten
from bench.errors import BenchError, UserError
from bench.evidence.facts import Difference, Estimate
from bench.experiment.resources import Resources
from bench.experiment.table import ALL_REFERENCES, Files, HubCaptioner, ResultRow, StudyResult
from bench.launch.job import Failure
from bench.progress import notes_so_far
from bench.reporting.rows import shown_label
from bench.reporting.tables import further_notes, interval_note, score_columns
from bench.reporting.terminal import study_tables
from bench.reporting.wording import in_words
from bench.store.workspace import Location, Workspace

if TYPE_CHECKING:
    import pandas as pd

Settings = Mapping[str, Any]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Outcome:
    text: str
    """What the command prints."""
    json: Any = field(default_factory=dict)
    """What it prints with `--json`. None on all ranks but the first, which print nothing."""
    notes: list[str] = field(default_factory=notes_so_far)
    """What was noted on the way, such as each doubt that was overridden."""
    error: BenchError | None = None
    """What the command ends with, after it has printed the rest."""

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class TrainOutcome(Outcome):
    table: "pd.DataFrame"
    run: str
    scores: dict[str, dict[str, float]]
    """By split, and then by metric."""


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class SweepOutcome(Outcome):
    table: "pd.DataFrame"
    page: Path | None
    """A dry run writes none."""
    failures: list[Failure]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class SearchOutcome(SweepOutcome):
    best: int
    gain: Difference | None
    """The winner's score minus the default's, on fresh seeds. None if one of those runs failed."""
    recipe: Path


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ScoreResult(Outcome):
    images: int
    seeds: int
    signature: str
    estimates: dict[str, Estimate]
    doubts: list[str]
    """Those of the notes that bear on what the scores mean."""

    @property
    def scores(self) -> dict[str, float]:
        return {metric: estimate.score for metric, estimate in self.estimates.items()}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Ranking(Outcome):
    page: Path | None

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each system, best first."""
        import pandas as pd

        lines = self.json["ranking"]
        return pd.DataFrame([{"system": line["system"]} | line["scores"] for line in lines])

    @property
    def pairs(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.json["pairs"])


def ranking_outcome(result: StudyResult, names: Mapping[str, str], page: Path | None) -> Ranking:
    """Return a ranked table of systems, which its JSON calls by the `names` of their labels."""
    shown = [" ".join(column).strip() for column in score_columns(result)]
    ranking = []
    for row in result.rows:
        found = {name: each for name, each in _estimates(row).items() if name in shown}
        line = {
            "system": names[row.label],
            "scores": {name: each.score for name, each in found.items()},
            "intervals": {name: [each.low, each.high] for name, each in found.items()},
            "signature": row.scorings[ALL_REFERENCES].signature,
        }
        ranking.append(line)

    pairs = defaultdict(list)
    for pair in result.pairs:
        a, b = (names[result.rows[place].label] for place in pair.rows)
        tested = pair.difference.model_dump() | {"holm_p": pair.holm_p}
        pairs[pair.references].append({"a": a, "b": b} | tested)
    as_json: dict[str, Any] = {"metric": result.metric, "ranking": ranking}
    as_json["pairs"] = pairs[ALL_REFERENCES]
    if result.slices:
        as_json["slices"] = {
            label: {"images": len(each.places), "pairs": pairs[label]}
            for label, each in result.slices.items()
        }
    remarks = [*further_notes(result), interval_note(result)]
    return Ranking(text=study_tables(result), json=with_notes(as_json, *remarks), page=page)


class Comparison(dict[str, Difference]):
    """A minus B, by metric."""

    def __init__(self, differences: Mapping[str, Difference], text: str, *more_notes: str) -> None:
        super().__init__(differences)
        self.text = text
        self.notes = notes_so_far()
        self.json = with_notes(
            {name: each.model_dump() for name, each in differences.items()}, *more_notes
        )
        self.error = None


def with_notes(value: Mapping[str, Any], *more: str) -> dict[str, Any]:
    """Return a JSON object with the command's notes."""
    return {**value, "notes": [*notes_so_far(), *filter(None, more)]}


@contextmanager
def inside(workspace: Location, profile: str | None, as_is: bool = False) -> Iterator[Resources]:
    """Work in a workspace's folder, from which all relative paths start, and collect the notes."""
    if not Path(workspace).is_dir():
        raise UserError(f"The workspace {workspace} is not a folder.")
    with chdir(workspace), in_words(), Resources(Workspace.open(profile), as_is) as resources:
        yield resources


def as_settings(settings: Settings | None) -> dict[str, Typed]:
    """Return Python values as if they were typed, so that no profile's stand-in replaces them."""
    return {name: as_typed(value) for name, value in flatten(settings or {}).items()}


def table_line(row: ResultRow, is_cached: bool) -> dict[str, Any]:
    """Return a row's line of a sweep's DataFrame."""
    identity = {"run": _runs_cell(row), "cached": is_cached}
    return {"row": shown_label(row)} | row.settings | identity | score_cells(_estimates(row))


def json_line(place: int, is_cached: bool, result: StudyResult) -> dict[str, Any]:
    """Return a row's object in a sweep's JSON."""
    row = result.rows[place]
    control = result.control_of(place)
    by_name = _estimates(row)
    comparisons = {}
    for references, measured in row.measured.items():
        if measured.against_control:
            figures = measured.against_control.model_dump() | {"holm_p": measured.holm_p}
            comparisons[f"{result.metric} {references}".strip()] = figures
    return {
        "label": shown_label(row),
        "run": _runs_cell(row),
        "settings": row.settings,
        "cached": is_cached,
        "seeds": row.seeds,
        "baseline": row.is_base,
        "control": None if control is None else shown_label(result.rows[control]),
        "scores": {name: estimate.score for name, estimate in by_name.items()},
        "intervals": {name: [estimate.low, estimate.high] for name, estimate in by_name.items()},
        "against_baseline": comparisons,
        "signatures": [each.signature for each in row.scorings.values() if each.signature],
    }


def score_cells(by_name: Mapping[str, Estimate]) -> dict[str, float | None]:
    cells: dict[str, float | None] = {}
    for name, estimate in by_name.items():
        cells |= estimate.as_cells(name)
    return cells


def _runs_cell(row: ResultRow) -> str:
    if isinstance(row.source, HubCaptioner):
        return row.source.model
    return " ".join(row.source.paths if isinstance(row.source, Files) else row.runs)


def _estimates(row: ResultRow) -> dict[str, Estimate]:
    """Return a row's scores by name. In an online-style table a name is like "CIDEr c40"."""
    found = {}
    for references, measured in row.measured.items():
        for metric, estimate in measured.scores.items():
            found[f"{metric} {references}".strip()] = estimate
    return found
