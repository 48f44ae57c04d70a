"""The gradient of one global batch, computed in parts: one after another, and on several ranks."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from bench import ranks
from bench.device import autocast
from bench.layers import Captioner, Inputs
from bench.training.objectives import Item, Objective, Part


def own_parts(images: int, micro_batch: int | None) -> list[Part]:
    """This rank's parts of a batch, of at most `micro_batch` images each. One may be empty."""
    start, stop = (images * (ranks.rank() + n) // ranks.count() for n in (0, 1))
    size = micro_batch or images
    starts = range(start, stop, size) or [start]
    return [Part(first, min(first + size, stop), images) for first in starts]


def members(batch: Sequence[Item], part: Part) -> Sequence[Item]:
    """Every rank must take every step, so an empty part borrows an image, which counts nothing."""
    return batch[part.start : part.stop] or batch[:1]


class _Loss(nn.Module):
    """DDP averages the gradients of what passes through `forward`."""

    def __init__(self, model: Captioner[Any], objective: Objective) -> None:
        super().__init__()
        self.model, self.objective = model, objective

    def forward(self, *arguments: Any) -> tuple[Tensor, dict[str, Tensor]]:
        return self.objective(self.model, *arguments)


class Gradients:
    def __init__(
        self, model: Captioner[Any], objective: Objective, micro_batch: int | None
    ) -> None:
        self.objective, self.micro_batch = objective, micro_batch
        self.device = next(model.parameters()).device
        self._loss: nn.Module = _Loss(model, objective)
        if ranks.count() > 1:  # a phase need not use every weight
            self._loss = DistributedDataParallel(self._loss, find_unused_parameters=True)

    def images(self, batches: Sequence[Sequence[Item]]) -> list[list[int]]:
        """What `accumulate` will draw from its loader for these batches."""
        return [
            [item.image for item in members(batch, part)]
            for batch in batches
            for part in own_parts(len(batch), self.micro_batch)
        ]

    def accumulate(
        self, batch: Sequence[Item], loader: Iterator[Inputs], progress: float, seed: int
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Add the batch's gradient to the weights'. Returns this rank's share of the figures."""
        parts, whole = own_parts(len(batch), self.micro_batch), self.objective.size(batch)
        total, sums = torch.zeros((), device=self.device), dict[str, Tensor]()
        for part in parts:
            share = self.objective.size(batch[part.start : part.stop]) / whole
            arguments = (next(loader), members(batch, part), progress, part)
            torch.manual_seed(seed)
            later = isinstance(ddp := self._loss, DistributedDataParallel) and part is not parts[-1]
            with ddp.no_sync() if later else nullcontext():  # type: ignore[operator]
                with autocast(self.device):
                    loss, figures = ddp(*arguments)
                torch.autograd.backward(loss * (share * ranks.count()))
            total += loss.detach() * share
            for name, value in figures.items():
                sums[name] = sums.get(name, 0) + value.detach() * share
        return total, sums
