"""Att2in (Rennie et al., 2017), the tables' SCST row: the image enters only the LSTM's cell."""

import torch
from torch import Tensor, nn

from bench.layers import (
    AdditiveAttention,
    Attendable,
    Context,
    Count,
    Inputs,
    RecurrentCaptioner,
    State,
    rectified,
)

from .lstm import ShowTellSettings


class Att2inSettings(ShowTellSettings):
    attention_dim: Count
    rectified_inputs: bool
    """Att2in2: features and words first pass through embeddings with ReLU and dropout."""


class Att2in(RecurrentCaptioner[Attendable]):
    Settings = Att2inSettings

    def __init__(self, settings: Att2inSettings, context: Context) -> None:
        super().__init__(settings, context.vocabulary, settings.rectified_inputs, settings.word_dim)
        self.features, dim = settings.features, self.dim
        width = context.widths[self.features]
        self.image: nn.Module = nn.Identity()
        if settings.rectified_inputs:
            self.image, width = rectified(width, dim, settings.dropout), dim
        self.attention = AdditiveAttention(dim, width, settings.attention_dim)
        self.to_cell = nn.Linear(width, 2 * dim, bias=False)
        self.gates = nn.Linear(self.word_dim + dim, 5 * dim)

    def encode(self, inputs: Inputs) -> Attendable:
        tokens = inputs[self.features].map(self.image)
        # The map into the cell is linear, so it may come before the weighted sum, once an image.
        return self.attention.project(tokens, tokens.map(self.to_cell).values)

    def init_state(self, memory: Attendable) -> State:
        return self.zeros(len(memory.values), 2)

    def advance(self, memory: Attendable, state: State, word: Tensor) -> tuple[Tensor, State]:
        hidden, cell = state
        sums = self.gates(torch.cat([word, hidden], -1))
        gates, candidates = sums.split([3 * self.dim, 2 * self.dim], -1)
        keep, forget, show = gates.sigmoid().chunk(3, -1)
        maxout = torch.maximum(*(candidates + self.attention(hidden, memory)).chunk(2, -1))
        cell = forget * cell + keep * maxout
        hidden = show * cell.tanh()
        return hidden, [hidden, cell]
