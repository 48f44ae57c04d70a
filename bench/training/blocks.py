"""Compiling a model's Transformer layers, and recomputing their activations to save memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from bench.config.settings import PassSettings
from bench.features.vit import PatchEncoder
from bench.layers import DecoderLayer
from bench.layers.encoder import EncoderLayer
from bench.progress import say


def prepare_blocks(model: nn.Module, settings: PassSettings) -> None:
    """Only passes with gradients change. Decoding has a new shape for each word, and stays eager.

    Layers of one class share their compiled code, so the depth adds no time to the compilation.
    """
    if not (settings.compile or settings.activation_checkpointing):
        return
    modules = list(model.modules())
    fixed = [block for m in modules if isinstance(m, PatchEncoder) for block in m.vit.blocks]
    varying = [m for m in modules if isinstance(m, EncoderLayer | DecoderLayer)]
    if not fixed + varying:
        say(
            f"Warning: {type(model).__name__} has none of the shared Transformer layers, so "
            "compile and activation_checkpointing do nothing. micro_batch saves memory."
        )
    for block in fixed + varying:
        forward = type(block).forward
        if settings.compile:
            forward = torch.compile(forward, dynamic=True if block in varying else None)
        if settings.activation_checkpointing:
            forward = partial(checkpoint, forward, use_reentrant=False)
        block.forward = partial(_either, block, forward)


def _either(block: nn.Module, training: Callable[..., Any], *arguments: Any) -> Any:
    return (training if torch.is_grad_enabled() else type(block).forward)(block, *arguments)
