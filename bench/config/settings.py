"""The settings of a run, apart from those of its model, which stand beside the model.

Each optional field also has an original value, in `originals.py`.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from bench.config.schema import Count, Positive, Section, Share, Whole, check_multiple

Beta = Annotated[Share, Field(lt=1)]


class Phase(Section):
    """One stretch of training with its own optimizer, schedule and stopping rule."""

    epochs: Count
    lr: Positive
    optimizer: Literal["adam", "radam"] = "adam"
    betas: tuple[Beta, Beta] = (0.9, 0.999)
    epsilon: Positive = 1e-8
    warmup_epochs: Whole = 0
    warmup_steps: Whole = 0
    inverse_sqrt: bool = False
    """With `warmup_steps`, this is Noam's schedule, and `lr` its peak."""
    decay: tuple[tuple[Count, Positive], ...] = ()
    decay_every: tuple[Count, Positive] | None = None
    clip_norm: Positive | None = None
    clip_value: Positive | None = None
    patience: Count | None = None
    select: Literal["best", "last"] = "best"
    val_beam: Annotated[Count, Field(le=1024)] = 1
    pretraining: bool = False
    """The model cannot caption images yet, so nothing is validated."""

    @model_validator(mode="after")
    def _check_schedule_and_selection(self) -> Self:
        if self.inverse_sqrt and not self.warmup_steps:
            raise ValueError("inverse_sqrt needs warmup_steps")
        if self.pretraining and (self.patience or self.select == "best"):
            raise ValueError("pretraining is not validated, so it takes select: last, no patience")
        return self


class XePhase(Phase):
    """A phase that minimises the cross-entropy of the reference captions."""

    objective: Literal["xe"]
    batch_captions: Count
    captions_per_image: Count = 5
    label_smoothing: Share = 0.0

    @property
    def batch_images(self) -> int:
        return self.batch_captions // self.captions_per_image

    @model_validator(mode="after")
    def _check_whole_images(self) -> Self:
        check_multiple(self, "batch_captions", "captions_per_image")
        return self


class ScstPhase(Phase):
    """A phase of self-critical sequence training, which rewards the model's own captions."""

    objective: Literal["scst"]
    batch_images: Count
    baseline: Literal["greedy", "beam_mean", "leave_one_out"]
    samples: Annotated[Count, Field(le=1024)]
    dropout: bool = False
    mean_over: Literal["captions", "words"] = "captions"
    """What the batch's summed loss is divided by. It matters where gradients are clipped."""

    @model_validator(mode="after")
    def _check_enough_samples(self) -> Self:
        if self.baseline != "greedy" and self.samples < 2:
            raise ValueError(f"the {self.baseline} baseline needs samples of 2 or more")
        return self


Split = Literal["train", "val", "test"]
Precision = Literal["bf16", "float32"]
PrecisionSetting = Literal["auto", "bf16", "float32"]
Resolution = Annotated[int, Field(ge=32, le=2048, strict=True)]

DEMO = "demo"
AUTHORS = "authors"
"""The stage of a run whose weights were imported."""
VIT_SOURCES = {
    "scratch": None,
    "vit21k": "google/vit-base-patch16-224-in21k",
    "vit21k+2012": "google/vit-base-patch16-224",
}


class DataSettings(Section):
    """Where the dataset is, and how much of it is used."""

    path: str
    images: str | None = None
    skip_bad_images: bool = False
    without_images: bool = False
    train_images: Count | None = None
    demo_images: tuple[Count, Count, Count] = (400, 100, 100)
    image_column: str | None = None
    caption_column: str | None = None
    split_column: str | None = None
    """These three name a table's columns, where the usual names do not find them."""
    caption_separator: Annotated[str, Field(min_length=1)] | None = None
    """The text between an image's captions, where one cell holds them all."""
    default_split: Split | None = None
    """The split of all its images, if the dataset names none. Otherwise they get a seeded split."""
    as_is: bool = False
    """Go on in spite of the dataset's doubts."""


class VocabularySettings(Section):
    """Which words a model knows, and how long a caption may be."""

    min_count: Count = 5
    max_words: Annotated[Count, Field(le=256)] = 20
    prior: bool = False
    """Start the output layer's bias at the words' log frequencies."""


class VitSettings(Section):
    """The ViT that encodes pixels. A frozen one runs once, and its output is stored."""

    pretrain: str
    resolution: Resolution
    frozen: bool = False
    dropout: Share = 0.0
    """While it is trained: on its input tokens, its sublayers' outputs and inside its MLPs."""

    @model_validator(mode="after")
    def _check_whole_patches(self) -> Self:
        if self.pretrain in VIT_SOURCES and self.resolution % 16:
            raise ValueError(f"resolution {self.resolution} is not a multiple of the patch size 16")
        return self


