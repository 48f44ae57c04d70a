"""What a workspace's own rewards and losses derive from.

The keyword arguments of a subclass's constructor are its settings. They belong to the phase that
names it, so changing one trains no earlier phase again.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from bench.layers.interface import Captioner, Inputs


class Reward(ABC):
    """A term of SCST's reward. It is defined in a file of `rewards/`."""

    name: ClassVar[str] = ""
    """What `scst.reward` calls it, if not as its class is called."""
    needs_photos: ClassVar[bool] = False
    """Whether `per_image` also gets `photos`, which is the file of each candidate's image."""

    @abstractmethod
    def per_image(
        self, candidates: Sequence[str], references: Sequence[Sequence[str]]
    ) -> Sequence[float]:
        """Return each candidate's reward. An image comes once for each of its captions."""


class Predicted(NamedTuple):
    """What a model has predicted of a batch's captions: the references in XE, its own in SCST."""

    log_probs: Tensor
    """[words, V]"""
    targets: Tensor
    """[words]: the number of the word that each row is the prediction of."""
    captions: Tensor
    """[B, K, T], which has the targets with padding."""
    words: Sequence[str]
    """The vocabulary, by the words' numbers."""
    model: Captioner[Any]
    inputs: Inputs


class Loss(ABC):
    """A further term of a phase's loss. It is defined in a file of `losses/`."""

    name: ClassVar[str] = ""
    """What a phase's `losses` calls it, if not as its class is called."""

    @abstractmethod
    def per_word(self, predicted: Predicted) -> Tensor:
        """Return each word's loss, [words]. The trainer adds them up as it does its own."""
