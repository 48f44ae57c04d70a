"""A Transformer encoder over extracted features. Its layers are post-norm by default."""

from collections.abc import Sequence
from math import inf

from torch import Tensor, nn

from bench.layers.attention import AddNorm, Attention, feed_forward
from bench.layers.packing import Packing


class EncoderLayer(nn.Module):
    """Self-attention over an image's tokens, and a feed-forward block."""

    def __init__(self, dim: int, heads: int, inner: int, dropout: float, slots: int) -> None:
        super().__init__()
        self.attention = Attention(dim, heads, dim, slots)
        self.feed_forward = feed_forward(dim, inner, nn.ReLU, dropout)
        self.after_attention = AddNorm(dim, dropout)
        self.after_feed_forward = AddNorm(dim, dropout)

    def forward(self, x: Tensor, packing: Packing, bias: Tensor | None) -> Tensor:
        """Transform packed tokens [tokens, D]. `bias` is added to the attention logits."""
        x = self.after_attention(x, self.attend(x, packing, bias))
        output: Tensor = self.after_feed_forward(x, self.feed_forward(x))
        return output

    def attend(self, x: Tensor, packing: Packing, bias: Tensor | None) -> Tensor:
        """Return the self-attention's result, without the residual connection."""
        source = self.attention.project(x, packing)
        if bias is not None:
            # The kernel takes a single mask, so the padding is folded into the bias.
            if source.mask is not None:
                bias = bias.masked_fill(~source.mask, -inf)
            source = source._replace(mask=bias.to(source.keys.dtype))

        attended: Tensor = self.attention(x, packing, source)
        return attended


class Encoder(nn.Module):
    """A projection of the features to the model's width, and a stack of encoder layers."""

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
        layer: type[EncoderLayer] = EncoderLayer,
        input_dropout: float | None = None,
        input_norm: bool = True,
    ) -> None:
        """`input_dropout` replaces `dropout` on the projected features."""
        super().__init__()
        self.embed = nn.Sequential(
            nn.Linear(input_dim, dim),
            nn.ReLU(),
            nn.Dropout(dropout if input_dropout is None else input_dropout),
        )
        if input_norm:
            self.embed.append(nn.LayerNorm(dim))
        self.layers = nn.ModuleList(layer(dim, heads, inner, dropout, slots) for _ in range(layers))

    def forward(
        self, features: Tensor, packing: Packing, biases: Sequence[Tensor] = ()
    ) -> list[Tensor]:
        """Encode padded features [B, N, input_dim], and return every level as [tokens, D].

        The first level is the projected input, and each layer's output follows.
        `biases` [B, heads, N, N], one for each layer, are added to the attention logits.
        """
        x = self.embed(packing.pack(features))
        levels = [x]
        for index, layer in enumerate(self.layers):
            bias = biases[index] if biases else None
            x = layer(x, packing, bias)
            levels.append(x)
        return levels
