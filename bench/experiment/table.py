"""A study's table as it is stored: rows and keys, and what the analysis has found from them.

It holds facts. `bench.reporting` has every sentence about them.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, model_validator

from bench.config.overrides import shown
from bench.config.schema import replaced
from bench.config.settings import DEMO, DataSettings, Split
from bench.departures import Changed, Departure, RemarkKind
from bench.doubts import Doubt
from bench.errors import UserError, unknown
from bench.evidence.facts import Claim, Difference, Estimate, Finding, Pair, Spread, Verdict
from bench.experiment.migrations import STUDY_MIGRATIONS
from bench.experiment.pictures import Example, PhotoFigures
from bench.experiment.study import PaperTable, Study
from bench.metrics.registry import Metrics, by_column
from bench.metrics.slices import Sliced
from bench.store.files import Document, Format, Frozen
from bench.store.records import Key, Setback, is_stored, load_record
from bench.store.revisions import edits
from bench.store.store import Entry, Store

ANALYSIS_REVISION = 7
"""Raise it when the same scores would give other findings or verdicts. It needs no migration."""

KARPATHY_SPLIT = {"train": 113_287, "val": 5_000, "test": 5_000}
MOST_LEFT_OUT = 10
"""Without this many training images it is still that split. Older copies of COCO have a bad one."""
ALL_REFERENCES = ""
"""The column label where a study does not ask for a number of references."""
FEWEST_FOR_IMPORTANCES = 10
SIGNIFICANT = 0.05

Missing = Literal["pending", "failed", "few references", "no references"]


class Epochs(Frozen):
    """How long a phase trains. One that may stop early has no `fewest` until it has run."""

    phase: str
    fewest: int | None
    most: int


class Budget(Frozen):
    images: int
    epochs: tuple[Epochs, ...]


class Trained(Frozen):
    """Runs that are trained here: one for each seed, or for each member of a seed's ensemble."""

    kind: Literal["trained"] = "trained"
    model: str
    stage: str
    runs: list[str]
    budget: Budget | None


class AuthorsWeights(Frozen):
    kind: Literal["authors"] = "authors"
    model: str
    imported: list[str]
    """The runs that `bench import-run` made."""
    runs: list[str]
    """The same weights, on this table's data."""


class Files(Frozen):
    """Someone's predictions, with a file for each seed."""

    kind: Literal["files"] = "files"
    paths: list[str]
    parents: list[str] = []
    """Where `bench compare` was given runs: the checkpoint that each began with."""


class HubCaptioner(Frozen):
    kind: Literal["captioner"] = "captioner"
    model: str


RowSource = Annotated[Trained | AuthorsWeights | Files | HubCaptioner, Field(discriminator="kind")]


class Scoring(Frozen):
    """Where a row's scores against one set of references are stored, or why it has none."""

    by_seed: list[list[str]] = []
    """Each seed's keys: one for the official metrics, and one for each other."""
    signature: str = ""
    missing: Missing | None = None


class Measured(Frozen):
    """What follows from a row's scores against one set of references."""

    scores: dict[str, Estimate] = {}
    by_seed: list[float] = []
    """CIDEr."""
    checks: dict[str, float] = {}
    against_shuffled: Difference | None = None
    against_control: Difference | None = None
    """In the table's `metric`."""
    holm_p: float | None = None
    spread: Spread | None = None
    """What makes `against_control` uncertain."""


class ReadInput(Frozen):
    """One thing that a run reads of an image, and what that comes from."""

    name: str
    origin: Literal["vit", "detector", "cnns", "file", "other"]
    sources: tuple[str, ...] = ()
    """The networks, or the file."""
    resolution: int | None = None


class PhaseCost(Frozen):
    phase: str
    checkpoint: str
    """The first seed's. Rows that have the same one share this phase in all their seeds."""
    seconds: float
    """Of training and validation, for one seed. An ensemble's members add up."""


