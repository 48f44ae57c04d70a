"""The model interface, which one trainer, one beam search and one ensemble rely on.

Shapes: B images, K captions or beams of each image, T words, N tokens of an image, V words known.
Captions are [B, K, T] word numbers that end in END and are filled with PAD. They hold no START.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple, Self, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import nll_loss

from bench.config.schema import Section
from bench.layers.packing import Packing


class Tokens(NamedTuple):
    """One input of a batch, padded to the image that has the most."""

    values: Tensor
    """[B, N, ...]"""
    mask: Tensor
    """[B, N], true where a token is real."""

    def map(self, function: Callable[[Tensor], Tensor]) -> "Tokens":
        """A function of vectors, applied to the real ones. Padding becomes zero."""
        packing = Packing(self.mask)
        return Tokens(packing.pad(function(packing.pack(self.values))), self.mask)

    def mean(self) -> Tensor:
        """[B, 1, D] over the real tokens, and zero for an image with none."""
        real = self.mask[..., None]
        return (self.values * real).sum(1, keepdim=True) / real.sum(1, keepdim=True).clamp(min=1)


Inputs = Mapping[str, Tokens]
State = list[Tensor]
"""Decoding state. Every tensor starts with [B, K], so that beam search can reorder it."""
Memory = TypeVar("Memory")


class Batch(NamedTuple):
    inputs: Inputs
    captions: Tensor
    caption_inputs: Inputs = {}
    """Tokens [B, K, N, ...] of each caption, which exist only in training."""
    smoothing: float = 0.0
    """The phase's label smoothing."""

    def cross_entropy(self, log_probs: Tensor, counted: Tensor | None = None) -> Tensor:
        """Of packed predictions [words, V], for each word of the batch. `counted` masks rows."""
        losses = nll_loss(log_probs, Packing(self.captions).pack(self.captions), reduction="none")
        if self.smoothing:  # that share of the target is spread over the other words
            others = (-log_probs.sum(1) - losses) / (log_probs.shape[1] - 1)
            losses = torch.lerp(losses, others, self.smoothing)
        return (losses if counted is None else losses * counted).mean()


@dataclass(frozen=True)
class Context:
    """What a model learns about the world when it is built."""

    vocabulary: int
    widths: Mapping[str, int]
    """The last axis of each input; for a graph, the number of its labels."""
    vit: nn.Module | None = None
    """The encoder of `pixels`, to be trained. When it is frozen, this is None and the model gets
    the encoder's cached output, `patches`, instead. `widths` has `patches` in both cases."""


class ModelSettings(Section, ABC):
    """The `model` section of a recipe."""

    @abstractmethod
    def inputs(self) -> tuple[str, ...]:
        """Their names. docs/models.md lists those that exist."""

    def optional_inputs(self) -> tuple[str, ...]:
        """Those to take when the user supplies them. `Context.widths` shows which came."""
        return ()

    def canonical(self) -> Self:
        """One spelling for settings that give the same model, so that it is trained once."""
        return self

    def unused_settings(self, inputs: Collection[str]) -> tuple[str, ...]:
        """Those that have no effect beside the other settings and these inputs of the run.

        A grid or a search over one of them is refused.
        """
        return ()


class Captioner(nn.Module, ABC, Generic[Memory]):
    """Built as `Model(settings, context)`. `Memory` is what `encode` hands to the rest: tensors
    that start with B, and plain values, in any nesting of lists, tuples and dictionaries."""

    Settings: ClassVar[type[ModelSettings]]

    @abstractmethod
    def encode(self, inputs: Inputs) -> Memory:
        """All work that depends on the image alone. It runs once for each image."""

    @abstractmethod
    def log_probs(self, memory: Memory, captions: Tensor) -> Tensor:
        """The decoding distribution, teacher-forced, with no row for padding: [words, V].

        Row i is the prediction of `captions[captions != PAD][i]` from the words before it.
        """

    @abstractmethod
    def init_state(self, memory: Memory) -> State:
        """The state before the first word, with K = 1."""

    @abstractmethod
    def step(self, memory: Memory, state: State, words: Tensor) -> tuple[Tensor, State]:
        """The same distribution, [B, K, V], after `words` [B, K]. The first word is START."""

    def loss(self, batch: Batch, phase: str, progress: float) -> dict[str, Tensor]:
        """Named terms to be summed, `progress` epochs into the recipe's `phase`.

        Each is a total divided by the batch's number of words, so that parts of a batch add up.
        """
        log_probs = self.log_probs(self.encode(batch.inputs), batch.captions)
        return {"xe": batch.cross_entropy(log_probs)}

    def attention_maps(self, inputs: Inputs, captions: Tensor) -> Tensor | None:
        """Where the model looks to predict each word: packed [words, cells] of a square grid."""
        return None

    def diagnostics(self, inputs: Inputs) -> dict[str, Tensor]:
        """Named figures [B] whose means are reported beside the scores."""
        return {}
