"""A study's results: all that a table or page needs."""

from typing import Any

from pydantic import BaseModel

from bench.config.schema import Count, Section
from bench.scoring.scores import Difference, Estimate
from bench.storage.files import Document

KARPATHY_SPLIT = {"train": 113_287, "val": 5_000, "test": 5_000}
ALL_REFERENCES = ""
"""The column label where a study does not ask for a number of references."""
PENDING, FAILED = "pending", "failed"


class PaperTable(Section):
    paper: str
    table: Count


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
    checks: dict[str, float] = {}
    against_shuffled: Difference | None = None
    missing: str = ""


class ResultRow(BaseModel):
    label: str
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
    seeds: int = 0
    baseline: bool = False
    stage: str = ""
    departures: list[str] = []
    notes: list[str] = []
    """Those of the departures that are not settings, for the table's footnotes."""
    measured: dict[str, Measured] = {}
    """By references: "c5", "c40", or ALL_REFERENCES."""
    diagnostics: dict[str, float] = {}


class StudyResult(Document):
    FORMAT = "study"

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

    @property
    def is_partial(self) -> bool:
        return any(m.missing == PENDING for row in self.rows for m in row.measured.values())
