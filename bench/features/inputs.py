"""From stored features and photos to the batches that a model takes."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader

from bench.data.images import square_pixels
from bench.data.padding import stack_padded
from bench.features.extractor import Features
from bench.layers import Inputs, Tokens

_MAX_WORKERS = 8


@dataclass(frozen=True)
class Photos:
    """Reads `pixels` the way a source's reader reads its input."""

    files: Sequence[Path]
    resolution: int

    def __call__(self, row: int) -> NDArray[Any]:
        return square_pixels(self.files[row], self.resolution)


@dataclass(frozen=True)
class InputReader:
    readers: Mapping[str, Callable[[int], NDArray[Any]]]

    def image(self, row: int) -> Features:
        return {name: read(row) for name, read in self.readers.items()}

    def batches(self, batches: Sequence[Sequence[int]], device: torch.device) -> Iterator[Inputs]:
        """The inputs of each list of manifest rows. Beside a GPU, workers read ahead."""
        cuda = device.type == "cuda"
        loader: DataLoader[Any] = DataLoader(
            _Batches(self, batches),
            batch_size=None,
            num_workers=min(_MAX_WORKERS, (os.cpu_count() or 1) - 1, len(batches)) if cuda else 0,
            pin_memory=cuda,
            generator=torch.Generator(),  # or starting it would draw from the global generator
        )
        return (on_device(inputs, device) for inputs in loader)


@dataclass(frozen=True)
class _Batches(torch.utils.data.Dataset[Inputs]):
    reader: InputReader
    batches: Sequence[Sequence[int]]

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> Inputs:
        return collate([self.reader.image(row) for row in self.batches[index]])


def collate(images: Sequence[Features]) -> Inputs:
    inputs = {}
    for name in images[0]:
        values = stack_padded([image[name] for image in images])
        lengths = np.array([len(image[name]) for image in images])
        mask = np.arange(values.shape[1]) < lengths[:, None]
        inputs[name] = Tokens(torch.from_numpy(values), torch.from_numpy(mask))
    return inputs


def on_device(inputs: Inputs, device: torch.device) -> Inputs:
    """Features travel in half precision and are widened on arrival."""
    moved = {}
    for name, tokens in inputs.items():
        values, mask = (tensor.to(device, non_blocking=True) for tensor in tokens)
        moved[name] = Tokens(values.float() if values.is_floating_point() else values, mask)
    return moved
