"""The settings of a run, apart from those of its model, which stand beside the model.

Each optional field also has an original value, in `originals.py`.
"""

from enum import Enum
from math import isfinite
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, JsonValue, model_validator
from pydantic.fields import FieldInfo

from bench.config.schema import (
    MAPPED,
    Count,
    Positive,
    Section,
    Share,
    Whole,
    check_multiple,
    flatten,
)

Split = Literal["train", "val", "test"]
Precision = Literal["bf16", "float32"]
PrecisionSetting = Literal["auto", "bf16", "float32"]
Resolution = Annotated[int, Field(ge=32, le=2048, strict=True)]
NonNegative = Annotated[float, Field(ge=0, strict=True)]
Augmentation = Literal["crop", "flip", "colour", "randaugment"]
Beta = Annotated[Share, Field(lt=1)]

DEMO = "demo"
AUTHORS = "authors"
"""The stage of a run whose weights were imported."""

VIT_SOURCES = {
    "scratch": None,
    "vit21k": "google/vit-base-patch16-224-in21k",
    "vit21k+2012": "google/vit-base-patch16-224",
}


class Role(Enum):
    """What a setting is for. A field that names none is part of the method."""

    METHOD = "decides what is learnt"
    USE = "decides what a trained model says"
    SCORING = "decides how captions are scored"
    SEED = "picks one of the method's runs"
    DATASET = "says which dataset it is"
    LAYOUT = "says how the files at `data.path` are read"
    INPUT_FILE = "says where an input of the images is"
    TRAINING_FILE = "says where an input of the training captions is"
    COMPUTATION = "says how the work is done"

    @property
    def is_in_papers(self) -> bool:
        """Whether a paper states it, so that another value departs from the paper."""
        return self in (Role.METHOD, Role.USE, Role.SCORING)

    @property
    def is_fixed_by_training(self) -> bool:
        return self in (Role.METHOD, Role.SEED, Role.TRAINING_FILE)

    @property
    def is_of_data(self) -> bool:
        """Whether all rows of a table share it, so that their scores compare."""
        return self in (Role.DATASET, Role.LAYOUT, Role.SCORING)

    @property
    def sets_runs_apart(self) -> bool:
        """Whether two runs that differ in it are two methods, which a search may choose from."""
        return not self.is_of_data and self not in (Role.SEED, Role.COMPUTATION)


def _checked_terms(terms: dict[str, Any]) -> dict[str, Any]:
    """Return each term as its weight alone or, if it has settings, as those with its `weight`."""
    checked = {}
    for name, term in terms.items():
        settings = dict(term) if isinstance(term, dict) else {"weight": term}
        weight = settings.pop("weight", 1.0)
        if type(weight) not in (int, float) or not isfinite(weight):
            raise ValueError(
                f"{name} needs a number for its weight, as in {{CIDEr: 1, BLEU-4: 0.5}}"
            )
        checked[name] = {"weight": float(weight), **settings} if settings else float(weight)
    return checked


Terms = Annotated[dict[str, JsonValue], Field(max_length=32), AfterValidator(_checked_terms)]
"""Rewards or losses by name."""


def weighted(terms: Terms) -> dict[str, tuple[float, dict[str, Any]]]:
    """Return the weight and the settings of each term that counts, in the order of their names."""
    found = {}
    for name in sorted(terms):
        term = terms[name]
        settings: dict[str, Any] = dict(term) if isinstance(term, dict) else {"weight": term}
        weight = settings.pop("weight")
        if weight:
            found[name] = (weight, settings)
    return found


