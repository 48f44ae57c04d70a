"""Multi-head attention over an image's tokens, and the sublayers around it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from bench.layers.linear import Linear
from bench.layers.packing import Packing


class KeysValues(NamedTuple):
    keys: Tensor
    """[B, heads, N, head width], as are the values."""
    values: Tensor
    mask: Tensor | None
    """[B, 1, 1, N], or None when every token is real. A float mask is added to the logits."""


class Attention(nn.Module):
    """Keys and values are projected once for an image, and every query on it shares them.

    `slots` adds learned keys and values, drawn and scaled as in M2 (Cornia et al., 2020).
    """

    def __init__(
        self,
        dim: int,
        heads: int,
        source_dim: int,
        slots: int = 0,
        *,
        output: bool = True,
        dropout: float = 0.0,
    ) -> None:
        """Without `output` the heads are only joined. `dropout` is on the attention weights."""
        super().__init__()
        self.heads, self.slots, self.dropout = heads, slots, dropout
        self.query = Linear(dim, dim)
        self.key_value = Linear(source_dim, 2 * dim)
        self.output = Linear(dim, dim) if output else nn.Identity()
        if slots:
            self.slot_keys = nn.Parameter(torch.randn(1, slots, dim) / (dim // heads))
            self.slot_values = nn.Parameter(torch.randn(1, slots, dim) / slots)

    def project(self, source: Tensor, packing: Packing) -> KeysValues:
        """From packed tokens [tokens, source_dim] of images [B, N]."""
        keys, values = packing.pad(self.key_value(source)).chunk(2, -1)
        mask = packing.mask
        if self.slots:
            images, head_width = len(mask), keys.shape[-1] // self.heads
            slot_keys = (self.slot_keys * head_width**0.5).to(keys.dtype)
            slot_values = (self.slot_values * self.slots**0.5).to(values.dtype)
            keys = torch.cat([keys, slot_keys.expand(images, -1, -1)], 1)
            values = torch.cat([values, slot_values.expand(images, -1, -1)], 1)
            mask = pad(mask, (0, self.slots), value=True)
        # An image with no tokens attends to its padding, which is zero, and not to nothing.
        visible = None if packing.full else (mask | ~mask.any(1, keepdim=True))[:, None, None]
        return KeysValues(self._split(keys), self._split(values), visible)

    def forward(self, x: Tensor, packing: Packing, source: KeysValues) -> Tensor:
        """Packed queries of [B, ...]. All axes after the first are folded into one of queries."""
        queries = packing.pad(self.query(x))
        attended = scaled_dot_product_attention(
            self._split(queries.flatten(1, -2)), *source, self.dropout if self.training else 0.0
        )
        output: Tensor = self.output(packing.pack(attended.transpose(1, 2).reshape(queries.shape)))
        return output

    def weights(self, x: Tensor, packing: Packing, source: KeysValues) -> Tensor:
        """What `forward` attends with: packed [queries, N], averaged over the heads."""
        queries = packing.pad(self.query(x))
        scores = self._split(queries.flatten(1, -2)) @ source.keys.mT / source.keys.shape[-1] ** 0.5
        if source.mask is not None:
            scores = scores.masked_fill(~source.mask, -torch.inf)
        return packing.pack(scores.softmax(-1).mean(1).unflatten(1, queries.shape[1:-1]))

    def _split(self, x: Tensor) -> Tensor:
        return torch.unflatten(x, -1, (self.heads, -1)).transpose(1, 2)


class AddNorm(nn.Module):
    """The post-norm residual connection: LayerNorm(x + dropout(update))."""

    def __init__(self, dim: int, dropout: float) -> None:
        super().__init__()
        self.dropout, self.norm = nn.Dropout(dropout), nn.LayerNorm(dim)

    def forward(self, x: Tensor, update: Tensor) -> Tensor:
        normed: Tensor = self.norm(x + self.dropout(update))
        return normed


def feed_forward(dim: int, inner: int, activation: type[nn.Module], dropout: float) -> nn.Module:
    return nn.Sequential(Linear(dim, inner), activation(), nn.Dropout(dropout), Linear(inner, dim))
