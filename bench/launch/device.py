"""Where tensors live, how many threads compute on them, and in which precision."""

import gc
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor, nn

from bench.config.settings import Precision, PrecisionSetting
from bench.errors import UserError
from bench.launch.allocator import give_back_freed_memory
from bench.progress import warn

GPU_REMEDY = (
    "Update the driver, or install a torch that is built for this GPU (docs/clusters.md). "
    "To use the CPU on purpose, set CUDA_VISIBLE_DEVICES to nothing."
)


def default_device() -> torch.device:
    """Return the GPU if there is one. `CUDA_VISIBLE_DEVICES` picks the card, or hides them all."""
    if not has_gpu():
        return torch.device("cpu")
    # cuDNN's attention builds a plan for each new shape, and decoding has one for every word.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.device("cuda")


def has_gpu() -> bool:
    return torch.cuda.is_available() and not gpu_trouble()


def gpu_trouble() -> str:
    """Say why torch cannot use this machine's GPU, or return "" if it can or there is none."""
    if not torch.cuda.is_available():
        # The cards are counted without the driver that computing needs.
        if not torch.cuda.device_count():
            return ""
        return f"its driver is too old for torch {torch.__version__}, or does not answer"
    with suppress(RuntimeError):  # if CUDA does not start, its first use says why
        major, minor = torch.cuda.get_device_capability()
        names = " ".join(torch.cuda.get_arch_list())
        oldest = min(map(int, re.findall(r"sm_(\d+)", names)), default=0)
        if 10 * major + minor < oldest:
            return f"it is sm_{major}{minor}, and torch {torch.__version__} needs sm_{oldest}"
    return ""


def check_device(profile: str) -> None:
    """Refuse to train the `paper` profile beside a GPU that torch cannot use. Others only warn."""
    trouble = gpu_trouble()
    if trouble and profile == "paper":
        raise UserError(f"torch cannot use this machine's GPU: {trouble}. {GPU_REMEDY}")
    if trouble:
        warn(f"The work runs on the CPU, because torch cannot use the GPU: {trouble}. {GPU_REMEDY}")
    elif profile == "paper" and not has_gpu():
        warn("There is no GPU, so the paper profile runs on the CPU. That takes months.")


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor from the host to the device, without waiting for the copy."""
    if device.type == "cuda":
        # Only a copy from pinned memory is queued. Any other would make the host wait.
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def cards() -> list[str]:
    """Return the GPUs, by the names that `CUDA_VISIBLE_DEVICES` takes."""
    count = torch.cuda.device_count() if has_gpu() else 0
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


def has_bf16(device: torch.device) -> bool:
    """Tell whether the device multiplies bf16 numbers in hardware."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # Every CPU that has AMX has these instructions too.
    return bool(torch.cpu._is_avx512_bf16_supported())


def choose_precision(setting: PrecisionSetting, device: torch.device) -> Precision:
    """Return the precision that a setting stands for on this device."""
    if setting != "auto":
        return setting
    return "bf16" if has_bf16(device) else "float32"


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    """Return a context whose matrix products and convolutions have this precision."""
    # A cast that was cached without gradients would cut the gradients of a later use.
    enabled = precision == "bf16"
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)


@contextmanager
def casting_once() -> Iterator[None]:
    """Let `autocast` keep each weight's cast. The block must compute no gradients."""
    before = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(True)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(before)


def cast_for_good(network: nn.Module) -> None:
    """Turn the weights that `autocast` would cast into bf16, in a network that is not trained."""
    for module in network.modules():
        if isinstance(module, nn.Linear | nn.Conv2d):
            module.to(torch.bfloat16)
