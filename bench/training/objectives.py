"""What a phase optimises, and in which order it sees the data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bench.config.phases import ScstPhase, XePhase
from bench.data.padding import pad_rows, stack_padded
from bench.data.vocabulary import Vocabulary
from bench.decoding.beam import beam_search, best_captions
from bench.decoding.policy import Policy
from bench.decoding.sampling import emittable, sample
from bench.device import to_device
from bench.layers import Batch, Captioner, Inputs, Packing, Tokens
from bench.layers.packing import send
from bench.scoring.reward import CiderReward
from bench.storage.keys import derived_seed


@dataclass(frozen=True)
class TrainingText:
    references: Sequence[Sequence[str]]
    """The tokenized captions of each training image."""
    vocabulary: Vocabulary
    max_words: int
    per_caption: Mapping[str, Callable[[int], Sequence[NDArray[Any]]]] = field(default_factory=dict)
    """Training-only inputs by name: for an image, the tokens of each of its captions."""


class Item(NamedTuple):
    """A training image, by its place in `TrainingText`, and which of its captions to learn."""

    image: int
    captions: Sequence[int] = ()


class Part(NamedTuple):
    """Which images of a batch of `images` one pass takes. All parts start from the same seed."""

    start: int
    stop: int
    images: int

    def own_dropout(self) -> None:
        if self.start:
            torch.manual_seed(derived_seed(torch.initial_seed(), self.start))


class Objective(Protocol):
    def batches(self, rng: np.random.Generator) -> list[list[Item]]:
        """One epoch. Its length does not depend on the generator."""

    def size(self, items: Sequence[Item]) -> int:
        """What the loss is a mean over, counted."""

    def __call__(
        self,
        model: Captioner[Any],
        inputs: Inputs,
        items: Sequence[Item],
        progress: float,
        part: Part | None = None,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss, and figures for the log."""


def objective_for(name: str, phase: XePhase | ScstPhase, text: TrainingText) -> Objective:
    if isinstance(phase, XePhase):
        return CrossEntropy(name, phase, text)
    return SelfCritical(phase, text)


def _shuffled_batches(items: list[Item], size: int, rng: np.random.Generator) -> list[list[Item]]:
    order = rng.permutation(len(items))
    return [[items[i] for i in order[start : start + size]] for start in range(0, len(items), size)]


@dataclass(frozen=True)
class CrossEntropy:
    """An epoch sees every caption once. Captions of one image in a batch share its encoding."""

    name: str
    phase: XePhase
    text: TrainingText

    def batches(self, rng: np.random.Generator) -> list[list[Item]]:
        group, items = self.phase.captions_per_image, []
        for image, captions in enumerate(self.text.references):
            order = rng.permutation(len(captions)).tolist()
            items += [Item(image, order[i : i + group]) for i in range(0, len(order), group)]
        return _shuffled_batches(items, self.phase.batch_captions // group, rng)

    def size(self, items: Sequence[Item]) -> int:
        text = self.text
        captions = (text.references[image][i] for image, chosen in items for i in chosen)
        return sum(min(len(caption.split()) + 1, text.max_words) for caption in captions)

    def captions(self, items: Sequence[Item]) -> Tensor:
        text = self.text
        groups = [[text.references[image][i] for i in chosen] for image, chosen in items]
        rows = [pad_rows([text.vocabulary.encode(c, text.max_words) for c in g]) for g in groups]
        return torch.from_numpy(stack_padded(rows))

    def __call__(
        self,
        model: Captioner[Any],
        inputs: Inputs,
        items: Sequence[Item],
        progress: float,
        part: Part | None = None,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        if part:
            part.own_dropout()
        device = next(model.parameters()).device
        extra = {name: _chosen(read, items, device) for name, read in self.text.per_caption.items()}
        batch = Batch(inputs, send(self.captions(items), device), extra, self.phase.label_smoothing)
        terms = model.train().loss(batch, self.name, progress)
        return torch.stack(list(terms.values())).sum(), terms


def _chosen(
    read: Callable[[int], Sequence[NDArray[Any]]], items: Sequence[Item], device: torch.device
) -> Tokens:
    """[B, K, N, ...] for the captions that a batch learns."""
    images = [(read(image), chosen) for image, chosen in items]
    groups = [[arrays[i] for i in chosen] for arrays, chosen in images]
    values = stack_padded([stack_padded(group) for group in groups])
    mask = stack_padded([stack_padded([np.ones(len(a), bool) for a in group]) for group in groups])
    return Tokens(to_device(torch.from_numpy(values), device), send(torch.from_numpy(mask), device))


class SelfCritical:
    """SCST. Captions are decoded without gradients, then scored in one teacher-forced pass.

    Dropout is off unless the phase asks for it, so the gradient is that of the very distribution
    that produced the captions.
    """

    def __init__(self, phase: ScstPhase, text: TrainingText) -> None:
        self.phase, self.text = phase, text
        self.reward = CiderReward(text.references, text.vocabulary)

    def batches(self, rng: np.random.Generator) -> list[list[Item]]:
        items = [Item(image) for image in range(len(self.text.references))]
        return _shuffled_batches(items, self.phase.batch_images, rng)

    def size(self, items: Sequence[Item]) -> int:
        return len(items)

    def __call__(
        self,
        model: Captioner[Any],
        inputs: Inputs,
        items: Sequence[Item],
        progress: float,
        part: Part | None = None,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        phase, max_words = self.phase, self.text.max_words
        with torch.set_grad_enabled(not phase.dropout):
            memory = model.eval().encode(inputs)
        policy = Policy([(model, memory)], inputs)
        sampled = phase.baseline != "beam_mean"
        if sampled:
            captions = sample(
                policy, phase.samples, max_words, (part.start, part.images) if part else None
            )
        else:
            captions = beam_search(policy, phase.samples, max_words).captions

        decoded = captions.cpu()
        rewards = self._rewards(items, decoded)  # [B, K]
        if phase.baseline == "greedy":
            baseline = self._rewards(items, best_captions(policy, 1, max_words)[:, None])
        elif phase.baseline == "beam_mean":  # FPDT's Eq. 10
            baseline = rewards.mean(1, keepdim=True)
        else:
            baseline = (rewards.sum(1, keepdim=True) - rewards) / (phase.samples - 1)

        if phase.dropout:
            if part:
                part.own_dropout()
            memory = model.train().encode(inputs)
        captions = send(decoded, captions.device)
        log_probs, packing = model.log_probs(memory, captions), Packing(captions)
        words = packing.pack(captions[..., None])
        chosen = (emittable(log_probs) if sampled else log_probs).gather(1, words)
        advantages = to_device(rewards - baseline, captions.device)
        loss = -(advantages * packing.pad(chosen).sum((2, 3))).mean()
        return loss, {"reward": to_device(100 * rewards.mean(), captions.device)}

    def _rewards(self, items: Sequence[Item], captions: Tensor) -> Tensor:
        rewards = self.reward([item.image for item in items], captions.cpu().numpy())
        return torch.from_numpy(rewards).float()
