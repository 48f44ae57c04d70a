"""Multi-head attention over an image's tokens, and the sublayers around it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from bench.layers.kernels import Linear, dropped
from bench.layers.packing import Packing

_FEW_TOKENS = 128


class KeysValues(NamedTuple):
    """An image's tokens, projected for one attention layer."""

    keys: Tensor
    """[B, heads, N, head width]"""
    values: Tensor
    """[B, heads, N, head width]"""
    mask: Tensor | None
    """[B, 1, 1, N], or None when every token is real. A float mask is added to the logits."""


def attend(queries: Tensor, source: KeysValues, dropout: float, is_causal: bool = False) -> Tensor:
    """Return the attention's result, in the queries' shape and type.

    It is torch's fused kernel, but for training on a CPU. There its backward pass is up to
    nine times slower in bf16 than in float32, and plain products beat both over few tokens.
    """
    keys, values, mask = source
    is_bf16 = queries.dtype == torch.bfloat16
    if not (queries.is_cpu and queries.requires_grad and (is_bf16 or dropout)):
        return scaled_dot_product_attention(queries, keys, values, mask, dropout, is_causal)

    if dropout or (keys.shape[-2] <= _FEW_TOKENS and not is_causal):
        scores = (queries * queries.shape[-1] ** -0.5) @ keys.mT  # [B, heads, Q, N]
        if is_causal:
            mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
        if mask is not None and not mask.is_floating_point():
            mask = torch.where(mask, 0, -torch.inf)
        if mask is not None:
            scores = scores + mask.to(scores.dtype)
        return dropped(scores.softmax(-1), dropout) @ values

    if mask is not None and mask.is_floating_point():
        mask = mask.float()
    with torch.autocast("cpu", enabled=False):
        attended = scaled_dot_product_attention(
            queries.float(), keys.float(), values.float(), mask, dropout, is_causal
        )
    return attended.to(queries.dtype)


class Attention(nn.Module):
    """Multi-head attention in two calls: `project` once for an image, then `forward` for queries.

    All captions and beams of an image share its keys and values.

    `slots` adds learned keys and values, drawn and scaled as in M2 (Cornia et al., 2020).
    Without `output`, the heads are joined but not projected. `dropout` is on the attention weights.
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
        super().__init__()
        self.heads = heads
        self.slots = slots
        self.dropout = dropout
        self.query = Linear(dim, dim)
        self.key_value = Linear(source_dim, 2 * dim)
        self.output = Linear(dim, dim) if output else nn.Identity()
        if slots:
            head_width = dim // heads
            self.slot_keys = nn.Parameter(torch.randn(1, slots, dim) / head_width)
            self.slot_values = nn.Parameter(torch.randn(1, slots, dim) / slots)

    def project(self, source: Tensor, packing: Packing) -> KeysValues:
        """Return the keys and values of packed image tokens [tokens, source_dim]."""
        projected = packing.pad(self.key_value(source))  # [B, N, 2 D]
        keys, values = projected.chunk(2, -1)
        mask = packing.mask  # [B, N]

        if self.slots:
            images = len(mask)
            head_width = keys.shape[-1] // self.heads
            slot_keys = (self.slot_keys * head_width**0.5).to(keys.dtype)
            slot_values = (self.slot_values * self.slots**0.5).to(values.dtype)
            keys = torch.cat([keys, slot_keys.expand(images, -1, -1)], 1)  # [B, N + slots, D]
            values = torch.cat([values, slot_values.expand(images, -1, -1)], 1)
            mask = pad(mask, (0, self.slots), value=True)

        visible = None
        if not packing.full:
            # A softmax over nothing is undefined, so an image with no tokens attends to its
            # padding, which is zero.
            is_empty = ~mask.any(1, keepdim=True)
            visible = (mask | is_empty)[:, None, None]
        return KeysValues(self._split(keys), self._split(values), visible)

    def forward(self, x: Tensor, packing: Packing, source: KeysValues) -> Tensor:
        """Attend from packed queries [queries, D] to `source`, and return the packed result.

        The packing's first axis is B. The others, such as K and T, are folded into one, Q.
        """
        padded = packing.pad(self.query(x))  # [B, ..., D]
        queries = self._split(padded.flatten(1, -2))  # [B, heads, Q, head width]
        dropout = self.dropout if self.training else 0.0
        attended = attend(queries, source, dropout)
        joined = attended.transpose(1, 2).reshape(padded.shape)  # [B, ..., D]
        output: Tensor = self.output(packing.pack(joined))
        return output

    def weights(self, x: Tensor, packing: Packing, source: KeysValues) -> Tensor:
        """Return the weights that `forward` attends with, averaged over the heads: [queries, N]."""
        padded = packing.pad(self.query(x))  # [B, ..., D]
        queries = self._split(padded.flatten(1, -2))
        head_width = source.keys.shape[-1]
        scores = queries @ source.keys.mT / head_width**0.5  # [B, heads, Q, N]
        if source.mask is not None:
            scores = scores.masked_fill(~source.mask, -torch.inf)
        weights = scores.softmax(-1).mean(1)  # [B, Q, N]
        return packing.pack(weights.unflatten(1, padded.shape[1:-1]))

    def _split(self, x: Tensor) -> Tensor:
        """Split [B, N, D] into heads: [B, heads, N, head width]."""
        return torch.unflatten(x, -1, (self.heads, -1)).transpose(1, 2)


class AddNorm(nn.Module):
    """The post-norm residual connection: LayerNorm(x + dropout(update))."""

    def __init__(self, dim: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(dim)

    def forward(self, x: Tensor, update: Tensor) -> Tensor:
        normed: Tensor = self.norm(x + self.dropout(update))
        return normed


def feed_forward(dim: int, inner: int, activation: type[nn.Module], dropout: float) -> nn.Module:
    """Build a Transformer's feed-forward block, which widens each token to `inner` and back."""
    return nn.Sequential(
        Linear(dim, inner),
        activation(),
        nn.Dropout(dropout),
        Linear(inner, dim),
    )
