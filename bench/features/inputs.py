"""From stored features and photos to the batches that a model takes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bench.data.images import square_pixels
from bench.data.vocabulary import stack_padded
from bench.features.store import Features
from bench.launch.device import to_device
from bench.launch.loading import Arrays, Load, bytes_of, loader_workers, read_ahead
from bench.layers import Inputs, Tokens
from bench.layers.packing import send


@dataclass(frozen=True)
class Photos:
    """Reads `pixels` the way a source's reader reads its input."""

    files: Sequence[Path]
    resolution: int

    def __call__(self, row: int) -> NDArray[Any]:
        return square_pixels(self.files[row], self.resolution)


@dataclass(frozen=True)
class InputReader:
    """Reads a model's inputs, by manifest row."""

    readers: Mapping[str, Callable[[int], NDArray[Any]]]
    workers: int | None = None
    """How many processes read ahead. None leaves it to the device and the cores."""

    def image(self, row: int) -> Features:
        return {name: read(row) for name, read in self.readers.items()}

    def batches(self, batches: Sequence[Sequence[int]], device: torch.device) -> Iterator[Inputs]:
        """Yield the inputs of each list of manifest rows."""
        for arrays in read_ahead(self._read_batch, batches, self._workers_for(device), device):
            yield on_device(_as_tokens(arrays), device)

    def load_of(self, rows: Sequence[int], device: torch.device) -> Load:
        """Return what batches like this one ask of shared memory."""
        return Load(bytes_of(self._read_batch(rows)), self._workers_for(device))

    def _workers_for(self, device: torch.device) -> int:
        return loader_workers(device) if self.workers is None else self.workers

    def _read_batch(self, rows: Sequence[int]) -> Arrays:
        return _stack([self.image(row) for row in rows])


def collate(images: Sequence[Features]) -> Inputs:
    """Return the images as one batch, on the host."""
    return _as_tokens(_stack(images))


def _stack(images: Sequence[Features]) -> Arrays:
    """Return each input's padded values [B, N, ...], and the mask [B, N] of its real tokens."""
    arrays: Arrays = {}
    for name in images[0]:
        values = stack_padded([image[name] for image in images])
        lengths = np.array([len(image[name]) for image in images])
        mask = np.arange(values.shape[1]) < lengths[:, None]
        arrays[name] = (values, mask)
    return arrays


def _as_tokens(arrays: Arrays) -> Inputs:
    inputs = {}
    for name, (values, mask) in arrays.items():
        inputs[name] = Tokens(torch.as_tensor(values), torch.as_tensor(mask))
    return inputs


def on_device(inputs: Inputs, device: torch.device) -> Inputs:
    """Return the inputs on a device. Half precision is widened only there, to save copying."""
    moved = {}
    for name, tokens in inputs.items():
        values, mask = to_device(tokens.values, device), send(tokens.mask, device)
        moved[name] = Tokens(values.float() if values.is_floating_point() else values, mask)
    return moved
