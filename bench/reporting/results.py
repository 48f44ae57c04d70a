"""A study's results: all that a table or page needs."""

from typing import Any, Literal

from pydantic import BaseModel

from bench.config.schema import Count, Positive, Section
from bench.reporting.migrations import drop_tests_without_variance
from bench.runs.pictures import Example, PhotoFigures
from bench.scoring.scores import Difference, Estimate
from bench.storage.files import Document
from bench.storage.formats import Format

KARPATHY_SPLIT = {"train": 113_287, "val": 5_000, "test": 5_000}
ALL_REFERENCES = ""
"""The column label where a study does not ask for a number of references."""
FEWEST_FOR_IMPORTANCES = 10
DEMO_DATA = "generated scenes"
PENDING, FAILED = "pending", "failed"


class PaperTable(Section):
    paper: str
    table: Count


class Claim(Section):
    """About CIDEr, in one study. Rows are named by their `id` or their label."""

    text: str
    paper: str = ""
    published: str = ""
    """The margin, in the paper's own numbers."""
    row: str
    against: list[str] = []
    """The default is every other row."""
    within: Positive | None = None
    """With this, the claim is that the rows differ by less. Without, that `row` beats them all."""
    references: str = ALL_REFERENCES
    note: str = ""


class Verdict(BaseModel):
    claim: Claim
    verdict: Literal["supported", "contradicted", "inconclusive", "not run"] = "not run"
    difference: Difference | None = None
    """Of the comparison that is least in the claim's favour."""
    rows: tuple[int, int] = (0, 0)
    """That comparison's, by their places."""
    comparisons: int = 0


class Trial(BaseModel):
    number: int
    status: str
    settings: dict[str, Any]
    CIDEr: float | None
    run: str | None

    def line(self) -> dict[str, Any]:
        """For a table."""
        settings = {
            n: f"{v:.3g}" if isinstance(v, float) else str(v) for n, v in self.settings.items()
        }
        ends = {"status": self.status, "val CIDEr": self.CIDEr, "run": self.run}
        return {"trial": self.number, **settings, **ends}


class SearchResult(BaseModel):
    trials: list[Trial]
    best: int
    logarithmic: list[str]
    importances: dict[str, float]
    """Empty while too few trials are complete."""


class DataSummary(BaseModel):
    key: str
    name: str
    images: dict[str, int]

    def __str__(self) -> str:
        sizes = ", ".join(f"{count:,} {split}" for split, count in self.images.items())
        return f"{self.name} ({sizes} images)"


class Measured(BaseModel):
    """One row against one set of references: scores, or the reason why there are none."""

    scores: dict[str, Estimate] = {}
    against_baseline: Difference | None = None
    """In CIDEr."""
    holm_p: float | None = None
    signature: str = ""
    stored: list[str] = []
    """The keys of the per-image statistics behind the scores."""
    checks: dict[str, float] = {}
    by_seed: list[float] = []
    """CIDEr."""
    against_shuffled: Difference | None = None
    missing: str = ""
    warnings: list[str] = []
    """What in the text of outside predictions makes the scores doubtful."""


class ResultRow(BaseModel):
    label: str
    id: str = ""
    group: str = ""
    model: str | None = None
    settings: dict[str, Any] = {}
    """The values that tell this row from the others, as they were run."""
    stands_for: dict[str, Any] = {}
    """The paper's value, where the profile replaced it."""
    labelled: bool = True
    """False when the label only repeats the settings."""
    runs: list[str] = []
    files: list[str] = []
    """Outside predictions, which stand instead of runs."""
    file_keys: list[str] = []
    predictions: list[str] = []
    """Each seed's key in the store, once it is decoded."""
    seeds: int = 0
    baseline: bool = False
    stage: str = ""
    budget: str = ""
    """The training images, and each phase's epochs."""
    departures: list[str] = []
    notes: list[str] = []
    """Those of the departures that are not settings, for the table's footnotes."""
    measured: dict[str, Measured] = {}
    """By references: "c5", "c40", or ALL_REFERENCES."""
    diagnostics: dict[str, float] = {}
    parameters: int | None = None
    seconds: float | None = None
    """Of training and validation, for one seed. An ensemble's members add up in both."""

    @property
    def footnotes(self) -> list[str]:
        seeds = [f"The mean of {self.seeds} seeds."] * (self.seeds > 1)
        return [*filter(None, [self.budget]), *seeds, *self.notes]

    def shown_setting(self, name: str) -> str:
        stand_in = f" (for {self.stands_for[name]})" if name in self.stands_for else ""
        return f"{self.settings[name]}{stand_in}"

    def short_label(self, other: dict[str, Any]) -> str:
        """The label; or where it only lists settings, those that differ from `other`."""
        own = [name for name, value in self.settings.items() if value != other.get(name)]
        differing = " ".join(f"{name}={self.shown_setting(name)}" for name in own)
        return self.label if self.labelled else differing or "base"

    @property
    def shown_label(self) -> str:
        stand_ins = ", ".join(f"{name}={self.settings[name]}" for name in self.stands_for)
        return f"{self.label} (run at {stand_ins})" if stand_ins else self.label


class StudyResult(Document):
    FORMAT = Format("study", (drop_tests_without_variance,))

    name: str
    title: str
    note: str
    profile: str
    profile_description: str
    data: DataSummary
    split: str
    published: PaperTable | None
    metrics: list[str]
    spice: bool
    references: list[str]
    rows: list[ResultRow]
    verdicts: list[Verdict] = []
    photos: bool = True
    illustrated: bool = False
    examples: list[Example] = []
    figures: list[PhotoFigures] = []
    """Of the baseline row's first run."""
    figures_missing: str = ""
    search: SearchResult | None = None

    def without_photos(self) -> "StudyResult":
        """And without reference captions."""
        examples = [e.model_copy(update={"photo": "", "references": []}) for e in self.examples]
        figures = [each.model_copy(update={"photo": ""}) for each in self.figures]
        return self.model_copy(update={"photos": False, "examples": examples, "figures": figures})

    def first_with_runs_of(self, row: ResultRow) -> ResultRow:
        """Return the first row with the very same runs or files, which may be this one."""
        own = row.runs + row.file_keys
        return next((r for r in self.rows if own and r.runs + r.file_keys == own), row)

    @property
    def is_papers_data(self) -> bool:
        return self.profile == "paper" and self.data.images == KARPATHY_SPLIT

    @property
    def is_partial(self) -> bool:
        return any(m.missing == PENDING for row in self.rows for m in row.measured.values())
