"""Where tensors live, and how many threads compute on them."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from bench.launch.allocator import give_back_freed_memory


def default_device() -> torch.device:
    """Return the GPU if there is one. `CUDA_VISIBLE_DEVICES` picks the card, or hides them all."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    # cuDNN's attention builds a plan for each new shape, and decoding has one for every word.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.device("cuda")


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor from the host to the device, without waiting for the copy."""
    if device.type == "cuda":
        # Only a copy from pinned memory is queued. Any other would make the host wait.
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def cards() -> list[str]:
    """Return the GPUs, by the names that `CUDA_VISIBLE_DEVICES` takes."""
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible:
        return visible.split(",")[:count]
    return [str(card) for card in range(count)]


def release_memory() -> None:
    """Give back the memory that a finished job has left, on the host and on the GPU."""
    if torch.cuda.is_initialized():
        gc.collect()  # its tensors may still hang in reference cycles
        torch.cuda.empty_cache()
    give_back_freed_memory()


def threads_for(jobs: int) -> int:
    """Return one job's share of the cores. `OMP_NUM_THREADS` says how many there are to share."""
    return max(1, torch.get_num_threads() // jobs)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Let torch use this many threads inside the block."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
