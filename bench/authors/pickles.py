"""Reading other people's pickles without running any code that they name."""

import pickle
import warnings
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bench.errors import UserError

MAX_PICKLE_BYTES = 200 * 2**20
"""Of a file with a vocabulary and options. Real ones have a few megabytes."""

# What training scripts save beside the weights: NumPy's random state, scores and options.
_BESIDE_WEIGHTS = [
    "numpy.core.multiarray._reconstruct",
    "numpy.core.multiarray.scalar",
    "numpy._core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
    "numpy.ndarray",
    "numpy.dtype",
    "argparse.Namespace",
]


class Inert:
    """Stands in for any class or function that a pickle names. It only keeps its attributes."""

    attributes: dict[str, Any] = {}

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            self.attributes = state

    def __setitem__(self, key: object, value: object) -> None:
        pass

    def extend(self, values: object) -> None:
        pass


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return OrderedDict if (module, name) == ("collections", "OrderedDict") else Inert


def read_pickle(path: Path) -> Any:
    """Return a pickle's plain values, with an `Inert` in the place of each other object."""
    if path.stat().st_size > MAX_PICKLE_BYTES:
        raise UserError(f"{path} is past the limit of {MAX_PICKLE_BYTES // 2**20} MB.")
    with path.open("rb") as file:
        try:
            return _InertUnpickler(file, encoding="latin1").load()  # Python 2 wrote many of them
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise UserError(f"{path} is no readable pickle: {error!r:.200}") from error


def read_weights(path: Path) -> dict[str, Tensor]:
    """Return the tensors that `torch.save` wrote, dense and in float32, by their names."""
    stand_ins: list[Any] = [(Inert, name) for name in _BESIDE_WEIGHTS]
    try:
        with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
            saved = torch.load(path, map_location="cpu", weights_only=True, encoding="latin1")
    except Exception as error:
        # torch's message begins with the advice to load the file unsafely.
        reason = str(error).rpartition("WeightsUnpickler error:")[2].strip().partition(". ")[0]
        raise UserError(
            f"{path} is damaged, or holds more than weights and plain values: {reason:.200}"
        ) from error

    if isinstance(saved, dict):
        saved = saved.get("state_dict", saved)
    if not isinstance(saved, dict) or not all(isinstance(v, Tensor) for v in saved.values()):
        raise UserError(f"{path} holds no model's weights, by name or under `state_dict`.")

    weights = {}
    for name, tensor in saved.items():
        weights[str(name).removeprefix("module.")] = tensor.detach().to_dense().float()
    return weights
