"""X-Transformer (Pan et al., 2020): a query of its own runs through the layers, attending with
X-Linear blocks, and each layer rewrites the tokens from it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from bench.layers import (
    START,
    AddNorm,
    Captioner,
    Context,
    Inputs,
    Packing,
    Share,
    State,
    Tokens,
    feed_forward,
    rectified,
    sinusoids,
)

from .transformer import Sizes
from .x_linear import CELU_ALPHA, XLinear


class XTransformerSettings(Sizes):
    update_dropout: Share
    """Where the tokens are rewritten from the query."""
    attention_dropout: Share
    """Inside the X-Linear blocks, and on the word embeddings."""

    def inputs(self) -> tuple[str, ...]:
        return ("regions",)

    def block(self) -> XLinear:
        return XLinear(self.decoder_dim, self.heads, self.attention_dropout)


class Update(nn.Module):
    def __init__(self, settings: XTransformerSettings) -> None:
        super().__init__()
        dim, dropout = settings.decoder_dim, settings.dropout
        self.join, self.norm = rectified(2 * dim, dim, settings.update_dropout), nn.LayerNorm(dim)
        self.feed_forward = feed_forward(dim, settings.inner, nn.ReLU, dropout)
        self.after_feed_forward = AddNorm(dim, dropout)

    def forward(self, query: Tensor, x: Tensor) -> Tensor:
        x = self.norm(x + self.join(torch.cat([query, x], -1)))
        updated: Tensor = self.after_feed_forward(x, self.feed_forward(x))
        return updated


class XDecoderLayer(nn.Module):
    def __init__(self, settings: XTransformerSettings) -> None:
        super().__init__()
        self.words, self.image = settings.block(), settings.block()
        self.dropout = nn.Dropout(settings.dropout)
        self.norm = nn.LayerNorm(settings.decoder_dim)
        self.after_image = AddNorm(settings.decoder_dim, settings.dropout)


class Encoded(NamedTuple):
    summary: Tensor
    """[B, 1, 1, D]"""
    sources: list[Tensor]
    visible: Tensor


def _embedding(input_dim: int, dim: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(input_dim, dim), nn.CELU(CELU_ALPHA), nn.LayerNorm(dim))


class XTransformer(Captioner[Encoded]):
    """The state is the sum of the word embeddings so far, then each layer's keys and values."""

    Settings = XTransformerSettings

    def __init__(self, settings: XTransformerSettings, context: Context) -> None:
        super().__init__()
        self.dim = dim = settings.decoder_dim
        encoders, decoders = settings.encoder_layers, settings.decoder_layers
        self.dropout = nn.Dropout(settings.dropout)
        self.regions = _embedding(context.widths["regions"], dim)
        self._blocks = [settings.block() for _ in range(encoders)]
        self.blocks = nn.ModuleList(self._blocks)
        self.region_updates = nn.ModuleList(Update(settings) for _ in range(encoders))
        self.summary = nn.Sequential(
            nn.Linear((encoders + 1) * dim, dim), nn.LayerNorm(dim), _embedding(dim, dim)
        )

        self.embed = nn.Embedding(context.vocabulary, dim)
        nn.init.normal_(self.embed.weight, std=dim**-0.5)
        self.word_norm = nn.Sequential(nn.LayerNorm(dim), nn.Dropout(settings.attention_dropout))
        self.sentence = _embedding(dim, dim)
        self._layers = [XDecoderLayer(settings) for _ in range(decoders)]
        self.layers = nn.ModuleList(self._layers)
        self.word_updates = nn.ModuleList(Update(settings) for _ in range(decoders - 1))
        self.join = nn.Sequential(
            nn.Linear((decoders + 1) * dim, 2 * dim), nn.GLU(), nn.LayerNorm(dim), self.dropout
        )
        self.predict = nn.Linear(dim, context.vocabulary)

    def encode(self, inputs: Inputs) -> Encoded:
        regions, mask = inputs["regions"]  # [B, N, 2048]
        packing, images = Packing(mask), Packing.whole((len(mask), 1), mask.device)
        x = self.dropout(self.regions(packing.pack(regions)))
        queries = [Tokens(packing.pad(x), mask).mean()[:, 0]]
        for block, update in zip(self._blocks, self.region_updates, strict=True):
            query = block(queries[-1], images, block.project(x, packing), mask[:, None])
            queries.append(self.dropout(query))
            x = update(packing.pack(queries[-1][:, None].expand(*mask.shape, -1)), x)
        sources = [layer.image.project(x, packing) for layer in self._layers]
        return Encoded(self.summary(torch.cat(queries, -1))[:, None, None], sources, mask[:, None])

    def log_probs(self, memory: Encoded, captions: Tensor) -> Tensor:
        before = nn.functional.pad(captions[..., :-1], (1, 0), value=START)
        return self._decode(memory, before, Packing(captions), [])[0]

    def init_state(self, memory: Encoded) -> State:
        return []

    def step(self, memory: Encoded, state: State, words: Tensor) -> tuple[Tensor, State]:
        packing = Packing.whole((*words.shape, 1), words.device)
        log_probs, state = self._decode(memory, words[..., None], packing, state)
        return log_probs.unflatten(0, words.shape), state

    def _decode(
        self, memory: Encoded, words: Tensor, packing: Packing, past: State
    ) -> tuple[Tensor, State]:
        first, device = past[1].shape[2] if past else 0, words.device
        end = first + words.shape[2]
        x = self.embed(words) * self.dim**0.5 + sinusoids(end, self.dim, device)[first:]
        x = self.word_norm(x)  # [B, K, T, D]
        sums = x.cumsum(2) + past[0] if past else x.cumsum(2)
        counts = torch.arange(first + 1, end + 1, device=device)[:, None]
        causal = (torch.arange(end, device=device) < counts)[None]
        image = packing.pack(memory.summary.expand_as(x))
        queries = [self.dropout(image * self.sentence(packing.pack(sums / counts)))]
        x, state = packing.pack(x), [sums[:, :, -1:]]
        for index, layer in enumerate(self._layers):
            if index:
                x = self.word_updates[index - 1](queries[-1], x)
            cache = layer.words.project(x, packing)
            state.append(torch.cat([past[index + 1], cache], 2) if past else cache)
            said = x + layer.dropout(
                layer.words(queries[-1], packing, state[-1].flatten(0, 1), causal)
            )
            seen = layer.image(layer.norm(said), packing, memory.sources[index], memory.visible)
            queries.append(layer.after_image(said, seen))
        return self.predict(self.join(torch.cat(queries, -1))).float().log_softmax(-1), state
