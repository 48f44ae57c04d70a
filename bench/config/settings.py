"""The settings of a run, apart from those of its model, which stand beside the model.

A field's default is part of the stored formats: keys leave out values that equal their default,
so that a new setting changes no key. Never change a default; change the recipe instead.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from bench.config.phases import ScstPhase, XePhase
from bench.config.schema import Count, Positive, Section, Share, Whole

Split = Literal["train", "val", "test"]
Resolution = Annotated[int, Field(ge=32, le=2048, strict=True)]

DEMO = "demo"
VIT_SOURCES = {
    "scratch": None,
    "vit21k": "google/vit-base-patch16-224-in21k",
    "vit21k+2012": "google/vit-base-patch16-224",
}


class DataSettings(Section):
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


class VocabularySettings(Section):
    min_count: Count = 5
    max_words: Annotated[Count, Field(le=256)] = 20
    prior: bool = False
    """Start the output layer's bias at the words' log frequencies."""


class VitSettings(Section):
    pretrain: str
    resolution: Resolution
    frozen: bool = False

    @model_validator(mode="after")
    def _whole_patches(self) -> Self:
        if self.pretrain in VIT_SOURCES and self.resolution % 16:
            raise ValueError(f"resolution {self.resolution} is not a multiple of the patch size 16")
        return self


class DetectorSettings(Section):
    weights: str = "facebook/detr-resnet-50"
    backbone: str | None = None
    resolution: Resolution = 384
    min_score: Share = 0.2
    min_regions: Whole = 10
    max_regions: Count = 50

    @model_validator(mode="after")
    def _ordered(self) -> Self:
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

    def source(self, name: str) -> str | None:
        regions = self.regions or self.path
        boxes = regions and (self.boxes or regions)
        return {"grid": self.grid or self.path, "regions": regions, "boxes": boxes}.get(name)


class CnnSettings(Section):
    networks: Annotated[tuple[tuple[str, Resolution], ...], Field(min_length=1, max_length=16)]
    """Each a timm name, and the square that it sees."""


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
    corenlp: str
    """The folder of CoreNLP 3.6.0's two jars."""
    java: str = "java"


class DecodeSettings(Section):
    beam: Annotated[Count, Field(le=1024)]
    batch_images: Count = 50


class ScoreSettings(Section):
    max_refs: Count | None = None


class PassSettings(Section):
    """How a training step is computed, and not what. Like the device, these are in no key."""

    micro_batch: Count | None = None
    """The most images in one pass."""
    compile: bool = False
    activation_checkpointing: bool = False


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

    @model_validator(mode="after")
    def _known_stage(self) -> Self:
        if self.stage not in self.phases:
            raise ValueError(f"stage {self.stage!r} is not one of {', '.join(self.phases)}")
        if self.phases[self.stage].pretraining:
            raise ValueError(f"stage {self.stage!r} is pretraining, which captions no images")
        return self

    def phases_to_run(self) -> dict[str, XePhase | ScstPhase]:
        """The recipe's phases, up to and including `stage`."""
        names = list(self.phases)
        return {name: self.phases[name] for name in names[: names.index(self.stage) + 1]}
