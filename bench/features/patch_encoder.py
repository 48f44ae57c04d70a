"""A vision Transformer as a model sees it, whichever library has built it."""

from contextlib import ExitStack
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from bench.features.extraction import Normalise


def bears_dropout(architecture: str) -> bool:
    """Tell whether an encoder keeps its features with dropout on its tokens.

    DINO's do not. At 0.1, DINOv2's tokens keep a cosine of only 0.4 with those without dropout.
    """
    return "dino" not in architecture.lower()


class PatchEncoder(nn.Module):
    """Encodes uint8 pixels [B, 3, R, R] as patch tokens [B, N, width], with no class token."""

    def __init__(self, vit: Any, normalise: Normalise, width: int | None = None) -> None:
        super().__init__()
        self.vit = vit
        self.normalise = normalise
        self.width: int = width or vit.num_features

    def forward(self, pixels: Tensor) -> Tensor:
        tokens: Tensor = self.vit.forward_features(self.normalise(pixels))
        return tokens[:, self.vit.num_prefix_tokens :]

    def train(self, mode: bool = True) -> Self:
        """While it is frozen, it has no dropout."""
        return super().train(mode and any(weight.requires_grad for weight in self.parameters()))

    @property
    def blocks(self) -> list[nn.Module]:
        """The Transformer's layers."""
        return list(self.vit.blocks)

    def self_attention(self, pixels: Tensor, patch: int) -> dict[int, Tensor]:
        """Return the attention [heads, N] from one patch of one image to all its patches.

        It is given for the first, the middle and the last layer, which are numbered from 1. Only
        timm's plain attention is known here, so any other encoder gives no layers.
        """
        from timm.layers.attention import Attention

        if not all(type(getattr(block, "attn", None)) is Attention for block in self.blocks):
            return {}
        depth = len(self.vit.blocks)
        first_patch = self.vit.num_prefix_tokens
        found: dict[int, Tensor] = {}

        # timm's fused attention returns no weights, so a hook computes them from the layer's input.
        def record(layer: int, attention: Any, arguments: tuple[Tensor, ...]) -> None:
            tokens = arguments[0][0]  # [tokens, width]
            qkv = attention.qkv(tokens).unflatten(1, (3, attention.num_heads, -1))
            query = attention.q_norm(qkv[first_patch + patch, 0])  # [heads, head width]
            keys = attention.k_norm(qkv[:, 1])  # [tokens, heads, head width]
            scores = torch.einsum("hd,nhd->hn", query, keys) * attention.scale
            found[layer] = scores.softmax(1)[:, first_patch:]

        with ExitStack() as hooks:
            for layer in {1, max(1, depth // 2), depth}:
                attention = self.vit.blocks[layer - 1].attn
                hook = attention.register_forward_pre_hook(partial(record, layer))
                hooks.enter_context(hook)
            self(pixels)
        return found