class Phase(Section):
    """One stretch of training with its own optimizer, schedule and stopping rule."""

    epochs: Count
    """The most epochs."""
    lr: Positive
    """The learning rate."""
    encoder_lr: Positive | None = None
    """That of a trained ViT. The default is [one that it bears](training.md#fine-tuning)."""
    frozen_epochs: Whole = 0
    """Such a ViT stays frozen for so many epochs first."""
    augment: tuple[Augmentation, ...] = ()
    """[Changes](training.md#augmentation) to the photos that such a ViT is trained on."""
    optimizer: Literal["adam", "adamw", "radam"] = "adam"
    weight_decay: NonNegative = 0.0
    """Spares norms and biases. It is decoupled in `adamw`, and else an L2 penalty."""
    betas: tuple[Beta, Beta] = (0.9, 0.999)
    """The optimizer's."""
    epsilon: Positive = 1e-8
    """The optimizer's."""
    warmup_epochs: Whole = 0
    """A linear warm-up of the rate."""
    warmup_steps: Whole = 0
    """The same in steps."""
    inverse_sqrt: bool = False
    """With `warmup_steps`, this is Noam's schedule, and `lr` its peak."""
    schedule: Literal["steps", "cosine"] = "steps"
    """`cosine` falls to 0 after the warm-up, in place of `inverse_sqrt` and both decays."""
    decay: tuple[tuple[Count, Positive], ...] = ()
    """Pairs of an epoch and a factor. From that epoch on, the rate is `lr` times the factor."""
    decay_every: tuple[Count, Positive] | None = None
    """A number of epochs, and the factor that the rate is multiplied by after each such stretch."""
    clip_norm: Positive | None = None
    """Clips the gradient's norm."""
    clip_value: Positive | None = None
    """Clips each of its values."""
    patience: Count | None = None
    """Stops after so many epochs without a new best validation CIDEr."""
    patience_after_decay: bool = False
    """Counts only the epochs from the last of `decay` on, so that no run misses a planned drop."""
    select: Literal["best", "last"] = "best"
    """Which epoch is kept, by validation CIDEr."""
    val_beam: Annotated[Count, Field(le=1024)] = 1
    """The beam of validation. It is apart from `decode.beam`, which so retrains nothing."""
    pretraining: bool = False
    """The model cannot caption images yet, so the phase is not validated and is no `stage`."""
    losses: Terms = MAPPED["losses"]
    """The weights of [further losses](training.md#a-loss)."""

    @property
    def first_patient_epoch(self) -> int:
        """The first epoch that counts toward `patience`. The very first is always a best one."""
        drops = [self.epochs] if self.schedule == "cosine" else [epoch for epoch, _ in self.decay]
        return max([2, *drops]) if self.patience_after_decay else 2

    def keyed(self, *without: str) -> dict[str, Any]:
        """Leave out what changes nothing. The terms of `MAPPED` have keys of their own."""
        idle = list(MAPPED)
        can_stop = self.patience is not None and 1 + self.patience < self.epochs
        if not can_stop or self.first_patient_epoch == 2:
            idle.append("patience_after_decay")
        if self.schedule == "cosine":
            idle += ["inverse_sqrt", "decay", "decay_every"]
        return super().keyed(*idle, *without)

    @model_validator(mode="after")
    def _check_schedule_and_selection(self) -> Self:
        if self.frozen_epochs > self.epochs:
            raise ValueError(f"frozen_epochs {self.frozen_epochs} is above epochs {self.epochs}")
        if self.inverse_sqrt and not self.warmup_steps:
            raise ValueError("inverse_sqrt needs warmup_steps")
        if self.pretraining and (self.patience or self.select == "best"):
            raise ValueError("pretraining is not validated, so it takes select: last, no patience")
        return self


