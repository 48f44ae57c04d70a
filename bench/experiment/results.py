"""What `measure` gives: a study's result, with all that its table and its page need."""

import re
from collections.abc import Iterable
from typing import Any, Self

from pydantic import Field

from bench.config.schema import Count, Section
from bench.config.settings import DataSettings
from bench.doubts import Doubt
from bench.errors import UserError, unknown
from bench.evidence.estimates import Difference, Estimate
from bench.evidence.variance import SeedSpread, Spread
from bench.evidence.verdicts import Claim, Verdict
from bench.experiment.migrations import drop_tests_without_variance, set_aside_older_verdicts
from bench.experiment.pictures import Example, PhotoFigures
from bench.store.files import Document, Format, Frozen

KARPATHY_SPLIT = {"train": 113_287, "val": 5_000, "test": 5_000}
MOST_LEFT_OUT = 10
"""Without this many training images it is still that split. Older copies of COCO have a bad one."""
ALL_REFERENCES = ""
"""The column label where a study does not ask for a number of references."""
FEWEST_FOR_IMPORTANCES = 10
DEMO_DATA = "generated scenes"
SIGNIFICANT = 0.05
PENDING = "pending"
FAILED = "failed"
PAPERS_ALIASES = {"SCST": "Att2in (the papers' SCST)"}
"""The papers name this baseline after its training method, which all their rows use."""


class PaperTable(Section):
    paper: str
    table: Count


class Trial(Frozen):
    number: int
    status: str
    settings: dict[str, Any]
    CIDEr: float | None
    run: str | None
    objective: float | None = None
    """Its score in the search's metric, where that is not CIDEr."""

    @property
    def value(self) -> float | None:
        return self.CIDEr if self.objective is None else self.objective

    def line(self, metric: str = "CIDEr") -> dict[str, Any]:
        """Return its cells in the table of trials."""
        settings = {
            n: f"{v:.3g}" if isinstance(v, float) else str(v) for n, v in self.settings.items()
        }
        ends = {"status": self.status, "val CIDEr": self.CIDEr}
        ends |= {f"val {metric}": self.value, "run": self.run}
        return {"trial": self.number, **settings, **ends}


class SearchSummary(Frozen):
    trials: list[Trial]
    best: int
    logarithmic: list[str]
    importances: dict[str, float]
    """Empty while too few trials are complete."""


class DataSummary(Frozen):
    key: str
    name: str
    images: dict[str, int]
    doubts: list[Doubt] = []

    def __str__(self) -> str:
        sizes = ", ".join(f"{count:,} {split}" for split, count in self.images.items())
        return f"{self.name} ({sizes} images)"


class Measured(Frozen):
    """One row against one set of references: scores, or the reason why there are none."""

    scores: dict[str, Estimate] = {}
    against_baseline: Difference | None = None
    """In the table's `metric`, against the row's control row."""
    holm_p: float | None = None
    spread: Spread | None = None
    """What makes `against_baseline` uncertain."""
    seed_spread: SeedSpread | None = None
    """How the row's own seeds vary in that metric, if it has several."""
    signature: str = ""
    stored: list[str] = []
    """The keys of the per-image statistics behind the scores."""
    checks: dict[str, float] = {}
    by_seed: list[float] = []
    """CIDEr."""
    against_shuffled: Difference | None = None
    missing: str = ""
    warnings: list[str] = []
    """What an earlier version found doubtful in outside predictions. Today a row has `doubts`."""

    def stored_by_seed(self, seeds: int) -> list[list[str]]:
        """Return each seed's keys: one for the official metrics, and one for each other."""
        if not self.stored:
            return []
        size = len(self.stored) // seeds
        return [self.stored[start : start + size] for start in range(0, len(self.stored), size)]


