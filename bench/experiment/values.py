"""The values that pass from step to step. A measured table is in `table.py`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from bench.config.schema import replaced
from bench.config.settings import DataSettings, PrecisionSetting, Split
from bench.evidence.facts import Difference, Estimate
from bench.experiment.study import CaptionerSettings, OtherDataset
from bench.experiment.table import StudyResult
from bench.store.files import Frozen
from bench.store.keys import digest
from bench.store.records import (
    RunSpec,
    Scores,
    has_captions,
    is_stored,
    phases_to_train,
    untrained_phases,
    weights_of,
)
from bench.store.revisions import edits
from bench.store.store import Store

FIGURES_CODE = "bench.experiment.execute.figures"


class Captioning(Frozen):
    """A request for the captions of one split, from one run or from an ensemble of several."""

    kind: Literal["runs"] = "runs"
    key: str
    """The key under which the captions are stored."""
    runs: list[RunSpec]
    split: Split
    illustrated: bool = False
    """Whether the first run's attention or fusion maps are wanted too."""
    elsewhere: OtherDataset | None = None
    """The dataset whose split it is, if that is not the runs' own."""

    @property
    def own_splits(self) -> list[Split]:
        """The splits of the runs' own dataset that it needs features of."""
        return [] if self.elsewhere else [self.split]

    def is_stored_in(self, store: Store) -> bool:
        """Tell whether the store has the captions, and records of the weights that made them."""
        is_trained = not any(untrained_phases(store, run) for run in self.runs)
        return is_trained and has_captions(store, self.key, [run.checkpoint for run in self.runs])

    def figures_key(self, store: Store) -> str:
        weights = weights_of(store, [self.runs[0].checkpoint])
        return digest("figures", self.key, weights, *edits(FIGURES_CODE))


class _WithoutRuns(Frozen):
    key: str

    @property
    def runs(self) -> list[RunSpec]:
        return []

    def is_stored_in(self, store: Store) -> bool:
        return is_stored(store, "predictions", self.key)


class HubCaptioning(_WithoutRuns):
    """A request for the captions of one split, from a pretrained captioner."""

    kind: Literal["captioner"] = "captioner"
    settings: CaptionerSettings
    data: DataSettings
    split: Split
    precision: PrecisionSetting
    as_is: bool = False


class FileCaptioning(_WithoutRuns):
    """The captions that were read from someone's file, by image."""

    kind: Literal["file"] = "file"
    captions: dict[str, str]


AnyCaptioning = Annotated[Captioning | HubCaptioning | FileCaptioning, Field(discriminator="kind")]


class Experiment(Frozen):
    """A table in which all captions are named, and nothing is measured yet."""

    outline: StudyResult
    seeds: list[list[AnyCaptioning]]
    """For each row of the outline, one captioning for each seed."""
    elsewhere: dict[int, list[AnyCaptioning]] = {}
    """By a row's place, its captionings of the other datasets."""
    data: DataSettings
    diagnostics: bool
    """Whether the table shows what the models report while they decode."""

    @property
    def wanted(self) -> list[AnyCaptioning]:
        """Everything that `execute` has to make for this table."""
        return [captioning for own in self.by_row for captioning in own]

    @property
    def by_row(self) -> list[list[AnyCaptioning]]:
        """Each row's captionings, of all its seeds and datasets."""
        return [[*seeds, *self.elsewhere.get(at, [])] for at, seeds in enumerate(self.seeds)]

    @property
    def pending(self) -> StudyResult:
        """The table as it is shown before anything is trained."""
        labels = self.outline.labels
        rows = [row.lacking("pending", labels) if row.seeds else row for row in self.outline.rows]
        return replaced(self.outline, rows=rows)

    def cached_rows(self, store: Store) -> list[bool]:
        """Tell for each row whether it needs neither training nor a pretrained captioner's work."""
        return [all(is_cached(each, store) for each in own) for own in self.by_row]


def is_cached(captioning: AnyCaptioning, store: Store) -> bool:
    if isinstance(captioning, FileCaptioning) or captioning.is_stored_in(store):
        return True
    runs = captioning.runs
    return bool(runs) and not any(phases_to_train(store, run) for run in runs)


def of_runs(wanted: Iterable[AnyCaptioning]) -> list[Captioning]:
    return [each for each in wanted if isinstance(each, Captioning)]


@dataclass(frozen=True)
class Cost:
    """The projected seconds and bytes of some work."""

    extracting: float = 0.0
    training: float = 0.0
    """Validation and decoding count as training here."""
    size: float = 0.0
    """The bytes that stay in the store."""
    transient: float = 0.0
    """The most bytes that one run needs only while it trains."""

    @property
    def seconds(self) -> float:
        return self.extracting + self.training

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            extracting=self.extracting + other.extracting,
            training=self.training + other.training,
            size=self.size + other.size,
            transient=max(self.transient, other.transient),
        )


@dataclass(frozen=True)
class Projection:
    """What `execute` would cost, for each row of a table."""

    rows: list[Cost]
    at_once: int
    """How many runs would train at a time."""
    on_cluster: bool
    device: str
    free_bytes: int

    @property
    def total(self) -> Cost:
        return sum(self.rows, Cost())

    @property
    def seconds(self) -> float:
        """The time until all is done. Features are extracted by one job at a time."""
        return self.total.extracting + self.total.training / self.at_once

    @property
    def transient_bytes(self) -> float:
        return self.at_once * self.total.transient

    @property
    def peak_bytes(self) -> float:
        return self.total.size + self.transient_bytes


class SplitResult(NamedTuple):
    """How one run, or one ensemble, did on a split."""

    scores: Scores
    estimates: dict[str, Estimate]
    against_shuffled: Difference | None


def unfinished_of(wanted: Iterable[AnyCaptioning], store: Store) -> list[Captioning]:
    """Return the requests whose runs have still to train or to decode."""
    return [each for each in of_runs(wanted) if not each.is_stored_in(store)]
