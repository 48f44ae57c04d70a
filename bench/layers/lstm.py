"""The parts of LSTM decoders. Vectors are [B, K, D], so an image's own parts broadcast over K."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bench.layers.interface import State, Tokens


class Lstm(nn.Module):
    """One step of an LSTM.

    Unlike `nn.LSTMCell`, it can take a term of its gates ready-made. An input that is the same for
    all words and captions of an image is then multiplied only once.
    """

    def __init__(self, input_dim: int, dim: int, bias: bool = True) -> None:
        super().__init__()
        self.gates = nn.Linear(input_dim + dim, 4 * dim, bias)

    def forward(self, inputs: Sequence[Tensor], state: State, fixed: Tensor | None = None) -> State:
        """Return the next state, [hidden, cell].

        `inputs` are joined along their channels. `fixed` [B, 1, 4 D] is added to the gates.
        """
        hidden, cell = state
        gates = self.gates(torch.cat([*inputs, hidden], -1))  # [B, K, 4 D]
        if fixed is not None:
            gates = gates + fixed
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4, -1)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        hidden = output_gate.sigmoid() * cell.tanh()
        return [hidden, cell]


class Attendable(NamedTuple):
    """An image's tokens, projected for one `AdditiveAttention`."""

    keys: Tensor
    """[B, 1, N, attention width]"""
    values: Tensor
    """[B, N, D], zero at the padding."""
    padding: Tensor
    """[B, 1, N], true where a token is padding."""


class AdditiveAttention(nn.Module):
    """Attention that scores token v for query h as w . tanh(W v + U h) (Bahdanau et al., 2015)."""

    def __init__(self, query_dim: int, source_dim: int, dim: int) -> None:
        super().__init__()
        self.key = nn.Linear(source_dim, dim)  # W
        self.query = nn.Linear(query_dim, dim, bias=False)  # U
        self.score = nn.Linear(dim, 1, bias=False)  # w

    def project(self, source: Tokens, values: Tensor | None = None) -> Attendable:
        """Prepare an image's tokens, once for all its words. They are the default `values`."""
        if values is None:
            values = source.values
        values = values * source.mask[..., None]
        keys = source.map(self.key).values
        if keys.is_cpu:  # as `forward` takes them there
            keys = keys.to(self.score.weight.dtype)
        return Attendable(keys[:, None], values, ~source.mask[:, None])

    def forward(self, query: Tensor, source: Attendable) -> Tensor:
        """Return the attended values [B, K, D]. An image with no tokens gives zero."""
        projected = self.query(query)[:, :, None]  # [B, K, 1, attention width]
        scores: Tensor  # [B, K, N]
        if projected.is_cpu:
            # tanh(x) = 2 sigmoid(2 x) - 1, and the softmax ignores the constant. A CPU takes a
            # fraction of the time for a sigmoid. In bf16, the constant would cost too many digits.
            with torch.autocast("cpu", enabled=False):
                summed = source.keys + projected.to(self.score.weight.dtype)
                scores = 2 * (summed.mul_(2).sigmoid_() @ self.score.weight[0])
        else:
            scores = self.score((source.keys + projected).tanh())[..., 0]

        # Minus infinity would give NaN for an image that is all padding.
        lowest = torch.finfo(scores.dtype).min
        weights = scores.masked_fill(source.padding, lowest).softmax(-1)
        attended: Tensor = weights @ source.values
        return attended


def rectified(input_dim: int, dim: int, dropout: float) -> nn.Module:
    """Build a linear layer that is followed by ReLU and dropout."""
    return nn.Sequential(nn.Linear(input_dim, dim), nn.ReLU(), nn.Dropout(dropout))