class Training(Frozen):
    """How a row's runs were really made, by their own records."""

    features: list[ReadInput]
    images: int
    epochs: list[Epochs]
    lr: float
    beam: int
    last_gain: float | None
    """The most that a phase's last epoch added to its best one. None if no phase had two."""
    costs: list[PhaseCost] = []


class Findings(Frozen):
    """The part of a row that `analyse` derives from the store."""

    measured: dict[str, Measured] = {}
    """By references."""
    training: Training | None = None
    setbacks: list[Setback] = []
    precisions: list[str] = []
    """Those of its features, its training and its decoding."""


class ResultRow(Frozen):
    """A line of the table. `expand` says what it is, and `measure` fills in how it did."""

    label: str = ""
    """What the study calls it, or else its model, if it has no settings to go by."""
    latex: str = ""
    id: str = ""
    group: str = ""
    source: RowSource | None = None
    """A row without one is shown as not run."""
    settings: dict[str, Any] = {}
    """The values that tell this row from the others, as they were run."""
    stands_for: dict[str, Any] = {}
    """The paper's value, where the profile replaced it."""
    labelled: bool = True
    """False where its settings alone tell which row it is."""
    seeds: int = 0
    has_added_seeds: bool = False
    """Whether it has more than its study planned, which a look at the scores may have prompted."""
    fixed: bool = False
    is_base: bool = False
    """Whether it is the control row of all that name none of their own."""
    against: int | None = None
    """The place of its own control row."""
    departures: list[Departure] = []
    unlike_paper: list[Changed] | None = None
    """Its settings that are not the paper's. Unlike `departures`, this counts a study's own."""
    doubts: list[Doubt] = []

    captions: list[str] = []
    """The key of each seed's captions, whether or not they are made yet."""
    elsewhere: dict[str, list[str]] = {}
    """The same for each other dataset, by its label."""
    scorings: dict[str, Scoring] = {}
    """By the table's `labels`."""
    diagnostics: dict[str, float] = {}
    parameters: int | None = None
    seconds: float | None = None
    """Of training and validation, for one seed. An ensemble's members add up in both."""
    findings: Findings = Findings()

    alias: str = Field("", exclude=True)
    """What the pages call it, where its label would mislead."""
    is_outdated: bool = Field(False, exclude=True)
    """Whether today's code would compute one of its runs differently. Neither is stored."""

    @property
    def name(self) -> str:
        """What claims and `published.csv` call it: its label, and its settings as in the paper."""
        values = self.settings | self.stands_for
        values.pop("ensemble", None)  # it is the whole table's, and here only for its stand-in
        words = [self.label, *(f"{name}={shown(value)}" for name, value in values.items())]
        return " ".join(filter(None, words))

    @property
    def model(self) -> str | None:
        return self.source.model if isinstance(self.source, Trained | AuthorsWeights) else None

    @property
    def runs(self) -> list[str]:
        return self.source.runs if isinstance(self.source, Trained | AuthorsWeights) else []

    @property
    def needed_runs(self) -> list[str]:
        """Its runs, and the imported ones whose weights they have."""
        imported = self.source.imported if isinstance(self.source, AuthorsWeights) else []
        return self.runs + imported

    @property
    def runs_by_seed(self) -> list[list[str]]:
        """The ids of each seed's run, or of the members of its ensemble."""
        members = len(self.runs) // self.seeds if self.runs else 1
        return [self.runs[start : start + members] for start in range(0, len(self.runs), members)]

    @property
    def budget(self) -> Budget | None:
        return self.source.budget if isinstance(self.source, Trained) else None

    @property
    def train_images(self) -> int | None:
        return self.budget.images if self.budget else None

    @property
    def is_decoded(self) -> bool:
        missing = {scoring.missing for scoring in self.scorings.values()}
        return bool(missing) and missing.isdisjoint({"pending", "failed"})

    @property
    def all_captions(self) -> list[str]:
        return [key for keys in (self.captions, *self.elsewhere.values()) for key in keys]

    @property
    def score_entries(self) -> list[Entry]:
        by_seed = [keys for scoring in self.scorings.values() for keys in scoring.by_seed]
        return [("scores", key) for keys in by_seed for key in keys]

    @property
    def measured(self) -> dict[str, Measured]:
        return self.findings.measured

    @property
    def has_lone_seed(self) -> bool:
        """Whether it stands for a method, of which it shows a single seed."""
        return self.seeds == 1 and not self.fixed

    @property
    def changes(self) -> list[Changed]:
        """`unlike_paper`, or as much of it as an earlier version has stored."""
        if self.unlike_paper is not None:
            return self.unlike_paper
        return [each for each in self.departures if isinstance(each, Changed)]

    def has_remark(self, *kinds: RemarkKind) -> bool:
        return any(each.kind in kinds for each in self.departures)

    def lacking(self, reason: Missing, references: Iterable[str]) -> Self:
        """Return the row with this reason in place of its scores."""
        return replaced(self, scorings=dict.fromkeys(references, Scoring(missing=reason)))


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


