"""The settings of one stretch of training."""

from typing import Annotated, Literal, Self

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
