"""Reading the figures of training steps back from the device, several steps at a time."""

from math import isfinite

import torch
from torch import Tensor

from bench import ranks, stopping
from bench.errors import BenchError
from bench.training.checkpoints import Progress


def steps_between_reads(device: torch.device) -> int:
    """A read makes the host wait for a GPU, which then idles until the next step is queued."""
    return 1 if device.type == "cpu" else 32


class Tally:
    """A step counts in the progress once it is read, so nothing may be saved before then."""

    def __init__(self, label: str, device: torch.device) -> None:
        self.label, self._every = label, steps_between_reads(device)
        self._names: list[str] = []
        self._steps: list[Tensor] = []

    def add(self, loss: Tensor, norm: Tensor, figures: dict[str, Tensor]) -> None:
        """This rank's share of the loss and figures, and the norm of the whole gradient."""
        self._names = list(figures)
        self._steps.append(torch.stack([loss, norm / ranks.count(), *figures.values()]))

    @property
    def due(self) -> bool:
        """Ranks must read together, so only a lone one reads early for a signal."""
        return len(self._steps) >= self._every or (ranks.count() == 1 and stopping.requested())

    def read(self, progress: Progress) -> bool:
        """Returns whether any rank has been asked to stop."""
        asked = torch.full_like(self._steps[0], stopping.requested())
        (stop, *_), *steps = ranks.summed(torch.stack([asked, *self._steps])).tolist()
        self._steps = []
        for loss, norm, *values in steps:
            if not isfinite(loss + norm):
                raise BenchError(
                    f"{self.label} diverged in epoch {len(progress.history) + 1}, step "
                    f"{progress.step + 1}: the loss is {loss:.3g} and its gradient's norm "
                    f"{norm:.3g}. The last good checkpoint is kept. Try a lower learning rate."
                )
            progress.step += 1
            for name, value in zip(self._names, values, strict=True):
                progress.sums[name] = progress.sums.get(name, 0.0) + value
        return bool(stop)