class XePhase(Phase):
    """A phase that minimises the cross-entropy of the reference captions."""

    objective: Literal["xe"]
    batch_captions: Count
    """The batch size."""
    captions_per_image: Count = 5
    """How many of a batch's captions are of each image."""
    label_smoothing: Share = 0.0
    """The share of each target's probability that goes to the other words."""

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
    """The batch size."""
    baseline: Literal["greedy", "beam_mean", "leave_one_out"]
    """The subtracted reward: the greedy caption's, the beams' mean, or the other samples' mean."""
    samples: Annotated[Count, Field(le=1024)]
    """The samples or beams for each image."""
    reward: Terms = MAPPED["reward"]
    """The weights of [metrics and rewards](training.md#a-reward)."""
    reward_end: bool = True
    """Whether CIDEr's reward counts the end token as a word, which penalises bad endings."""
    dropout: bool = False
    """Uses dropout in the pass that computes the gradient."""
    mean_over: Literal["captions", "words"] = "captions"
    """What the batch's summed loss is divided by. It matters where gradients are clipped."""

    @model_validator(mode="after")
    def _check_enough_samples(self) -> Self:
        if not weighted(self.reward):
            raise ValueError("the reward needs a term whose weight is not 0")
        if self.baseline != "greedy" and self.samples < 2:
            raise ValueError(f"the {self.baseline} baseline needs samples of 2 or more")
        return self


class DataSettings(Section):
    """Where the dataset is, and how much of it is used."""

    path: Annotated[str, Role.DATASET]
    """The [dataset](data.md), or `demo` for generated scenes."""
    images: Annotated[str | None, Role.LAYOUT] = None
    """The folder of the images, if it is not near the captions."""
    skip_bad_images: Annotated[bool, Role.DATASET] = False
    """Leaves out missing and broken images, and records which."""
    without_images: Annotated[bool, Role.DATASET] = False
    """Looks for no image files, when every input is imported."""
    train_images: Count | None = None
    """Trains on a fixed sample of so many. The other splits stay whole."""
    demo_images: Annotated[tuple[Count, Count, Count], Role.DATASET] = (400, 100, 100)
    """The sizes of the demo's splits."""
    image_column: Annotated[str | None, Role.LAYOUT] = None
    """A table's [column](data.md#columns), if it has no usual name."""
    caption_column: Annotated[str | None, Role.LAYOUT] = None
    """Likewise."""
    split_column: Annotated[str | None, Role.LAYOUT] = None
    """Likewise."""
    caption_separator: Annotated[str | None, Field(min_length=1), Role.LAYOUT] = None
    """The text between captions that share a cell."""
    default_split: Annotated[Split | None, Role.LAYOUT] = None
    """The split of all images, if the dataset names none. Otherwise they get a seeded split."""
    as_is: Annotated[bool, Role.LAYOUT] = False
    """Goes on in spite of the dataset's [doubts](metrics.md#doubts)."""


class VocabularySettings(Section):
    """Which words a model knows, and how long a caption may be."""

    min_count: Count = 5
    """How often a word must occur."""
    max_words: Annotated[Count, Field(le=256)] = 20
    """The longest caption, up to 256. With a tokenizer it counts subwords."""
    tokenizer: str | None = None
    """A hub id or a folder, whose [subwords](training.md#subwords) replace the training words."""
    prior: bool = False
    """Starts the output bias at the words' log frequencies, or a short schedule can stall there."""

    def keyed(self, *without: str) -> dict[str, Any]:
        """A tokenizer is in the keys by its file, and not by its name."""
        idle = ["tokenizer", "min_count"] if self.tokenizer else ["tokenizer"]
        return super().keyed(*idle, *without)


class VitSettings(Section):
    """The ViT that encodes pixels. A frozen one runs once, and its output is stored."""

    pretrain: str
    """`scratch`, `vit21k`, `vit21k+2012`, or [any other encoder](extending.md#an-encoder)."""
    random: bool = False
    """Takes only that encoder's architecture, and starts it from random weights."""
    resolution: Resolution
    """In pixels, from 32 to 2048. For the paper's three sources, a multiple of 16."""
    frozen: bool = False
    """Caches the ViT's output. Otherwise it is [fine-tuned](training.md#fine-tuning)."""
    dropout: Share = 0.0
    """While it is trained: on its input tokens, its sublayers' outputs and inside its MLPs."""

    @property
    def is_random(self) -> bool:
        return self.random or self.pretrain == "scratch"

    def bearable_lr(self, objective: str) -> float:
        """Return the highest rate at which the ViT trains, unless the user names one.

        The paper's ViTs and timm's supervised ones bear more than DINOv2, which is the most
        delicate that was measured, and so sets the rate of all others. SCST's gradient is noisier.
        """
        is_sturdy = self.random or self.pretrain in VIT_SOURCES or ".augreg" in self.pretrain
        if objective == "scst":
            return 1e-5 if is_sturdy else 1e-6
        return 5e-5 if is_sturdy else 5e-6

    @model_validator(mode="after")
    def _check_whole_patches(self) -> Self:
        if self.pretrain in VIT_SOURCES and self.resolution % 16:
            raise ValueError(f"resolution {self.resolution} is not a multiple of the patch size 16")
        return self


