"""What a phase optimises, and in which order it sees the data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from bench.config.settings import ScstPhase, XePhase
from bench.data.vocabulary import Vocabulary, pad_rows, stack_padded
from bench.decoding.beam import beam_search, best_captions
from bench.decoding.policy import Policy
from bench.decoding.sampling import emittable, sample
from bench.errors import BenchError, UserError
from bench.launch.device import casting_once, to_device
from bench.layers import Batch, Captioner, Inputs, Packing, Tokens
from bench.layers.objectives import Loss, Predicted
from bench.layers.packing import send
from bench.store.keys import derived_seed
from bench.training.reward import MixedReward, TextReward

DIVISOR = "words"
"""The name of a statistic by whose mean, over the whole batch, the gradient is still to be divided.

How many words a batch has is not known until all its parts have drawn their captions.
"""


@dataclass(frozen=True)
class TrainingText:
    """The captions that a model learns from."""

    references: Sequence[Sequence[str]]
    """The tokenized captions of each training image."""
    vocabulary: Vocabulary
    max_words: int
    per_caption: Mapping[str, Callable[[int], Sequence[NDArray[Any]]]] = field(default_factory=dict)
    """Readers of training-only inputs, by name. Each gives an image's tokens for each caption."""
    photos: Sequence[Path] | None = None
    """The file of each training image, unless the dataset has none."""
    ids: Sequence[str] = ()


class FurtherLoss(NamedTuple):
    name: str
    weight: float
    source: Loss

    def __call__(self, predicted: Predicted) -> Tensor:
        """Return the weighted sum over the words."""
        losses = self.source.per_word(predicted)
        if not isinstance(losses, Tensor) or losses.shape != predicted.targets.shape:
            raise BenchError(
                f"The loss {self.name} must give a tensor with a number for each word."
            )
        if not losses.requires_grad:
            raise BenchError(f"The loss {self.name} has no gradient, so it would train nothing.")
        return self.weight * losses.float().sum()


class Item(NamedTuple):
    """A training image, by its place in `TrainingText`, and which of its captions to learn."""

    image: int
    captions: Sequence[int] = ()


class BatchPart(NamedTuple):
    """The images that one pass takes: those from `start` to `stop` in a batch of `images`.

    All parts of a batch start from the same seed.
    """

    start: int
    stop: int
    images: int

    def own_dropout(self) -> None:
        """Reseed torch, so that this part does not repeat the first part's dropout masks."""
        if self.start:
            torch.manual_seed(derived_seed(torch.initial_seed(), self.start))


