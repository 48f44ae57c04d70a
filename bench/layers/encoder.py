"""A post-norm Transformer encoder over extracted features."""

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

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        x = self.after_attention(x, self.attention(x, packing, self.attention.project(x, packing)))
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

    def forward(self, features: Tensor, packing: Packing) -> list[Tensor]:
        """From padded features to packed levels: the projected input, then each layer's output."""
        levels = [self.embed(packing.pack(features))]
        for layer in self.layers:
            levels.append(layer(levels[-1], packing))
        return levels
