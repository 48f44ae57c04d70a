"""The precision in which networks compute."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from bench.config.settings import Precision, PrecisionSetting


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