class ResultRow(Frozen):
    """A line of the table. `expand` says what it is, and `measure` fills in how it did."""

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
    captioner: str = ""
    """A pretrained captioner, which stands instead of runs."""
    file_keys: list[str] = []
    """The keys of the captions of its files, or of its captioner."""
    imported: list[str] = []
    """The imported runs whose weights its `runs` have."""
    predictions: list[str] = []
    """Each seed's key in the store, once it is decoded."""
    seeds: int = 0
    fixed: bool = False
    baseline: bool = False
    against: int | None = None
    """The place of its own control row, if it is not compared with the baseline row."""
    stage: str = ""
    budget: str = ""
    """The training images, and each phase's epochs."""
    departures: list[str] = []
    notes: list[str] = []
    """Those of the departures that are not settings, for the table's footnotes."""
    setbacks: list[str] = []
    """For each of its runs that SCST left below its start, a sentence that says so."""
    doubts: list[Doubt] = []
    measured: dict[str, Measured] = {}
    """By references: "c5", "c40", or ALL_REFERENCES."""
    diagnostics: dict[str, float] = {}
    parameters: int | None = None
    seconds: float | None = None
    """Of training and validation, for one seed. An ensemble's members add up in both."""
    precisions: list[str] = []
    """Those of its features, its training and its decoding. An earlier version kept none."""
    alias: str = Field("", exclude=True)
    """What the pages call it, where its label would mislead."""
    is_outdated: bool = Field(False, exclude=True)
    """Whether today's code would compute one of its runs differently. Neither is stored."""

    @property
    def train_images(self) -> int | None:
        """How many images it was trained on, if it was trained here."""
        found = re.match(r"Trained on ([\d,]+) images", self.budget)
        return int(found[1].replace(",", "")) if found else None

    @property
    def has_lone_seed(self) -> bool:
        """Whether it stands for a method, of which it shows a single seed."""
        return self.seeds == 1 and not self.fixed

    @property
    def runs_by_seed(self) -> list[list[str]]:
        """The ids of each seed's run, or of the members of its ensemble."""
        members = len(self.runs) // self.seeds if self.runs else 1
        return [self.runs[start : start + members] for start in range(0, len(self.runs), members)]

    @property
    def footnotes(self) -> list[str]:
        seeds = [f"The mean of {self.seeds} seeds."] * (self.seeds > 1)
        return [*filter(None, [self.budget]), *seeds, *self.notes, *self.setbacks]

    def missing(self, reason: str, references: Iterable[str]) -> Self:
        """Return the row with this reason in place of its scores."""
        measured = dict.fromkeys(references, Measured(missing=reason))
        return self.model_copy(update={"measured": measured})

    def shown_setting(self, name: str) -> str:
        stand_in = f" (for {self.stands_for[name]})" if name in self.stands_for else ""
        return f"{self.settings[name]}{stand_in}"

    def short_label(self, other: dict[str, Any]) -> str:
        """Return the label, or if that only lists settings, those that differ from `other`."""
        own = [name for name, value in self.settings.items() if value != other.get(name)]
        differing = " ".join(f"{name}={self.shown_setting(name)}" for name in own)
        if self.imported or self.captioner:
            return self.shown_label
        return (self.alias or self.label) if self.labelled else differing or "base"

    @property
    def shown_label(self) -> str:
        if self.imported:
            return f"{self.label} (authors' weights)"
        if self.captioner:
            return f"{self.label} (pretrained)"
        stand_ins = ", ".join(f"{name}={self.settings[name]}" for name in self.stands_for)
        label = self.alias or self.label
        return f"{label} (run at {stand_ins})" if stand_ins else label


