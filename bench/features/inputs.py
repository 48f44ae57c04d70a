"""From stored features and photos to the batches that a model takes."""

import os
import sys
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
from bench.errors import BenchError
from bench.features.extractor import Features
from bench.launch.device import to_device
from bench.layers import Inputs, Tokens
from bench.layers.packing import send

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
        loader: DataLoader[Any] = DataLoader(
            _Batches(self, batches),
            batch_size=None,
            num_workers=min(loader_workers(device), len(batches) - 1) if batches else 0,
            worker_init_fn=_leave_process_group,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # or starting it would draw from the global generator
        )
        for inputs in loader:
            if isinstance(inputs, BenchError):
                raise inputs
            yield on_device(inputs, device)


def loader_workers(device: torch.device) -> int:
    """On a CPU they would only take cores from the model."""
    if device.type == "cpu":
        return 0
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, min(_MAX_WORKERS, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1))


def _leave_process_group(worker: int) -> None:
    """A signal to the group would kill the worker, and with it a trainer that wants to save."""
    os.setpgrp()


@dataclass(frozen=True)
class _Batches(torch.utils.data.Dataset[Inputs | BenchError]):
    reader: InputReader
    batches: Sequence[Sequence[int]]

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> Inputs | BenchError:
        try:
            return collate([self.reader.image(row) for row in self.batches[index]])
        except BenchError as error:  # raised in a worker, it would reach the user as a traceback
            return error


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
        values, mask = to_device(tokens.values, device), send(tokens.mask, device)
        moved[name] = Tokens(values.float() if values.is_floating_point() else values, mask)
    return moved
