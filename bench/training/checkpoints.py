"""Saving and loading finished weights, and the state that an interrupted phase resumes from.

Loading either kind of file never runs code from it.
"""

from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor, nn

from bench.config.settings import Precision
from bench.errors import UserError, first_few
from bench.store.files import (
    RESUME_FORMAT,
    WEIGHTS_FORMAT,
    atomic,
    read_resume,
    read_tensors,
    write_bytes,
)


def copy_weights(model: nn.Module) -> dict[str, Tensor]:
    """Return a copy of the model's weights on the host, which further training leaves alone."""
    return {name: value.to("cpu", copy=True) for name, value in model.state_dict().items()}


def save_weights(model: nn.Module, path: Path) -> None:
    """Write the model's weights as a safetensors file."""
    tensors = {name: value.contiguous() for name, value in copy_weights(model).items()}
    write_bytes(path, save(tensors, WEIGHTS_FORMAT.tensor_metadata()))


def load_weights(model: nn.Module, path: Path) -> None:
    """Load a file that `save_weights` wrote into the model."""
    tensors = read_tensors(path, WEIGHTS_FORMAT, "pt")
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise UserError(f"Cannot load the weights {path}: {error!s:.400}") from error


@dataclass
class Progress:
    """How far a phase has come. Random states are absent: they derive from the seed and step."""

    history: list[dict[str, float]] = field(default_factory=list)
    """The mean losses or reward, learning rate and validation CIDEr of each finished epoch."""
    step: int = 0
    """The number of steps taken in the current epoch."""
    sums: dict[str, float] = field(default_factory=dict)
    """The losses or reward, summed over those steps."""
    seconds: float = 0.0
    """The time that the phase has taken, up to its last save."""
    best_weights: dict[str, Tensor] | None = None
    """The weights of the best epoch so far, if the phase selects the best."""
    precision: Precision | None = None
    """The precision that the phase began with. The first release did not record it."""

    @property
    def val_ciders(self) -> list[float]:
        """The validation CIDEr of each finished epoch. A pretraining phase has none."""
        return [epoch["val_cider"] for epoch in self.history if "val_cider" in epoch]


def save_resume(
    path: Path, model: nn.Module, optimizer: torch.optim.Optimizer, progress: Progress
) -> None:
    """Write all that a phase needs to go on. A failed write leaves the old file as it was."""
    state = RESUME_FORMAT.header() | {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "progress": vars(progress),
    }
    with atomic(path) as temporary, temporary.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:
            # torch hides the cause, such as a full disk, behind an error of its own.
            raise error.__context__ or error from None


def load_resume(path: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> Progress:
    """Restore the model and the optimizer from a resume file, and return its progress."""
    state = read_resume(path, mmap=False)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    return Progress(**state["progress"])


def finished_epochs(path: Path) -> int:
    """Return the number of finished epochs in a resume file, or 0 if there is no file."""
    if not path.exists():
        return 0
    state = read_resume(path, mmap=True)
    return len(state["progress"]["history"])


def start_with_weights(model: nn.Module, path: Path, run: str) -> list[str]:
    """Load another run's weights into the model, and return the names of those that it lacks."""
    tensors = read_tensors(path, WEIGHTS_FORMAT, "pt")
    own = model.state_dict()
    misfits = [
        name for name in tensors if name not in own or own[name].shape != tensors[name].shape
    ]
    if misfits:
        raise UserError(
            f"This model has no place for weights of run {run}: {first_few(misfits, 3)}. "
            "Give it that run's sizes, and train the ViT if that run did."
        )
    return list(model.load_state_dict(tensors, strict=False).missing_keys)
