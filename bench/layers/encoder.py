"""A post-norm Transformer encoder over extracted features."""

from collections.abc import Sequence
from math import inf

from torch import Tensor, nn

from bench.layers.attention import AddNorm, Attention, feed_forward
from bench.layers.packing import Packing


class EncoderLayer(nn.Module):
    def __init__(self, dim: int, heads: int, inner: int, dropout: float, slots: int) -> None:
        super().__init__()
        self.attention = Attention(dim, heads, dim, slots)
        self.feed_forward = feed_forward(dim, inner, nn.ReLU, dropout)
        self.after_attention = AddNorm(dim, dropout)
        self.after_feed_forward = AddNorm(dim, dropout)

    def forward(self, x: Tensor, packing: Packing, bias: Tensor | None) -> Tensor:
        source = self.attention.project(x, packing)
        if bias is not None:
            bias = bias if source.mask is None else bias.masked_fill(~source.mask, -inf)
            source = source._replace(mask=bias.to(source.keys.dtype))
        x = self.after_attention(x, self.attention(x, packing, source))
        output: Tensor = self.after_feed_forward(x, self.feed_forward(x))
        return output


class Encoder(nn.Module):
    def __init__(
        self,
        *,
        input_dim: int,
        layers: int,
        dim: int,
        heads: int,
        inner: int,
        dropout: float,
        slots: int = 0,
    ) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            nn.Linear(input_dim, dim), nn.ReLU(), nn.Dropout(dropout), nn.LayerNorm(dim)
        )
        self.layers = nn.ModuleList(
            EncoderLayer(dim, heads, inner, dropout, slots) for _ in range(layers)
        )

    def forward(
        self, features: Tensor, packing: Packing, biases: Sequence[Tensor] = ()
    ) -> list[Tensor]:
        """From padded features to packed levels: the projected input, then each layer's output.

        `biases` [B, heads, N, N], one for each layer, are added to the attention logits.
        """
        levels = [self.embed(packing.pack(features))]
        for index, layer in enumerate(self.layers):
            levels.append(layer(levels[-1], packing, biases[index] if biases else None))
        return levels