class DetectorSettings(Section):
    """The detector that supplies the grid and the regions, and which regions are kept."""

    weights: str = "facebook/detr-resnet-50"
    """A DETR on the hub or in a folder."""
    backbone: str | None = None
    """A timm CNN whose map gives the grid and the regions. The boxes stay the detector's."""
    resolution: Resolution = 384
    """The side of the square that the detector sees."""
    min_score: Share = 0.2
    """The confidence that a box needs."""
    min_regions: Whole = 10
    """The fewest boxes of an image."""
    max_regions: Count = 50
    """The most."""

    @model_validator(mode="after")
    def _check_region_limits(self) -> Self:
        if self.min_regions > self.max_regions:
            raise ValueError("min_regions is above max_regions")
        return self


class ImportedSettings(Section):
    """Feature files that replace the detector. The others override `path` for one input."""

    path: Annotated[str | None, Role.INPUT_FILE] = None
    """[Feature files](data.md#feature-files) that replace the detector."""
    grid: Annotated[str | None, Role.INPUT_FILE] = None
    """The same for one input."""
    regions: Annotated[str | None, Role.INPUT_FILE] = None
    """Likewise."""
    boxes: Annotated[str | None, Role.INPUT_FILE] = None
    """Likewise."""
    max_regions: Count = 50
    """The most regions of an image."""
    unreadable: Annotated[tuple[str, ...], Role.USE] = ()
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

    images: Annotated[str | None, Role.INPUT_FILE] = None
    predicates: Annotated[Count, Field(le=1000)] = 20
    captions: Annotated[str | None, Role.TRAINING_FILE] = None


class SpiceSettings(Section):
    """Where the programs that SPICE needs are installed."""

    corenlp: str
    """The folder of CoreNLP 3.6.0's two jars."""
    java: str = "java"


class ChairSettings(Section):
    """The files that CHAIR needs."""

    objects: str
    """COCO's instances file."""
    synonyms: str = "data/chair/synonyms.txt"
    """The authors' word list, where `bench data download chair` puts it."""


class DecodeSettings(Section):
    """How a trained model captions a split."""

    beam: Annotated[Count, Field(le=1024), Role.USE]
    """The beam's width."""
    batch_images: Annotated[Count, Role.COMPUTATION] = 50
    """Images that are decoded together. It changes no caption."""
    length_penalty: Annotated[float, Field(ge=-10, le=10, strict=True), Role.USE] = 0.0
    """Divides a caption's log-probability by its length to this power. Above 0 lengthens."""
    no_repeat_ngram: Annotated[Whole, Role.USE] = 0
    """No run of so many words may occur twice."""
    min_words: Annotated[Whole, Field(le=256), Role.USE] = 0
    """The shortest caption."""
    max_words: Annotated[Count | None, Field(le=256), Role.USE] = None
    """The longest, if it is not `vocabulary.max_words`."""
    temperature: Annotated[Annotated[float, Field(ge=0.01, strict=True)] | None, Role.USE] = None
    """Draws each word at this temperature, in place of the beam search."""
    top_p: Annotated[Positive, Field(le=1), Role.USE] = 1.0
    """Below 1, draws it from the likeliest words that have this much probability."""
    seed: Annotated[Whole, Role.USE] = 0
    """Of those draws."""

    @property
    def is_sampled(self) -> bool:
        return self.temperature is not None or self.top_p < 1

    def unused(self) -> dict[str, str]:
        """Return the settings that change no caption, each with the reason."""
        if self.is_sampled:
            return dict.fromkeys(("beam", "length_penalty"), "the captions are sampled")
        unused = {"seed": "nothing is sampled. Add --set decode.temperature=1"}
        if self.beam == 1:
            unused["length_penalty"] = "a beam of 1 has no captions to choose from"
        return unused

    def keyed(self, *without: str) -> dict[str, Any]:
        return super().keyed(*self.unused(), *without)


