"""The values that pass from step to step. What `measure` gives is in `results.py`."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Self

from bench.config.settings import DataSettings, PrecisionSetting, Split
from bench.experiment.pictures import Figures
from bench.experiment.results import ALL_REFERENCES, PENDING, StudyResult
from bench.experiment.study import CaptionerSettings
from bench.launch.job import Failure
from bench.store.files import Frozen
from bench.store.records import RunSpec, has_captions, is_stored, untrained_phases
from bench.store.store import Store


class Captioning(Frozen):
    """A request for the captions of one split, from one run or from an ensemble of several."""

    runs: list[RunSpec]
    split: Split
    key: str
    """The key under which the captions are stored."""
    illustrated: bool = False
    """Whether the first run's attention or fusion maps are wanted too."""

    def is_stored_in(self, store: Store) -> bool:
        """Tell whether the store has the captions, and the weights that made them."""
        return has_captions(store, self.key, [run.checkpoint for run in self.runs])


class PretrainedCaptioning(Frozen):
    """A request for the captions of one split, from a pretrained captioner."""

    settings: CaptionerSettings
    data: DataSettings
    split: Split
    precision: PrecisionSetting
    key: str
    as_is: bool = False


class Experiment(Frozen):
    """What `expand` gives: a table in which every run is named and nothing is measured yet."""

    outline: StudyResult
    seeds: list[list[Captioning]]
    """For each row of the outline, one captioning for each seed. A row without runs has none."""
    split: Split
    data: DataSettings
    reference_counts: dict[str, int | None]
    """For each label in `outline.references`, how many of an image's references it takes."""
    diagnostics: bool
    """Whether the table shows what the models report while they decode."""
    pretrained: list[PretrainedCaptioning] = []
    """What the rows of pretrained captioners need."""

    @property
    def wanted(self) -> list[Captioning]:
        """Everything that `execute` has to make for this table."""
        wanted = []
        for row, seeds in zip(self.outline.rows, self.seeds, strict=True):
            for place, captioning in enumerate(seeds):
                illustrated = self.outline.illustrated and row.baseline and place == 0
                wanted.append(captioning.model_copy(update={"illustrated": illustrated}))
        return wanted

    @property
    def pending(self) -> StudyResult:
        """The table as it is shown while its runs are training."""
        references = self.outline.references
        rows = [row.missing(PENDING, references) if row.seeds else row for row in self.outline.rows]
        return self.outline.model_copy(update={"rows": rows})

    @property
    def is_online_style(self) -> bool:
        """Whether it has columns such as c5 and c40, like the COCO test server's tables."""
        return ALL_REFERENCES not in self.reference_counts

    def trained_rows(self, store: Store) -> list[bool]:
        """Tell for each row whether the store already has all its checkpoints."""
        trained = []
        for row, seeds in zip(self.outline.rows, self.seeds, strict=True):
            runs = [run for captioning in seeds for run in captioning.runs]
            has_files = all(is_stored(store, "predictions", key) for key in row.file_keys)
            trained.append(has_files and not any(untrained_phases(store, run) for run in runs))
        return trained

    def only(self, models: Container[str]) -> Self:
        """Return it with the runs of these models alone. The other rows are shown as pending."""
        rows = zip(self.outline.rows, self.seeds, strict=True)
        kept = [seeds if row.model in models else [] for row, seeds in rows]
        return self.model_copy(update={"seeds": kept, "pretrained": []})

    def without_figures(self) -> Self:
        outline = self.outline.model_copy(update={"illustrated": False})
        return self.model_copy(update={"outline": outline})


@dataclass(frozen=True)
class Execution:
    """What `execute` gives besides all that it stores. Both are by the key of a captioning."""

    failures: Mapping[str, Failure] = field(default_factory=dict)
    figures: Mapping[str, Figures] = field(default_factory=dict)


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

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            extracting=self.extracting + other.extracting,
            training=self.training + other.training,
            size=self.size + other.size,
            transient=max(self.transient, other.transient),
        )


@dataclass(frozen=True)
class Projection:
    """What a dry run gives in place of an `Execution`."""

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
