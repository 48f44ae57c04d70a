"""A multiple-instance word predictor (Fang et al., 2015), linear in frozen features.

A word is in an image when at least one of its cells or regions shows it: a noisy OR.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor
from torch.nn.functional import linear, logsigmoid

from bench.config.settings import AttributeSettings
from bench.data.graphs import FUNCTION_WORDS
from bench.errors import BenchError, UserError
from bench.features.inputs import InputReader
from bench.launch.device import default_device
from bench.layers import Tokens
from bench.progress import progress_bar
from bench.store.files import Format, write_bytes
from bench.store.tensors import read_tensors

_FORMAT = Format("word_predictor")
_IMAGES_FOR_SCALE = 256


class WordPredictor(NamedTuple):
    centre: Tensor
    scale: Tensor
    weight: Tensor
    bias: Tensor

    def log_absent(self, instances: Tokens) -> Tensor:
        """[B, words]: the log-probability that no instance shows the word."""
        logits = linear((instances.values - self.centre) / self.scale, self.weight, self.bias)
        return (logsigmoid(-logits) * instances.mask[..., None]).sum(1)

    def save(self, path: Path) -> None:
        tensors = {name: tensor.detach().cpu() for name, tensor in self._asdict().items()}
        write_bytes(path, save(tensors, _FORMAT.tensor_metadata()))

    @classmethod
    def load(cls, path: Path) -> Self:
        tensors = read_tensors(path, _FORMAT, "pt")
        return cls(*(tensors[name].to(default_device()) for name in cls._fields))


def attribute_words(references: Sequence[Sequence[str]], count: int) -> list[str]:
    """The commonest words that are not function words."""
    counts = Counter(word for texts in references for text in texts for word in text.split())
    words = sorted(counts.keys() - FUNCTION_WORDS, key=lambda word: (-counts[word], word))
    if not words:
        raise UserError("The training captions have only function words, so no attributes.")
    return words[:count]


def train_predictor(
    settings: AttributeSettings,
    reader: InputReader,
    rows: Sequence[int],
    references: Sequence[Sequence[str]],
    words: Sequence[str],
) -> tuple[WordPredictor, list[float]]:
    """The predictor, and each epoch's loss. It has one fixed seed: all runs share it."""
    device, rng = default_device(), np.random.default_rng(0)
    numbers = {word: number for number, word in enumerate(words)}
    present = torch.zeros(len(rows), len(words), dtype=torch.bool)
    for image, texts in enumerate(references):
        present[image, [numbers[word] for word in " ".join(texts).split() if word in numbers]] = (
            True
        )
    present = present.to(device)

    ((sample,),) = (i.values() for i in reader.batches([rows[:_IMAGES_FOR_SCALE]], device))
    predictor = _prior(sample, present)
    optimizer = torch.optim.Adam([predictor.weight, predictor.bias], settings.lr, fused=True)
    size, losses = settings.batch_images, []
    steps = settings.epochs * len(range(0, len(rows), size))
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)
    with progress_bar("Attribute predictor", steps, "step") as bar:
        for _ in range(settings.epochs):
            batches = np.split(rng.permutation(len(rows)), range(size, len(rows), size))
            loader = reader.batches([[rows[i] for i in batch] for batch in batches], device)
            total = torch.zeros((), device=device)
            for batch, inputs in zip(batches, loader, strict=True):
                absent = predictor.log_absent(*inputs.values())
                shown = (-absent.clamp(max=-1e-7).expm1()).log()
                loss = -torch.where(present[batch.tolist()], shown, absent).mean()
                optimizer.zero_grad()
                torch.autograd.backward(loss)
                optimizer.step()
                schedule.step()
                total += loss.detach() * len(batch)
                bar.update()
            losses.append(total.item() / len(rows))
            if not np.isfinite(losses[-1]):
                raise BenchError("The attribute predictor diverged. Lower attributes.lr.")
    return predictor, losses


def _prior(sample: Tokens, present: Tensor) -> WordPredictor:
    """A start that gives every image each word's frequency."""
    instances = sample.values[sample.mask]
    if not len(instances):
        raise UserError("The training images have no regions to predict attributes from.")
    centre = instances.mean(0)
    scale = (instances - centre).square().mean().sqrt().clamp(min=1e-6)
    frequency = (present.sum(0) / len(present)).clamp(max=0.99)
    each = 1 - (1 - frequency) ** (len(sample.mask) / len(instances))
    weight = centre.new_zeros(len(each), len(centre))
    return WordPredictor(centre, scale, weight.requires_grad_(), each.logit(1e-7).requires_grad_())
