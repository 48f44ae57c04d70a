"""The settings of a run, apart from those of its model, which stand beside the model.

A field's default is part of the stored formats: keys leave out values that equal their default,
so that a new setting changes no key. Never change a default; change the recipe instead.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from bench.errors import UserError, unknown

Split = Literal["train", "val", "test"]
Count = Annotated[int, Field(ge=1, strict=True)]
Whole = Annotated[int, Field(ge=0, strict=True)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Positive = Annotated[float, Field(gt=0, strict=True)]
Resolution = Annotated[int, Field(ge=32, le=2048, strict=True)]

DEMO = "demo"
VIT_SOURCES = {
    "scratch": None,
    "vit21k": "google/vit-base-patch16-224-in21k",
    "vit21k+2012": "google/vit-base-patch16-224",
}


class Section(BaseModel):
    """A group of settings that refuses unknown names."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    def keyed(self, *without: str) -> dict[str, Any]:
        """What goes into a key."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude=set(without))


class DataSettings(Section):
    path: str
    images: str | None = None
    skip_bad_images: bool = False
    without_images: bool = False
    train_images: Count | None = None
    demo_images: tuple[Count, Count, Count] = (400, 100, 100)


class VocabularySettings(Section):
    min_count: Count = 5
    max_words: Annotated[Count, Field(le=256)] = 20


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


class SpiceSettings(Section):
    corenlp: str
    """The folder of CoreNLP 3.6.0's two jars."""
    java: str = "java"


class Phase(Section):
    """One stretch of training with its own optimizer, schedule and stopping rule."""

    epochs: Count
    lr: Positive
    warmup_epochs: Whole = 0
    warmup_steps: Whole = 0
    decay: tuple[tuple[Count, Positive], ...] = ()
    clip_norm: Positive | None = None
    patience: Count | None = None
    select: Literal["best", "last"] = "best"
    val_beam: Annotated[Count, Field(le=1024)] = 1


class XePhase(Phase):
    objective: Literal["xe"]
    batch_captions: Count
    captions_per_image: Count = 5

    @model_validator(mode="after")
    def _whole_images(self) -> Self:
        if self.batch_captions % self.captions_per_image:
            raise ValueError("batch_captions must be a multiple of captions_per_image")
        return self


class ScstPhase(Phase):
    objective: Literal["scst"]
    batch_images: Count
    baseline: Literal["greedy", "beam_mean", "leave_one_out"]
    samples: Annotated[Count, Field(le=1024)]
    dropout: bool = False

    @model_validator(mode="after")
    def _enough_samples(self) -> Self:
        if self.baseline != "greedy" and self.samples < 2:
            raise ValueError(f"the {self.baseline} baseline needs samples of 2 or more")
        return self


class DecodeSettings(Section):
    beam: Annotated[Count, Field(le=1024)]
    batch_images: Count = 50


class ScoreSettings(Section):
    max_refs: Count | None = None


class RunSettings(Section):
    """Everything that defines a run. The model's own `Settings` class checks `model`."""

    seed: Whole = 0
    stage: str
    data: DataSettings
    vocabulary: VocabularySettings = VocabularySettings()
    vit: VitSettings | None = None
    detector: DetectorSettings | None = None
    imported: ImportedSettings = ImportedSettings()
    model: dict[str, Any] = {}
    phases: dict[str, Annotated[XePhase | ScstPhase, Field(discriminator="objective")]]
    decode: DecodeSettings
    score: ScoreSettings = ScoreSettings()

    @model_validator(mode="after")
    def _known_stage(self) -> Self:
        if self.stage not in self.phases:
            raise ValueError(f"stage {self.stage!r} is not one of {', '.join(self.phases)}")
        return self

    def phases_to_run(self) -> dict[str, XePhase | ScstPhase]:
        """The recipe's phases, up to and including `stage`."""
        names = list(self.phases)
        return {name: self.phases[name] for name in names[: names.index(self.stage) + 1]}


S = TypeVar("S", bound=BaseModel)


def validated(schema: type[S], values: Mapping[str, Any], where: str) -> S:
    """Check values against a schema, and word each fault for the user who typed it."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            # A phase's location names it twice: by its name, then by its objective.
            name = ".".join(dict.fromkeys(map(str, fault["loc"])))
            if fault["type"] == "extra_forbidden" and len(fault["loc"]) == 1:
                faults.append(str(unknown("name", name, schema.model_fields)).rstrip("."))
            elif fault["type"] in ("value_error", "missing"):
                message = fault["msg"].removeprefix("Value error, ")
                faults.append(f"{name}: {message}" if name else message)
            else:
                faults.append(f"{name}={fault['input']!r:.80}: {fault['msg']}")
        raise UserError(f"{where}: {'; '.join(faults)}") from None
