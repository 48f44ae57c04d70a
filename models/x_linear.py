"""The X-Linear attention block (Pan et al., 2020), on packed tokens."""

import torch
from torch import Tensor, nn

from bench.layers import Packing

CELU_ALPHA = 1.3


class XLinear(nn.Module):
    """Bilinear pooling of the query with each key gives weights over positions and channels."""

    def __init__(self, dim: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, width = heads, dim // heads
        self.query, self.own_value, self.key, self.value = (
            nn.Sequential(nn.Linear(dim, dim), nn.CELU(CELU_ALPHA), nn.GroupNorm(heads, dim))
            for _ in range(4)
        )
        half = (width + 1) // 2
        self.reduce = nn.Sequential(nn.Linear(width, half), nn.ReLU(), nn.Dropout(dropout))
        self.position = nn.Linear(half, 1, bias=False)
        self.channel = nn.Linear(half, width)

    def project(self, x: Tensor, packing: Packing) -> Tensor:
        """Keys beside values, padded: [..., N, 2 D]."""
        return packing.pad(torch.cat([self.key(x), self.value(x)], -1))

    def forward(self, x: Tensor, packing: Packing, source: Tensor, visible: Tensor) -> Tensor:
        """The queries fall into G groups of Q, each on its own row of `source` [G, N, 2 D].
        `visible` broadcasts to [G, Q, N]."""
        keys, values = source.unflatten(-1, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
        padded = packing.pad(self.query(x))
        queries = padded.view(len(source), -1, self.heads, keys.shape[-1]).transpose(1, 2)
        joint = self.reduce(queries[:, :, :, None] * keys[:, :, None])  # [G, heads, Q, N, half]
        visible = visible[:, None]
        scores = self.position(joint)[..., 0]
        weights = scores.masked_fill(~visible, torch.finfo(scores.dtype).min).softmax(-1)
        evenly = (visible / visible.sum(-1, keepdim=True).clamp(min=1))[..., None]
        channels = self.channel((joint * evenly).sum(3)).sigmoid()
        attended = (channels * (weights @ values)).transpose(1, 2).reshape(padded.shape)
        output: Tensor = self.own_value(x) * packing.pack(attended)
        return output