class StudyResult(Document):
    FORMAT = Format("study", (drop_tests_without_variance, set_aside_older_verdicts))

    name: str
    arguments: list[str] = []
    """Those with which `bench ablate` makes this table, apart from the profile and the seeds."""
    title: str
    note: str
    profile: str
    profile_description: str
    data: DataSummary
    data_settings: DataSettings | None = None
    """Where the photos are. An earlier version did not keep this."""
    split: str
    published: PaperTable | None
    metrics: list[str]
    metric: str = "CIDEr"
    """The one in which rows are tested against the baseline row."""
    lower_is_better: list[str] = []
    spice: bool
    references: list[str]
    rows: list[ResultRow]
    verdicts: list[Verdict] = []
    has_older_tests: bool = False
    """Whether its intervals come from an earlier version, which counted the interaction twice."""
    photos: bool = True
    illustrated: bool = False
    examples: list[Example] = []
    figures: list[PhotoFigures] = []
    """Of the baseline row's first run."""
    figures_missing: str = ""
    search: SearchSummary | None = None

    def without_photos(self) -> "StudyResult":
        """Return the result without the dataset's photos and reference captions."""
        examples = [e.model_copy(update={"photo": "", "references": []}) for e in self.examples]
        figures = [each.model_copy(update={"photo": ""}) for each in self.figures]
        return self.model_copy(update={"photos": False, "examples": examples, "figures": figures})

    def with_aliases(self) -> "StudyResult":
        """Return the result with plainer names for those of a paper's rows that need one."""
        aliases = PAPERS_ALIASES if self.published else {}
        rows = [row.model_copy(update={"alias": aliases.get(row.label, "")}) for row in self.rows]
        return self.model_copy(update={"rows": rows})

    def rows_of(self, claim: Claim) -> list[int]:
        """Return the place of a claim's row, then those of the rows that it is held against."""
        if claim.references not in self.references:
            known = ", ".join(filter(None, self.references)) or "none"
            raise UserError(f"The claim {claim.text!r} must name references of its study: {known}.")
        own = self._place_of(claim.row, claim)
        rivals = [self._place_of(name, claim) for name in claim.against]
        if not rivals:
            rivals = [place for place in range(len(self.rows)) if place != own]
        if not rivals or own in rivals:
            raise UserError(f"The claim {claim.text!r} must hold its row against other rows.")
        return [own, *dict.fromkeys(rivals)]

    def _place_of(self, name: str, claim: Claim) -> int:
        places = [place for place, row in enumerate(self.rows) if name in (row.id, row.label)]
        if not places:
            raise unknown("row in a claim:", name, [row.id or row.label for row in self.rows])
        if len(places) > 1:
            raise UserError(f"The claim {claim.text!r} names {name!r}, which several rows are.")
        return places[0]

    def control_of(self, place: int) -> int | None:
        """Return the place of the row that this one is compared with, or None for a control row."""
        row = self.rows[place]
        if row.against is not None:
            return row.against
        if row.baseline or any(other.against == place for other in self.rows):
            return None
        return next((number for number, other in enumerate(self.rows) if other.baseline), None)

    @property
    def controls(self) -> set[int]:
        """The places of the rows that others are compared with."""
        places = {self.control_of(place) for place in range(len(self.rows))}
        return {place for place in places if place is not None}

    def distinct_label(self, row: ResultRow) -> str:
        """Return a row's label or, if that only lists settings, those that tell it from others."""
        if row.labelled:
            return row.shown_label
        others = [other.settings for other in self.rows if other.baseline != row.baseline]
        names = []
        for name, value in row.settings.items():
            if any(other.get(name) != value for other in others):
                names.append(name)
        if row.baseline and len(names) > 2:
            return "the control row"
        return " ".join(f"{name}={row.shown_setting(name)}" for name in names) or row.shown_label

    def first_with_runs_of(self, row: ResultRow) -> ResultRow:
        """Return the first row with the very same runs or files, which may be this one."""
        own = row.runs + row.file_keys
        return next((r for r in self.rows if own and r.runs + r.file_keys == own), row)

    @property
    def is_papers_data(self) -> bool:
        """Whether the `paper` profile has run on the Karpathy split."""
        with_whole_training = self.data.images | {"train": KARPATHY_SPLIT["train"]}
        is_karpathy = with_whole_training == KARPATHY_SPLIT and 0 <= self.left_out <= MOST_LEFT_OUT
        return self.profile == "paper" and is_karpathy

    @property
    def left_out(self) -> int:
        """How many fewer training images it has than the Karpathy split."""
        return KARPATHY_SPLIT["train"] - self.data.images.get("train", 0)

    @property
    def is_partial(self) -> bool:
        return any(m.missing == PENDING for row in self.rows for m in row.measured.values())