class DetectorSettings(Section):
    """The detector that supplies the grid and the regions, and which regions are kept."""

    weights: str = "facebook/detr-resnet-50"
    backbone: str | None = None
    resolution: Resolution = 384
    min_score: Share = 0.2
    min_regions: Whole = 10
    max_regions: Count = 50

    @model_validator(mode="after")
    def _check_region_limits(self) -> Self:
        if self.min_regions > self.max_regions:
            raise ValueError("min_regions is above max_regions")
        return self


class ImportedSettings(Section):
    """Feature files that replace the detector. The others override `path` for one input."""

    path: str | None = None
    grid: str | None = None
    regions: str | None = None
    boxes: str | None = None
    max_regions: Count = 50
    unreadable: tuple[str, ...] = ()
    """The ids of images whose regions the files lack or have damaged. They get no regions."""

    def source(self, name: str) -> str | None:
        """Return the file or folder that supplies an input, or None if it is not imported."""
        regions = self.regions or self.path
        if name == "grid":
            return self.grid or self.path
        if name == "regions":
            return regions
        # Imported boxes would not match the detector's regions, so they need imported regions.
        if name == "boxes" and regions:
            return self.boxes or regions
        return None


class CnnSettings(Section):
    """The pretrained CNNs of a model that reads several grids."""

    networks: Annotated[tuple[tuple[str, Resolution], ...], Field(min_length=1, max_length=16)]
    """Each network is a timm name and the side, in pixels, of the square image that it sees."""


class AttributeSettings(Section):
    """The multiple-instance word predictor."""

    instances: Literal["grid", "regions"] = "grid"
    words: Count = 1000
    folds: Annotated[Count, Field(ge=2, le=20)] = 4
    epochs: Count = 3
    lr: Positive = 1e-3
    batch_images: Count = 32


class GraphSettings(Section):
    """Scene graphs that the user supplies."""

    images: str | None = None
    predicates: Annotated[Count, Field(le=1000)] = 20
    captions: str | None = None


class SpiceSettings(Section):
    """Where the programs that SPICE needs are installed."""

    corenlp: str
    """The folder of CoreNLP 3.6.0's two jars."""
    java: str = "java"


class DecodeSettings(Section):
    """The beam search that captions a split."""

    beam: Annotated[Count, Field(le=1024)]
    batch_images: Count = 50


class ScoreSettings(Section):
    """How captions are scored against their references."""

    max_refs: Count | None = None


class AuthorsSettings(Section):
    """Where an imported run's weights came from. Only `bench import-run` writes this."""

    checkpoint: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
    file: str
    checksum: str
    notes: tuple[str, ...] = ()


class PassSettings(Section):
    """How the work is computed. These are in no key, but for a precision that is asked for."""

    precision: PrecisionSetting = "auto"
    """For extraction, training and decoding. `auto` is bf16 where the hardware has it."""
    micro_batch: Count | None = None
    """The most images in one pass."""
    compile: bool = False
    activation_checkpointing: bool = False
    loader_workers: Annotated[Whole, Field(le=256)] | None = None
    """The processes that read batches ahead. By default up to 8 beside a GPU, and none on a CPU."""


class RunSettings(PassSettings):
    """Everything that defines a run. The model's own `Settings` class checks `model`."""

    seed: Whole = 0
    stage: str
    data: DataSettings
    vocabulary: VocabularySettings = VocabularySettings()
    vit: VitSettings | None = None
    detector: DetectorSettings | None = None
    imported: ImportedSettings = ImportedSettings()
    cnns: CnnSettings | None = None
    attributes: AttributeSettings | None = None
    graphs: GraphSettings | None = None
    model: dict[str, Any] = {}
    phases: dict[str, Annotated[XePhase | ScstPhase, Field(discriminator="objective")]]
    decode: DecodeSettings
    score: ScoreSettings = ScoreSettings()
    authors: AuthorsSettings | None = None

    @model_validator(mode="after")
    def _check_stage(self) -> Self:
        if self.authors:
            if self.phases or self.stage != AUTHORS:
                raise ValueError("`authors` is no setting. `bench import-run` makes such a run")
            return self
        if self.stage not in self.phases:
            raise ValueError(f"stage {self.stage!r} is not one of {', '.join(self.phases)}")
        if self.phases[self.stage].pretraining:
            raise ValueError(f"stage {self.stage!r} is pretraining, which captions no images")
        return self

    def phases_to_run(self) -> dict[str, XePhase | ScstPhase]:
        """Return the recipe's phases, up to and including `stage`."""
        if self.authors:
            return {}
        names = list(self.phases)
        last = names.index(self.stage)
        return {name: self.phases[name] for name in names[: last + 1]}

    def epochs_in_words(self) -> str:
        """Return the epochs of each phase that is run, as in "9 of XE, then 4 of SCST"."""
        phases = []
        for name, phase in self.phases_to_run().items():
            label = name.upper() if name == phase.objective else name
            epochs = f"at most {phase.epochs}" if phase.patience else str(phase.epochs)
            phases.append(f"{epochs} of {label}")
        return ", then ".join(phases)
