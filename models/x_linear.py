"""The X-Linear attention block (Pan et al., 2020), on packed tokens."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, pad

from bench.layers import Packing

CELU_ALPHA = 1.3


class HeadNorm(nn.GroupNorm):
    """Normalises each head of [tokens, D]. torch's kernel, which is for images, is slow on that."""

    def forward(self, input: Tensor) -> Tensor:
        heads = torch.unflatten(input, -1, (self.num_groups, -1))
        normed = layer_norm(heads, heads.shape[-1:], eps=self.eps).flatten(-2)
        return torch.addcmul(self.bias.to(normed.dtype), normed, self.weight.to(normed.dtype))


class XLinear(nn.Module):
    """Bilinear pooling of the query with each key gives weights over positions and channels."""

    def __init__(self, dim: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, width = heads, dim // heads
        self.query, self.own_value, self.key, self.value = (
            nn.Sequential(nn.Linear(dim, dim), nn.CELU(CELU_ALPHA), HeadNorm(heads, dim))
            for _ in range(4)
        )
        half = (width + 1) // 2
        self.reduce = nn.Sequential(nn.Linear(width, half), nn.ReLU(), nn.Dropout(dropout))
        self.position = nn.Linear(half, 1, bias=False)
        self.channel = nn.Linear(half, width)

    def _pooled(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Return W (q * k) + b [G, heads, half, Q, N], for [G, heads, Q or N, width].

        That is (W * q) k, so the largest tensor of the model, with every q * k, is never built.
        """
        plain, bias = self.get_parameter("reduce.0.weight"), self.get_parameter("reduce.0.bias")
        # The bias is the weight of one more channel, which is 1 in every query and key.
        queries, keys = (pad(each, (0, 1), value=1.0) for each in (queries, keys))
        weight = torch.cat([plain, bias[:, None]], 1).to(queries.dtype)
        count, width = queries.shape[2:]
        weighted = queries.flatten(2)[:, :, None] * weight.repeat(1, count)  # long rows are quick
        pooled = weighted.view(*keys.shape[:2], -1, width) @ keys.mT
        return torch.unflatten(pooled, 2, (len(weight), count))

    def project(self, x: Tensor, packing: Packing) -> Tensor:
        """Keys beside values, padded: [..., N, 2 D]."""
        return packing.pad(torch.cat([self.key(x), self.value(x)], -1))

    def forward(self, x: Tensor, packing: Packing, source: Tensor, visible: Tensor) -> Tensor:
        """The queries fall into G groups of Q, each on its own row of `source` [G, N, 2 D].
        `visible` broadcasts to [G, Q, N]."""
        keys, values = source.unflatten(-1, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
        padded = packing.pad(self.query(x))
        queries = padded.view(len(source), -1, self.heads, keys.shape[-1]).transpose(1, 2)
        joint = self.reduce[1:](self._pooled(queries, keys))  # [G, heads, half, Q, N]
        visible = visible[:, None].expand(-1, -1, *joint.shape[-2:])
        position = self.position.weight.expand(*joint.shape[:2], -1, -1)
        scores = (position @ joint.flatten(3)).view_as(joint[:, :, 0])
        weights = scores.masked_fill(~visible, torch.finfo(scores.dtype).min).softmax(-1)
        evenly = (visible / visible.sum(-1, keepdim=True).clamp(min=1)).to(joint.dtype)
        # `self.channel` would transpose the means, and with them the large gradient of `joint`.
        means = (joint * evenly[:, :, None]).sum(-1)  # [G, heads, half, Q]
        channel = self.channel.weight.expand(*joint.shape[:2], -1, -1)
        channels = ((channel @ means).mT + self.channel.bias.to(means.dtype)).sigmoid()
        attended = (channels * (weights @ values)).transpose(1, 2).reshape(padded.shape)
        output: Tensor = self.own_value(x) * packing.pack(attended)
        return output
