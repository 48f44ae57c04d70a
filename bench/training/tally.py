"""Reading the losses of training steps back from the device, several steps at a time."""

from collections.abc import Callable
from math import isfinite

import torch
from torch import Tensor

from bench.errors import BenchError
from bench.launch import ranks, stopping
from bench.training.checkpoints import Progress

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
        rows = ranks.summed(torch.stack([stop_row, *self._steps])).tolist()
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