class Objective(Protocol):
    """What the trainer needs to know of a phase: its batches and their loss."""

    def batches(self, rng: np.random.Generator) -> list[list[Item]]:
        """Return the batches of one epoch. Their number does not depend on the generator."""

    def size(self, items: Sequence[Item]) -> int:
        """Count what the loss of these items is a mean over, such as words or images."""

    def __call__(
        self,
        model: Captioner[Any],
        inputs: Inputs,
        items: Sequence[Item],
        progress: float,
        part: BatchPart | None = None,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss, `progress` epochs into the phase, and named statistics for the log."""


def objective_for(
    name: str,
    phase: XePhase | ScstPhase,
    text: TrainingText,
    losses: Sequence[FurtherLoss] = (),
    rewards: Sequence[TextReward] = (),
) -> Objective:
    """Build the objective of the phase that the recipe calls `name`."""
    if isinstance(phase, XePhase):
        return CrossEntropy(name, phase, text, losses)
    return SelfCritical(phase, text, losses, rewards)


def _shuffled_batches(items: list[Item], size: int, rng: np.random.Generator) -> list[list[Item]]:
    """Shuffle the items and cut them into batches of `size`. The last may be smaller."""
    shuffled = [items[index] for index in rng.permutation(len(items))]
    return [shuffled[start : start + size] for start in range(0, len(items), size)]


@dataclass(frozen=True)
class CrossEntropy:
    """Teacher-forced training on the references (XE).

    An epoch sees every caption once. Captions of one image in a batch share its encoding.
    """

    name: str
    phase: XePhase
    text: TrainingText
    losses: Sequence[FurtherLoss] = ()

    def batches(self, rng: np.random.Generator) -> list[list[Item]]:
        per_image = self.phase.captions_per_image
        items = []
        for image, references in enumerate(self.text.references):
            order = rng.permutation(len(references)).tolist()
            for start in range(0, len(order), per_image):
                items.append(Item(image, order[start : start + per_image]))
        return _shuffled_batches(items, self.phase.batch_captions // per_image, rng)

    def size(self, items: Sequence[Item]) -> int:
        words = 0
        for item in items:
            for caption in self._encode(item):
                words += len(caption)
        return words

    def captions(self, items: Sequence[Item]) -> Tensor:
        """Return the items' captions as padded word numbers [B, K, T], on the host."""
        by_image = [pad_rows(self._encode(item)) for item in items]
        return torch.from_numpy(stack_padded(by_image))

    def _encode(self, item: Item) -> list[list[int]]:
        """Return the word numbers of each of the item's captions."""
        text = self.text
        references = text.references[item.image]
        return [text.vocabulary.encode(references[i], text.max_words) for i in item.captions]

    def __call__(
        self,
        model: Captioner[Any],
        inputs: Inputs,
        items: Sequence[Item],
        progress: float,
        part: BatchPart | None = None,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        if part is not None:
            part.own_dropout()

        device = next(model.parameters()).device
        caption_inputs = {}
        for name, read in self.text.per_caption.items():
            caption_inputs[name] = _caption_tokens(read, items, device)
        captions = send(self.captions(items), device)
        kept: list[Tensor] | None = [] if self.losses else None
        batch = Batch(inputs, captions, caption_inputs, self.phase.label_smoothing, kept)
        model.train()
        terms = model.loss(batch, self.name, progress)
        if self.losses:
            log_probs = kept[0] if kept else model.log_probs(model.encode(inputs), captions)
            targets = Packing(captions).pack(captions)
            words = self.text.vocabulary.words
            predicted = Predicted(log_probs, targets, captions, words, model, inputs)
            for term in self.losses:
                if term.name in terms:
                    raise UserError(f"The loss {term.name} is called like one of the model's own.")
                terms[term.name] = term(predicted) / len(targets)
        loss = torch.stack(list(terms.values())).sum()
        return loss, terms


def _caption_tokens(
    read: Callable[[int], Sequence[NDArray[Any]]], items: Sequence[Item], device: torch.device
) -> Tokens:
    """Read one training-only input for the items' captions, as tokens [B, K, N, ...]."""
    values_by_image = []
    masks_by_image = []
    for item in items:
        by_caption = read(item.image)
        arrays = [by_caption[caption] for caption in item.captions]
        masks = [np.ones(len(array), bool) for array in arrays]
        values_by_image.append(stack_padded(arrays))
        masks_by_image.append(stack_padded(masks))

    values = torch.from_numpy(stack_padded(values_by_image))
    mask = torch.from_numpy(stack_padded(masks_by_image))
    return Tokens(to_device(values, device), send(mask, device))


class SelfCritical:
    """Self-critical sequence training (SCST).

    Captions are decoded without gradients, then scored in one teacher-forced pass. Dropout is off
    unless the phase asks for it, so the gradient is that of the very distribution that produced
    the captions.
    """

    def __init__(
        self,
        phase: ScstPhase,
        text: TrainingText,
        losses: Sequence[FurtherLoss],
        rewards: Sequence[TextReward],
    ) -> None:
        self.phase = phase
        self.text = text
        self.losses = losses
        self.reward = MixedReward(
            phase, text.references, text.vocabulary, rewards, text.photos, text.ids
        )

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
        part: BatchPart | None = None,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        phase = self.phase

        # Without dropout, this one encoding serves both decoding and the gradient.
        model.eval()
        with torch.set_grad_enabled(not phase.dropout):
            memory = model.encode(inputs)
        policy = Policy([(model, memory)], inputs)
        device = policy.first_words.device

        is_sampled = phase.baseline != "beam_mean"
        with torch.no_grad(), casting_once():
            if is_sampled:
                place = None if part is None else (part.start, part.images)
                decoded = sample(policy, phase.samples, self.text.max_words, place)
            else:
                decoded = beam_search(policy, phase.samples, self.text.max_words).captions

        # Rewards are computed on the host.
        decoded = decoded.cpu()  # [B, K, T]
        rewards = self._rewards(items, decoded)  # [B, K]
        advantages = rewards - self._baseline_rewards(items, rewards, policy)

        if phase.dropout:
            if part is not None:
                part.own_dropout()
            model.train()
            memory = model.encode(inputs)

        # Sent from the host, the captions can be packed without another wait for the device.
        captions = send(decoded, device)
        packing = Packing(captions)
        of_all_words = model.log_probs(memory, captions)  # [words, V]
        log_probs = emittable(of_all_words) if is_sampled else of_all_words
        words = packing.pack(captions[..., None])  # [words, 1]
        word_log_probs = packing.pad(log_probs.gather(1, words))  # [B, K, T, 1]
        caption_log_probs = word_log_probs.sum((2, 3))  # [B, K]

        loss = -(to_device(advantages, device) * caption_log_probs).mean()
        statistics = {"reward": to_device(100 * rewards.mean(), device)}
        for term in self.losses:
            known = self.text.vocabulary.words
            predicted = Predicted(of_all_words, words[:, 0], captions, known, model, inputs)
            statistics[term.name] = term(predicted) / rewards.numel()
            loss = loss + statistics[term.name]
        if phase.mean_over == "words":
            statistics[DIVISOR] = packing.mask.sum(2).float().mean()
        return loss, statistics

    def _rewards(self, items: Sequence[Item], captions: Tensor) -> Tensor:
        """Return the rewards [B, K] of captions [B, K, T]. Both are on the host."""
        images = [item.image for item in items]
        rewards = self.reward(images, captions.numpy())
        return torch.from_numpy(rewards).float()

    def _baseline_rewards(self, items: Sequence[Item], rewards: Tensor, policy: Policy) -> Tensor:
        """Return the reward that each caption has to beat: [B, 1] or [B, K]."""
        if self.phase.baseline == "greedy":
            with torch.no_grad(), casting_once():
                greedy = best_captions(policy, 1, self.text.max_words)  # [B, T]
            return self._rewards(items, greedy[:, None].cpu())
        if self.phase.baseline == "beam_mean":
            return rewards.mean(1, keepdim=True)  # FPDT's Eq. 10

        # Leave one out: each caption is compared with the mean of its image's other captions.
        sum_of_others = rewards.sum(1, keepdim=True) - rewards
        return sum_of_others / (self.phase.samples - 1)


def start_at_word_frequencies(model: nn.Module, text: TrainingText) -> None:
    """Set the bias of each output layer to the log-frequencies of the training words.

    An LSTM otherwise learns them by saturating its gates, which a short schedule never undoes.
    """
    layers = []
    for path, module in model.named_modules():
        name = path.rpartition(".")[2]
        if name == "predict" and isinstance(module, nn.Linear):
            layers.append(module)

    size = len(text.vocabulary)
    if not layers or any(layer.out_features != size for layer in layers):
        raise UserError("vocabulary.prior needs the model's output layer, as a Linear `predict`.")
    if any(layer.bias is None for layer in layers):
        raise UserError("vocabulary.prior needs a bias in the model's output layer, `predict`.")

    words = []
    for references in text.references:
        for caption in references:
            words.extend(text.vocabulary.encode(caption, text.max_words))

    # One is added so that a word that never occurs has a finite logarithm.
    counts = torch.tensor(words).bincount(minlength=size) + 1
    log_frequencies = (counts / counts.sum()).log()
    for layer in layers:
        layer.bias.data.copy_(log_frequencies)
