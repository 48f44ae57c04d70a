"""AoANet (Huang et al., 2019): a gate decides how much of each attention's result passes."""

from typing import NamedTuple, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from bench.layers import (
    Attention,
    Context,
    Count,
    Inputs,
    KeysValues,
    Lstm,
    Packing,
    RecurrentCaptioner,
    RecurrentSettings,
    Share,
    State,
    Tokens,
    check_multiple,
    rectified,
)


class AoaNetSettings(RecurrentSettings):
    encoder_layers: Count
    heads: Count
    aoa_dropout: Share
    """On what enters the encoder's gates."""
    attention_dropout: Share
    """On attention weights, and on the encoder's residual branches."""
    word_dim: Count | None = None
    """The width of the word embeddings, if it is not `decoder_dim`."""

    @model_validator(mode="after")
    def _whole_heads(self) -> Self:
        check_multiple(self, "decoder_dim", "heads")
        return self

    def inputs(self) -> tuple[str, ...]:
        return ("regions",)

    def attention(self) -> Attention:
        """AoA takes the place of its output projection."""
        dim = self.decoder_dim
        return Attention(dim, self.heads, dim, output=False, dropout=self.attention_dropout)


class AttentionOnAttention(nn.Module):
    def __init__(self, dim: int, dropout: float) -> None:
        super().__init__()
        self.dropout, self.linear = nn.Dropout(dropout), nn.Linear(2 * dim, 2 * dim)

    def forward(self, query: Tensor, attended: Tensor) -> Tensor:
        return nn.functional.glu(self.linear(self.dropout(torch.cat([attended, query], -1))))


class Refiner(nn.Module):
    """Pre-norm, and with no feed-forward block."""

    def __init__(self, settings: AoaNetSettings) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(settings.decoder_dim), settings.attention()
        self.aoa = AttentionOnAttention(settings.decoder_dim, settings.aoa_dropout)
        self.dropout = nn.Dropout(settings.attention_dropout)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        normed = self.norm(x)
        attended = self.attention(normed, packing, self.attention.project(normed, packing))
        update: Tensor = self.dropout(self.aoa(normed, attended))
        return x + update


class Refined(NamedTuple):
    mean: Tensor
    source: KeysValues


class AoaNet(RecurrentCaptioner[Refined]):
    Settings = AoaNetSettings

    def __init__(self, settings: AoaNetSettings, context: Context) -> None:
        super().__init__(settings, context.vocabulary, rectify=True, word_dim=settings.word_dim)
        dim = self.dim
        self.regions = rectified(context.widths["regions"], dim, settings.dropout)
        self.refiners = nn.ModuleList(Refiner(settings) for _ in range(settings.encoder_layers))
        self.norm, self.query_norm = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.lstm = Lstm(self.word_dim + dim, dim)
        self.attention, self.aoa = settings.attention(), AttentionOnAttention(dim, 0.0)

    def encode(self, inputs: Inputs) -> Refined:
        regions, mask = inputs["regions"]  # [B, N, 2048]
        packing = Packing(mask)
        x = self.regions(packing.pack(regions))
        for refiner in self.refiners:
            x = refiner(x, packing)
        x = self.norm(x)
        return Refined(Tokens(packing.pad(x), mask).mean(), self.attention.project(x, packing))

    def init_state(self, memory: Refined) -> State:
        return self.zeros(len(memory.mean), 3)  # the LSTM's two, and the last context

    def advance(self, memory: Refined, state: State, word: Tensor) -> tuple[Tensor, State]:
        hidden, cell = self.lstm([word, memory.mean + self.dropout(state[2])], state[:2])
        packing = Packing.whole(hidden.shape[:2], hidden.device)
        attended = self.attention(packing.pack(self.query_norm(hidden)), packing, memory.source)
        context = self.aoa(hidden, packing.pad(attended))
        return context, [hidden, cell, context]
