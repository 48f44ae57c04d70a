"""A training step's passes: how the layers run, the gradient of a batch, and reading its losses.

A global batch is computed in parts, one after another and on several ranks.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from math import isfinite
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from bench.config.settings import Augmentation, PassSettings, Precision
from bench.decoding.replay import compile_decoding
from bench.errors import BenchError
from bench.features.patch_encoder import PatchEncoder
from bench.launch import ranks, stopping
from bench.launch.device import autocast
from bench.layers import Captioner, DecoderLayer, Inputs
from bench.layers.encoder import EncoderLayer
from bench.progress import warn
from bench.training.checkpoints import Progress
from bench.training.encoder import augmented
from bench.training.objectives import DIVISOR, BatchPart, Item, Objective, SelfCritical


def prepare_blocks(model: nn.Module, settings: PassSettings) -> None:
    """Compile or checkpoint the model's Transformer layers in place, as the settings ask.

    This is for passes with gradients, and decoding gets a step of its own.
    Layers of one class share their compiled code, so the depth adds no time to the compilation.
    """
    if not (settings.compile or settings.activation_checkpointing):
        return
    if settings.compile and isinstance(model, Captioner):
        compile_decoding(model)

    # A ViT always has the same number of patches, but the numbers of regions and words vary.
    vit_blocks: list[nn.Module] = []
    shared_layers: list[nn.Module] = []
    for module in model.modules():
        if isinstance(module, PatchEncoder):
            vit_blocks.extend(module.blocks)
        elif isinstance(module, EncoderLayer | DecoderLayer):
            shared_layers.append(module)

    if not vit_blocks and not shared_layers:
        warn(
            f"{type(model).__name__} has none of the shared Transformer layers, so "
            "compile and activation_checkpointing do nothing. micro_batch saves memory."
        )
    for block in vit_blocks:
        _replace_forward(block, settings, dynamic=None)
    for block in shared_layers:
        _replace_forward(block, settings, dynamic=True)


def _replace_forward(block: nn.Module, settings: PassSettings, dynamic: bool | None) -> None:
    """Give the block a `forward` for training. `dynamic` is the option of `torch.compile`."""
    # Wrapping the method, and not the module, keeps the names of the weights as they are.
    training_forward = type(block).forward
    if settings.compile:
        training_forward = torch.compile(training_forward, dynamic=dynamic)
    if settings.activation_checkpointing:
        training_forward = partial(checkpoint, training_forward, use_reentrant=False)
    block.forward = partial(_forward, block, training_forward)


def _forward(
    block: nn.Module, training_forward: Callable[..., Any], *arguments: Any, **options: Any
) -> Any:
    """Run `training_forward` in a pass with gradients, and the block's plain method otherwise."""
    if torch.is_grad_enabled():
        return training_forward(block, *arguments, **options)
    return type(block).forward(block, *arguments, **options)


def own_parts(images: int, micro_batch: int | None) -> list[BatchPart]:
    """Return this rank's parts of a batch, of at most `micro_batch` images each.

    A rank that gets none of the images has one empty part.
    """
    start = images * ranks.rank() // ranks.count()
    stop = images * (ranks.rank() + 1) // ranks.count()
    if start == stop:
        return [BatchPart(start, stop, images)]

    size = micro_batch or images
    parts = []
    for first in range(start, stop, size):
        parts.append(BatchPart(first, min(first + size, stop), images))
    return parts


def members(batch: Sequence[Item], part: BatchPart) -> Sequence[Item]:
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
        self, inputs: Inputs, items: Sequence[Item], progress: float, part: BatchPart
    ) -> tuple[Tensor, dict[str, Tensor]]:
        return self.objective(self.model, inputs, items, progress, part)


class Gradients:
    """Computes the gradient of a whole batch, however it is split over passes and ranks."""

    def __init__(
        self,
        model: Captioner[Any],
        objective: Objective,
        micro_batch: int | None,
        augment: Sequence[Augmentation] = (),
    ) -> None:
        self._augment = augment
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
            if self._augment:
                inputs = augmented(inputs, self._augment, seed, part.start)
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
            divisor = ranks.added_up(totals[DIVISOR].clone())
            total_loss /= divisor
            for parameter in self._loss.parameters():
                if parameter.grad is not None:
                    parameter.grad /= divisor
        return total_loss, totals


OnStep = Callable[[dict[str, float]], None]
"""Is given each step's figures, once the progress counts that step."""


def steps_between_reads(device: torch.device) -> int:
    """Return how many steps may pass before their losses are read.

    A read makes the host wait for a GPU, which then idles until the next step is queued.
    """
    return 1 if device.type == "cpu" else 32


class Tally:
    """Holds the losses of the latest steps on the device, until they are read together.

    A step counts in the progress only once it is read, so nothing may be saved before then.
    """

    def __init__(self, label: str, device: torch.device) -> None:
        self.label = label
        self._read_every = steps_between_reads(device)
        self._names: list[str] = []
        self._steps: list[Tensor] = []
        """For each unread step: its loss, its gradient's norm, and a value for each name."""

    def add(self, loss: Tensor, norm: Tensor, figures: dict[str, Tensor]) -> None:
        """Note this rank's share of a step's loss and statistics, and the whole gradient's norm."""
        # `read` sums over the ranks, and each of them has the same norm.
        norm_share = norm / ranks.count()
        self._names = list(figures)
        self._steps.append(torch.stack([loss, norm_share, *figures.values()]))

    @property
    def due(self) -> bool:
        """Whether it is time to call `read`."""
        if len(self._steps) >= self._read_every:
            return True
        # Ranks must read together, so only a lone one reads early for a signal.
        return ranks.count() == 1 and stopping.requested()

    def read(self, progress: Progress, on_step: OnStep = lambda figures: None) -> bool:
        """Add the unread steps to `progress`, and return whether any rank was asked to stop.

        Raise a `BenchError` at the first step whose loss or gradient is not finite.
        """
        # The request to stop travels as an extra row, so that the ranks exchange one tensor.
        stop_row = torch.full_like(self._steps[0], stopping.requested())
        rows = ranks.added_up(torch.stack([stop_row, *self._steps])).tolist()
        stop_requested = bool(rows[0][0])
        self._steps = []

        for loss, norm, *values in rows[1:]:
            if not isfinite(loss + norm):
                raise BenchError(
                    f"{self.label} diverged in epoch {len(progress.history) + 1}, step "
                    f"{progress.step + 1}: the loss is {loss:.3g} and its gradient's norm "
                    f"{norm:.3g}. The last good checkpoint is kept. Try a lower learning rate."
                )
            progress.step += 1
            for name, value in zip(self._names, values, strict=True):
                progress.sums[name] = progress.sums.get(name, 0.0) + value
            on_step(
                {"loss": loss, "gradient_norm": norm, **dict(zip(self._names, values, strict=True))}
            )
        return stop_requested
