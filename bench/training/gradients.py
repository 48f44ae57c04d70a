"""The gradient of one global batch, computed in parts: one after another, and on several ranks."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from bench.config.settings import Precision
from bench.launch import ranks
from bench.launch.device import autocast
from bench.layers import Captioner, Inputs
from bench.training.objectives import DIVISOR, Item, Objective, Part, SelfCritical


def own_parts(images: int, micro_batch: int | None) -> list[Part]:
    """Return this rank's parts of a batch, of at most `micro_batch` images each.

    A rank that gets none of the images has one empty part.
    """
    start = images * ranks.rank() // ranks.count()
    stop = images * (ranks.rank() + 1) // ranks.count()
    if start == stop:
        return [Part(start, stop, images)]

    size = micro_batch or images
    parts = []
    for first in range(start, stop, size):
        parts.append(Part(first, min(first + size, stop), images))
    return parts


def members(batch: Sequence[Item], part: Part) -> Sequence[Item]:
    """Return the items that a part runs on.

    Every rank must take every step, so an empty part borrows an item. Its loss gets no weight.
    """
    items = batch[part.start : part.stop]
    return items or batch[:1]


class _Loss(nn.Module):
    """An objective as a module, since DDP only averages the gradients of a module's `forward`."""

    def __init__(self, model: Captioner[Any], objective: Objective) -> None:
        super().__init__()
        self.model = model
        self.objective = objective

    def forward(
        self, inputs: Inputs, items: Sequence[Item], progress: float, part: Part
    ) -> tuple[Tensor, dict[str, Tensor]]:
        return self.objective(self.model, inputs, items, progress, part)


class Gradients:
    """Computes the gradient of a whole batch, however it is split over passes and ranks."""

    def __init__(
        self, model: Captioner[Any], objective: Objective, micro_batch: int | None
    ) -> None:
        self.objective = objective
        self.micro_batch = micro_batch
        self.device = next(model.parameters()).device
        self._loss: nn.Module = _Loss(model, objective)
        if ranks.count() > 1:
            # A phase need not use every weight.
            self._loss = DistributedDataParallel(self._loss, find_unused_parameters=True)

    def images(self, batches: Sequence[Sequence[Item]]) -> list[list[int]]:
        """Return the images of each pass, in the order in which `accumulate` will load them."""
        passes = []
        for batch in batches:
            for part in own_parts(len(batch), self.micro_batch):
                passes.append([item.image for item in members(batch, part)])
        return passes

    def accumulate(
        self,
        batch: Sequence[Item],
        loader: Iterator[Inputs],
        progress: float,
        seed: int,
        precision: Precision = "float32",
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Add the batch's gradient to the weights' `grad`, `progress` epochs into the phase.

        Return this rank's share of the loss, and of the objective's statistics.
        """
        parts = own_parts(len(batch), self.micro_batch)
        batch_size = self.objective.size(batch)
        total_loss = torch.zeros((), device=self.device)
        totals: dict[str, Tensor] = {}

        for part in parts:
            # A part's loss is a mean over that part, so it is weighted by its share of the batch.
            share = self.objective.size(batch[part.start : part.stop]) / batch_size
            inputs = next(loader)
            torch.manual_seed(seed)

            # The ranks exchange their gradients only once, in the last pass.
            syncing: AbstractContextManager[None] = nullcontext()
            if isinstance(self._loss, DistributedDataParallel) and part is not parts[-1]:
                syncing = self._loss.no_sync()
            with syncing:
                with autocast(self.device, precision):
                    loss, statistics = self._loss(inputs, members(batch, part), progress, part)
                # DDP takes the mean over the ranks, and the shares need their sum.
                weight = share * ranks.count()
                torch.autograd.backward(loss * weight)

            total_loss += loss.detach() * share
            for name, value in statistics.items():
                totals[name] = totals.get(name, 0) + value.detach() * share

        if isinstance(self.objective, SelfCritical) and DIVISOR in totals:
            divisor = ranks.summed(totals[DIVISOR].clone())
            total_loss /= divisor
            for parameter in self._loss.parameters():
                if parameter.grad is not None:
                    parameter.grad /= divisor
        return total_loss, totals
