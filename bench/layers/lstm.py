"""The parts of LSTM decoders. Vectors are [B, K, D], so an image's own parts broadcast over K."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bench.layers.interface import State, Tokens


class Lstm(nn.Module):
    """One step of an LSTM. Unlike `nn.LSTMCell`, it takes a share of its gates ready-made, so that
    an input which is the same for all words and captions of an image is multiplied only once."""

    def __init__(self, input_dim: int, dim: int, bias: bool = True) -> None:
        super().__init__()
        self.gates = nn.Linear(input_dim + dim, 4 * dim, bias)

    def forward(self, inputs: Sequence[Tensor], state: State, fixed: Tensor | None = None) -> State:
        """The next [hidden, cell]. `inputs` are joined, and `fixed` is [B, 1, 4 D]."""
        hidden, cell = state
        gates = self.gates(torch.cat([*inputs, hidden], -1))
        keep, forget, candidate, show = (gates if fixed is None else gates + fixed).chunk(4, -1)
        cell = forget.sigmoid() * cell + keep.sigmoid() * candidate.tanh()
        return [show.sigmoid() * cell.tanh(), cell]


class Attendable(NamedTuple):
    keys: Tensor
    """[B, 1, N, attention width]"""
    values: Tensor
    """[B, N, D], zero where `padding` [B, 1, N] is true."""
    padding: Tensor


class AdditiveAttention(nn.Module):
    """score_i = w . tanh(W v_i + U h) (Bahdanau et al., 2015)."""

    def __init__(self, query_dim: int, source_dim: int, dim: int) -> None:
        super().__init__()
        self.key, self.query = nn.Linear(source_dim, dim), nn.Linear(query_dim, dim, bias=False)
        self.score = nn.Linear(dim, 1, bias=False)

    def project(self, source: Tokens, values: Tensor | None = None) -> Attendable:
        """Once for an image. The tokens are their own values unless others are given."""
        values = (source.values if values is None else values) * source.mask[..., None]
        return Attendable(source.map(self.key).values[:, None], values, ~source.mask[:, None])

    def forward(self, query: Tensor, source: Attendable) -> Tensor:
        """An image with no tokens gives zero."""
        scores: Tensor = self.score((source.keys + self.query(query)[:, :, None]).tanh())[..., 0]
        scores = scores.masked_fill(source.padding, torch.finfo(scores.dtype).min)
        return scores.softmax(-1) @ source.values


def rectified(input_dim: int, dim: int, dropout: float) -> nn.Module:
    return nn.Sequential(nn.Linear(input_dim, dim), nn.ReLU(), nn.Dropout(dropout))
