"""Finished weights, and the state that an interrupted phase resumes from. Neither runs code."""

import pickle
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor, nn

from bench.errors import UserError
from bench.storage.files import atomic, write_bytes
from bench.storage.formats import Format
from bench.storage.tensors import WEIGHTS_FORMAT, open_tensors, read_tensors

RESUME_FORMAT = Format("resume")


def copy_weights(model: nn.Module) -> dict[str, Tensor]:
    return {name: value.to("cpu", copy=True) for name, value in model.state_dict().items()}


def save_weights(model: nn.Module, path: Path) -> None:
    tensors = {name: value.contiguous() for name, value in copy_weights(model).items()}
    write_bytes(path, save(tensors, WEIGHTS_FORMAT.tensor_metadata()))


def load_weights(model: nn.Module, path: Path) -> None:
    tensors = read_tensors(path, WEIGHTS_FORMAT, "pt")
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise UserError(f"Cannot load the weights {path}: {error!s:.400}") from error


def count_weights(path: Path) -> int:
    file, _ = open_tensors(path, WEIGHTS_FORMAT, "pt")
    names = file.keys()
    return sum(prod(file.get_slice(name).get_shape()) for name in names)


@dataclass
class Progress:
    """How far a phase has come. Random states are absent: they derive from the seed and step."""

    history: list[dict[str, float]] = field(default_factory=list)
    """The figures of each finished epoch."""
    step: int = 0
    """Steps taken in the current epoch."""
    sums: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0
    best_weights: dict[str, Tensor] | None = None

    @property
    def val_ciders(self) -> list[float]:
        return [epoch["val_cider"] for epoch in self.history if "val_cider" in epoch]


def save_resume(
    path: Path, model: nn.Module, optimizer: torch.optim.Optimizer, progress: Progress
) -> None:
    state = RESUME_FORMAT.header() | {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "progress": vars(progress),
    }
    with atomic(path) as temporary, temporary.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # torch hides a full disk behind its own complaint
            raise error.__context__ or error from None


def load_resume(path: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> Progress:
    state = _read_resume(path, mmap=False)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    return Progress(**state["progress"])


def finished_epochs(path: Path) -> int:
    return len(_read_resume(path, mmap=True)["progress"]["history"]) if path.exists() else 0


def _read_resume(path: Path, mmap: bool) -> Any:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError) as error:
        raise UserError(
            f"{path} is damaged or holds more than tensors. Delete it to start the phase again."
        ) from error
    return RESUME_FORMAT.read(state, path)