class SearchSummary(Frozen):
    trials: list[Trial]
    best: int
    logarithmic: list[str]
    importances: dict[str, float]
    """Empty while too few trials are complete."""


class SplitSize(Frozen):
    images: int
    captions: int
    words: int


class DataSummary(Frozen):
    key: str
    name: str
    """Of its file or its folder."""
    is_demo: bool = False
    images: dict[str, int] = {}
    """Those that the table uses."""
    whole: dict[str, SplitSize] = {}
    doubts: list[Doubt] = []

    @classmethod
    def of(cls, key: str, settings: DataSettings) -> Self:
        return cls(key=key, name=Path(settings.path).absolute().name, is_demo=settings.path == DEMO)


class OtherData(Frozen):
    """A dataset that the rows are only scored on."""

    data: DataSummary
    settings: DataSettings
    split: Split
    max_refs: int | None
    metrics: list[str]


class StudyResult(Document):
    FORMAT = Format("study", STUDY_MIGRATIONS)

    name: Annotated[str, Field(pattern=r"^[^/\\]*[^/\\.][^/\\]*$")]
    """It names files and folders, so it is no path."""
    study: str = ""
    """The name or the path of its study's file."""
    arguments: list[str] = []
    """Those with which `bench ablate` makes this table, apart from the profile."""
    title: str
    note: str
    profile: str
    profile_description: str
    data: DataSummary
    data_settings: DataSettings | None = None
    """Where the photos are. An earlier version did not keep this."""
    split: Split
    published: PaperTable | None
    metrics: list[str]
    metric: str = "CIDEr"
    """The one in which rows are tested against their control row."""
    lower_is_better: list[str] = []
    without_interval: list[str] = []
    """The columns for which the bootstrap is not valid."""
    spice: bool
    references: dict[str, int | None]
    """For "c5", "c40" or ALL_REFERENCES: how many of an image's references are taken."""
    slices: dict[str, Sliced] = {}
    datasets: dict[str, OtherData] = {}
    is_ranked: bool = False
    rows: list[ResultRow]
    claims: list[Claim] = []
    finding: Finding | None = None
    photos: bool = True
    examples: list[Example] = []
    wants_figures: bool = False
    figures: list[PhotoFigures] = []
    """Of the base row's first run."""
    figures_missing: str = ""
    figures_key: Key | None = None
    search: SearchSummary | None = None
    spent: float = 0.0
    """The seconds of `--decide`'s budget that its added seeds have taken."""
    # These, and each row's `findings`, are a cache of what `analyse` derives from the store.
    analysed_by: str = ""
    verdicts: list[Verdict] = []
    pairs: list[Pair] = []
    has_older_tests: bool = False
    """Whether its intervals come from an earlier version, which counted the interaction twice."""

    @model_validator(mode="wrap")
    @classmethod
    def _drop_unreadable_cache(cls, content: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """Read a table without its analysis, if another revision has given that another shape."""
        try:
            return validate(content)
        except ValidationError:
            if not isinstance(content, dict) or content.get("analysed_by") == analysis_revision():
                raise
            rows = [dict(row, findings=Findings()) for row in content["rows"]]
            emptied = {"rows": rows, "verdicts": [], "pairs": [], "analysed_by": ""}
            return validate(content | emptied)

    def without_photos(self) -> Self:
        """Return the result without the dataset's photos and reference captions."""
        examples = [replaced(each, photo="", references=[]) for each in self.examples]
        figures = [replaced(each, photo="") for each in self.figures]
        return replaced(self, photos=False, examples=examples, figures=figures)

    def rows_of(self, claim: Claim) -> list[int]:
        """Return the place of a claim's row, then those of the rows that it is held against."""
        if claim.references not in self.labels:
            known = ", ".join(filter(None, self.labels)) or "none"
            raise UserError(f"The claim {claim.text!r} must name references of its study: {known}.")
        own = self.place_of(claim.row, claim.text)
        rivals = [self.place_of(name, claim.text) for name in claim.against]
        if not rivals:
            rivals = [place for place in range(len(self.rows)) if place != own]
        if not rivals or own in rivals:
            raise UserError(f"The claim {claim.text!r} must hold its row against other rows.")
        return [own, *dict.fromkeys(rivals)]

    def check_finding(self) -> None:
        """Refuse a finding that names what the table lacks, or a claim that it does not hold by."""
        ids = [claim.id for claim in self.claims if claim.id]
        if len(set(ids)) < len(ids):
            raise UserError("Each of a study's claims needs an id of its own.")
        if self.finding is None:
            return
        for name in self.finding.holds_if.keys() - set(ids):
            raise unknown("claim in holds_if:", name, ids)
        for name, part in self.finding.blanks:
            if name in ids and name not in self.finding.holds_if:
                raise UserError(f"The finding cites the claim {name}, so holds_if must name it.")
            if name not in ids and part:
                raise unknown("claim in the finding:", name, ids)
            if name not in ids:
                self.place_of(name, self.finding.text)

    def worded_as(self, study: Study) -> Self:
        """Return the table in its study's words of today, if the rows and claims are the same."""
        words = {"text", "id", "published", "note"}
        facts = [[each.model_dump(exclude=words) for each in own.claims] for own in (self, study)]
        labels = [row.label for row in study.rows]
        is_same = len(labels) == len(self.rows) and not study.grid and facts[0] == facts[1]
        pairs = list(zip(self.rows, study.rows, strict=False))
        if not is_same or any(declared.label not in (None, row.label) for row, declared in pairs):
            return self
        result = replaced(
            self,
            title=study.title,
            note=study.note,
            rows=[replaced(row, latex=declared.latex) for row, declared in pairs],
            claims=study.claims,
            verdicts=[
                replaced(v, claim=c) for v, c in zip(self.verdicts, study.claims, strict=False)
            ],
            finding=study.finding,
            wants_figures=study.figures,
        )
        result.check_finding()
        return result

    def place_of(self, name: str, text: str) -> int:
        """Return the place of the row that a claim or a finding with this text names."""
        places = [place for place, row in enumerate(self.rows) if name in (row.id, row.name)]
        if not places:
            raise unknown("row in a claim:", name, [row.id or row.name for row in self.rows])
        if len(places) > 1:
            raise UserError(f"The claim {text!r} names {name!r}, which several rows are.")
        return places[0]

    def control_of(self, place: int) -> int | None:
        """Return the place of the row that this one is compared with, or None for a control row."""
        row = self.rows[place]
        if row.against is not None:
            return row.against
        if row.is_base or any(other.against == place for other in self.rows):
            return None
        return next((number for number, other in enumerate(self.rows) if other.is_base), None)

    @property
    def controls(self) -> set[int]:
        """The places of the rows that others are compared with."""
        places = {self.control_of(place) for place in range(len(self.rows))}
        return {place for place in places if place is not None}

    @property
    def base_settings(self) -> dict[str, Any]:
        return next((row.settings for row in self.rows if row.is_base), {})

    def first_with_runs_of(self, row: ResultRow) -> ResultRow:
        """Return the first row with the very same runs or captions, which may be this one."""
        own = row.runs or row.captions
        return next(
            (each for each in self.rows if own and (each.runs or each.captions) == own), row
        )

    @property
    def is_sweep(self) -> bool:
        """Whether `ablate` or `search` has made it. A table of `dvc repro` has its study's name."""
        return self.name != self.study

    @property
    def labels(self) -> list[str]:
        """What its columns are scored on: each number of references, slice and other dataset."""
        return [*self.references, *self.slices, *self.datasets]

    def metrics_on(self, label: str) -> list[str]:
        """Return the metrics that have a column with this label."""
        further = self.slices.get(label) or self.datasets.get(label)
        return further.metrics if further else self.metrics

    def computed_on(self, label: str) -> list[str]:
        """Return the columns that are computed for this label. A slice has its whole split's."""
        if label in self.datasets:
            return [self.metric, *self.datasets[label].metrics]
        of_slices = [name for each in self.slices.values() for name in each.metrics]
        return list(dict.fromkeys([self.metric, *self.metrics, *of_slices]))

    def with_traits(self, known: Metrics) -> Self:
        """Return the table with what its readers must know of each of its metrics."""
        metrics = by_column(known)
        shown = dict.fromkeys(name for label in self.labels for name in self.metrics_on(label))
        return replaced(
            self,
            lower_is_better=[name for name in shown if not metrics[name].rewards_higher(name)],
            without_interval=[name for name in shown if not metrics[name].has_interval],
        )

    @property
    def first_references(self) -> str:
        return next(iter(self.references))

    @property
    def is_online_style(self) -> bool:
        """Whether it has columns such as c5 and c40, like the COCO test server's tables."""
        return ALL_REFERENCES not in self.references

    @property
    def has_karpathy_splits(self) -> bool:
        """Whether it is scored on COCO's Karpathy split, whatever it was trained on."""
        return all(self.data.images.get(name) == KARPATHY_SPLIT[name] for name in ("val", "test"))

    @property
    def has_karpathy_training(self) -> bool:
        return self.has_karpathy_splits and 0 <= self.left_out <= MOST_LEFT_OUT

    @property
    def is_papers_data(self) -> bool:
        """Whether the `paper` profile has run on the Karpathy split."""
        return self.profile == "paper" and self.has_karpathy_training

    def is_leaked(self, row: ResultRow) -> bool:
        """Tell whether a row's features were trained on the very images that it is scored on."""
        return self.has_karpathy_splits and row.has_remark("coco_detector")

    @property
    def left_out(self) -> int:
        """How many fewer training images it has than the Karpathy split."""
        return KARPATHY_SPLIT["train"] - self.data.images.get("train", 0)

    @property
    def is_partial(self) -> bool:
        scorings = [scoring for row in self.rows for scoring in row.scorings.values()]
        return any(scoring.missing == "pending" for scoring in scorings)


def analysis_revision() -> str:
    """Return what `analysed_by` says of a table that today's code has analysed."""
    return "+".join([str(ANALYSIS_REVISION), *edits("bench.experiment.measure.analysis")])


def varied_settings(rows: Sequence[ResultRow]) -> list[str]:
    """Return the shown settings whose values are not the same in all these rows."""
    names = dict.fromkeys(name for row in rows for name in row.settings)
    return [name for name in names if len({shown(row.settings.get(name)) for row in rows}) > 1]


def entries_behind(result: StudyResult, store: Store) -> list[Entry]:
    """Return what the store has of a table's rows, finished or not, but for data and features."""
    entries: list[Entry] = []
    for row in result.rows:
        for run in row.needed_runs:
            if is_stored(store, "runs", run):
                entries += [
                    ("checkpoints", key) for key in load_record(store, run).checkpoints.values()
                ]
                entries.append(("runs", run))
        entries += [("predictions", key) for key in row.all_captions]
        entries += row.score_entries
    if result.figures_key:
        entries.append(("figures", result.figures_key))
    return [entry for entry in dict.fromkeys(entries) if is_stored(store, *entry)]
