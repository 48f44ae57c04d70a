"""Where tensors live, and in what precision they are computed."""

import torch


def default_device() -> torch.device:
    """CUDA when there is one. `CUDA_VISIBLE_DEVICES` picks the card, or hides them all."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def autocast(device: torch.device) -> torch.autocast:
    """bf16 on a card that has it; float32 elsewhere."""
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    # Cached casts made while decoding without gradients would cut the gradients of the next pass.
    return torch.autocast(device.type, torch.bfloat16, enabled=native, cache_enabled=False)
