"""The model interface, which one trainer, one beam search and one ensemble rely on.

Shapes: B images, K captions or beams of each image, T words, N tokens of an image, V words known.
Captions are [B, K, T] word numbers that end in END and are filled with PAD. They hold no START.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple, Self, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import nll_loss

from bench.config.schema import Section
from bench.layers.packing import Packing
from bench.layers.pretrained import LanguageModel


class Tokens(NamedTuple):
    """One input of a batch, padded to the image that has the most."""

    values: Tensor
    """[B, N, ...]"""
    mask: Tensor
    """[B, N], true where a token is real."""

    def map(self, function: Callable[[Tensor], Tensor]) -> "Tokens":
        """Apply a function of vectors to the real tokens. Padding becomes zero."""
        packing = Packing(self.mask)
        mapped = function(packing.pack(self.values))
        return Tokens(packing.pad(mapped), self.mask)

    def mean(self) -> Tensor:
        """Return the mean [B, 1, D] of the real tokens, which is zero for an image with none."""
        real = self.mask[..., None]
        total = (self.values * real).sum(1, keepdim=True)
        count = real.sum(1, keepdim=True)
        return total / count.clamp(min=1)


Inputs = Mapping[str, Tokens]
"""The inputs of a batch of images, by name."""

State = list[Tensor]
"""Decoding state. Every tensor starts with [B, K], so that beam search can reorder it."""

Memory = TypeVar("Memory")


class Batch(NamedTuple):
    """The images and captions of one training pass."""

    inputs: Inputs
    captions: Tensor
    """[B, K, T]"""
    caption_inputs: Inputs = {}
    """Tokens [B, K, N, ...] of each caption, which exist only in training."""
    smoothing: float = 0.0
    """The phase's label smoothing."""
    predicted: list[Tensor] | None = None
    """If the phase has further losses, `cross_entropy` keeps its predictions here for them."""

    def cross_entropy(self, log_probs: Tensor, counted: Tensor | None = None) -> Tensor:
        """Return the mean cross-entropy of packed predictions [words, V] against the captions.

        Words for which `counted` [words] is false add no loss, but still count in the divisor.
        """
        if self.predicted is not None:
            self.predicted.append(log_probs)
        targets = Packing(self.captions).pack(self.captions)  # [words]
        losses = nll_loss(log_probs, targets, reduction="none")
        if self.smoothing:
            # That share of the target's probability is spread evenly over the other words.
            other_words = log_probs.shape[1] - 1
            loss_of_others = (-log_probs.sum(1) - losses) / other_words
            losses = torch.lerp(losses, loss_of_others, self.smoothing)
        if counted is not None:
            losses = losses * counted
        return losses.mean()


@dataclass(frozen=True)
class Context:
    """What a model learns about the world when it is built."""

    vocabulary: int
    """The number of known words, V."""
    widths: Mapping[str, int]
    """The size of each input's last axis. For a graph, it is the number of its labels."""
    vit: nn.Module | None = None
    """The encoder of `pixels`, to be trained. When it is frozen, this is None and the model gets
    the encoder's cached output, `patches`, instead. `widths` has `patches` in both cases."""
    word_prior: bool = False
    """Whether `vocabulary.prior` is set, for which the output layer needs a bias."""
    words: Sequence[str] = ()
    """The known words or subwords, by their numbers."""
    language_model: LanguageModel | None = None
    """The pretrained decoder, for a model that has `language_model` among its inputs."""


class ModelSettings(Section, ABC):
    """The `model` section of a recipe."""

    @abstractmethod
    def inputs(self) -> tuple[str, ...]:
        """Return the names of the inputs that the model needs. docs/models.md lists them all."""

    def optional_inputs(self) -> tuple[str, ...]:
        """Return the names of the inputs that the model takes when the user supplies them.

        `Context.widths` shows which of them came.
        """
        return ()

    def canonical(self) -> Self:
        """Return one spelling for all settings that give this model, so that it is trained once."""
        return self

    def unused_settings(self, inputs: Collection[str]) -> tuple[str, ...]:
        """Return the settings that have no effect, given the others and the run's inputs.

        A grid or a search over one of them is refused.
        """
        return ()


class Captioner(nn.Module, ABC, Generic[Memory]):
    """The base of every model. A model is built as `Model(settings, context)`.

    `Memory` is what `encode` hands to the other methods. It may hold tensors that start with B,
    and plain values, in any nesting of lists, tuples and dictionaries.
    """

    Settings: ClassVar[type[ModelSettings]]

    @abstractmethod
    def encode(self, inputs: Inputs) -> Memory:
        """Do all the work that depends on the image alone. This runs once for each image."""

    @abstractmethod
    def log_probs(self, memory: Memory, captions: Tensor) -> Tensor:
        """Return teacher-forced log-probabilities [words, V], with no row for padding.

        Row i is the prediction of `captions[captions != PAD][i]` from the words before it.
        """

    @abstractmethod
    def init_state(self, memory: Memory) -> State:
        """Return the state before the first word, with K = 1."""

    @abstractmethod
    def step(self, memory: Memory, state: State, words: Tensor) -> tuple[Tensor, State]:
        """Return the log-probabilities [B, K, V] of the word after `words`, and the new state.

        `words` is [B, K], and START at the first step. The distribution is that of `log_probs`.
        """

    def loss(self, batch: Batch, phase: str, progress: float) -> dict[str, Tensor]:
        """Return the named terms of the loss, `progress` epochs into the recipe's `phase`.

        The trainer sums them. Each must be a total divided by the batch's number of words, so that
        the parts of a batch add up.
        """
        memory = self.encode(batch.inputs)
        log_probs = self.log_probs(memory, batch.captions)
        return {"xe": batch.cross_entropy(log_probs)}

    def attention_maps(self, inputs: Inputs, captions: Tensor) -> Tensor | None:
        """Return where the model looks to predict each word, or None if it cannot show that.

        The maps are packed, [words, cells], over the cells of a square grid.
        """
        return None

    def diagnostics(self, inputs: Inputs) -> dict[str, Tensor]:
        """Return named values [B], whose means are reported beside the scores."""
        return {}
