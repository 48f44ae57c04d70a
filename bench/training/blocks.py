"""Compiling a model's Transformer layers, and recomputing their activations to save memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from bench.config.settings import PassSettings
from bench.features.patch_encoder import PatchEncoder
from bench.layers import DecoderLayer
from bench.layers.encoder import EncoderLayer
from bench.progress import warn


def prepare_blocks(model: nn.Module, settings: PassSettings) -> None:
    """Compile or checkpoint the model's Transformer layers in place, as the settings ask.

    Only passes with gradients change. Decoding has a new shape for each word, and stays eager.
    Layers of one class share their compiled code, so the depth adds no time to the compilation.
    """
    if not (settings.compile or settings.activation_checkpointing):
        return

    # A ViT always has the same number of patches, but the numbers of regions and words vary.
    vit_blocks: list[nn.Module] = []
    shared_layers: list[nn.Module] = []
    for module in model.modules():
        if isinstance(module, PatchEncoder):
            vit_blocks.extend(module.blocks)
        elif isinstance(module, EncoderLayer | DecoderLayer):
            shared_layers.append(module)

    if not vit_blocks and not shared_layers:
        warn(
            f"{type(model).__name__} has none of the shared Transformer layers, so "
            "compile and activation_checkpointing do nothing. micro_batch saves memory."
        )
    for block in vit_blocks:
        _replace_forward(block, settings, dynamic=None)
    for block in shared_layers:
        _replace_forward(block, settings, dynamic=True)


def _replace_forward(block: nn.Module, settings: PassSettings, dynamic: bool | None) -> None:
    """Give the block a `forward` for training. `dynamic` is the option of `torch.compile`."""
    # Wrapping the method, and not the module, keeps the names of the weights as they are.
    training_forward = type(block).forward
    if settings.compile:
        training_forward = torch.compile(training_forward, dynamic=dynamic)
    if settings.activation_checkpointing:
        training_forward = partial(checkpoint, training_forward, use_reentrant=False)
    block.forward = partial(_forward, block, training_forward)


def _forward(
    block: nn.Module, training_forward: Callable[..., Any], *arguments: Any, **options: Any
) -> Any:
    """Run `training_forward` in a pass with gradients, and the block's plain method otherwise."""
    if torch.is_grad_enabled():
        return training_forward(block, *arguments, **options)
    return type(block).forward(block, *arguments, **options)
