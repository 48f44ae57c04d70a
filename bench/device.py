"""Where tensors live, and in what precision they are computed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


def default_device() -> torch.device:
    """CUDA when there is one. `CUDA_VISIBLE_DEVICES` picks the card, or hides them all."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    # cuDNN's attention builds a plan for each new shape, and decoding has one for every word.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.device("cuda")


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """From the host. A copy from pinned memory is queued, where another would make it wait."""
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def cards() -> list[str]:
    """The GPUs, by the names that `CUDA_VISIBLE_DEVICES` takes."""
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (visible.split(",") if visible else [str(card) for card in range(count)])[:count]


def threads_for(jobs: int) -> int:
    """One job's share of the cores. `OMP_NUM_THREADS` says how many there are to share."""
    return max(1, torch.get_num_threads() // jobs)


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def autocast(device: torch.device) -> torch.autocast:
    """bf16 on a card that has it; float32 elsewhere."""
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    # Cached casts made while decoding without gradients would cut the gradients of the next pass.
    return torch.autocast(device.type, torch.bfloat16, enabled=native, cache_enabled=False)