class ScoreSettings(Section):
    """How captions are scored against their references."""

    max_refs: Annotated[Count | None, Role.SCORING] = None
    """Takes each image's first N references, and not all."""


class AuthorsSettings(Section):
    """Where an imported run's weights came from. Only `bench import-run` writes this."""

    checkpoint: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
    file: str
    checksum: str
    notes: tuple[str, ...] = ()


class PassSettings(Section):
    """How the work is computed. These are in no key, but for a precision that is asked for."""

    precision: Annotated[PrecisionSetting, Role.COMPUTATION] = "auto"
    """Of [extraction, training and decoding](speed.md#precision)."""
    micro_batch: Annotated[Count | None, Role.COMPUTATION] = None
    """The most images in one pass. [Gradients accumulate](clusters.md#gradient-accumulation)."""
    compile: Annotated[bool, Role.COMPUTATION] = False
    """Compiles the Transformer layers, [on a GPU](speed.md#on-a-gpu)."""
    activation_checkpointing: Annotated[bool, Role.COMPUTATION] = False
    """Computes their activations again in the backward pass, to save memory."""
    loader_workers: Annotated[Whole | None, Field(le=256), Role.COMPUTATION] = None
    """The processes that read batches ahead. By default up to 8 beside a GPU, and none on a CPU."""


class RunSettings(PassSettings):
    """Everything that defines a run. The model's own `Settings` class checks `model`."""

    seed: Annotated[Whole, Role.SEED] = 0
    """Of the initial weights, the order of batches, dropout and sampling."""
    stage: str
    """The last phase to run: `xe` (cross-entropy) or `scst` (self-critical training)."""
    start_from: str | None = None
    """A run whose [weights and words](training.md#starting-from-a-run) training starts with."""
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

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        longest = self.decode.max_words or self.vocabulary.max_words
        if self.decode.min_words > longest:
            raise ValueError(f"decode.min_words is above the longest caption, {longest}")
        return self

    def phases_to_run(self) -> dict[str, XePhase | ScstPhase]:
        """Return the recipe's phases, up to and including `stage`."""
        if self.authors:
            return {}
        names = list(self.phases)
        last = names.index(self.stage)
        return {name: self.phases[name] for name in names[: last + 1]}

    def flat(self) -> dict[str, Any]:
        """Return every setting by its dotted name, as JSON has it."""
        return flatten(self.model_dump(mode="json"))

    def used(self) -> dict[str, Any]:
        """Return them without those of the phases that are not run."""
        idle = self.phases.keys() - self.phases_to_run().keys()
        return flatten(self.model_dump(mode="json", exclude={"phases": idle}))


def role_of(dotted: str) -> Role:
    """Return what a setting is for."""
    field = _field_of(dotted)
    roles = [each for each in field.metadata if isinstance(each, Role)] if field else []
    return roles[0] if roles else Role.METHOD


def takes_text(dotted: str) -> bool:
    """Tell whether a setting holds a path or a name, so that a typed `2017` stays text."""
    field = _field_of(dotted)
    return field is not None and field.annotation in (str, str | None)


def _field_of(dotted: str) -> FieldInfo | None:
    """Return the field that declares a setting, unless it is a model's or a phase's."""
    section, _, name = dotted.partition(".")
    field = RunSettings.model_fields.get(section)
    if field is None or not name:
        return field
    for schema in (field.annotation, *get_args(field.annotation)):
        if isinstance(schema, type) and issubclass(schema, Section):
            return schema.model_fields.get(name)
    return None
