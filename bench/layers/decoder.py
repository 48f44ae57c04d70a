"""A post-norm Transformer decoder that caches its keys and values."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from bench.data.vocabulary import START
from bench.layers.attention import AddNorm, Attention, feed_forward
from bench.layers.interface import Captioner, Inputs, State
from bench.layers.linear import Linear
from bench.layers.packing import Packing


@cache
def sinusoids(length: int, dim: int, device: torch.device) -> Tensor:
    """[length, dim]: sines in the even channels and cosines in the odd (Vaswani et al., 2017)."""
    rates = 10_000 ** (-torch.arange(0, dim, 2, device=device) / dim)
    angles = torch.arange(length, device=device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, :dim]


class CausalAttention(nn.Module):
    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value = Linear(dim, 3 * dim)
        self.output = Linear(dim, dim)

    def forward(self, x: Tensor, packing: Packing, past: Tensor | None) -> tuple[Tensor, Tensor]:
        """Whole captions, or one word after `past`. The cache is [B, K, T, 2, heads, width]."""
        parts = packing.pad(self.query_key_value(x)).unflatten(-1, (3, self.heads, -1))
        queries, known = parts[:, :, :, 0], parts[:, :, :, 1:]
        if past is not None:
            known = torch.cat([past, known.contiguous()], 2)  # contiguous parts copy far quicker
        keys, values = known.flatten(0, 1).permute(2, 0, 3, 1, 4)
        # Padding comes after every real word, so the causal mask hides it too.
        attended = scaled_dot_product_attention(
            queries.flatten(0, 1).transpose(1, 2), keys, values, is_causal=past is None
        )
        merged = attended.transpose(1, 2).reshape(*packing.mask.shape, -1)
        return self.output(packing.pack(merged)), known


class LayerSizes(NamedTuple):
    dim: int
    heads: int
    inner: int
    source_dim: int
    activation: type[nn.Module]
    dropout: float


class DecoderLayer(nn.Module):
    """A subclass reads the image its own way by replacing `read` and `attend`."""

    def __init__(self, sizes: LayerSizes) -> None:
        super().__init__()
        dim, heads, inner, source_dim, activation, dropout = sizes
        self.words = CausalAttention(dim, heads)
        self.image = Attention(dim, heads, source_dim)
        self.feed_forward = feed_forward(dim, inner, activation, dropout)
        self.after_words = AddNorm(dim, dropout)
        self.after_image = AddNorm(dim, dropout)
        self.after_feed_forward = AddNorm(dim, dropout)

    def read(self, source: Any, packing: Packing) -> Any:
        """This layer's memory of the image."""
        return self.image.project(source, packing)

    def attend(self, x: Tensor, packing: Packing, memory: Any) -> Tensor:
        """The sublayer between self-attention and the feed-forward block, with its residual."""
        attended: Tensor = self.after_image(x, self.image(x, packing, memory))
        return attended

    def forward(
        self, x: Tensor, packing: Packing, memory: Any, past: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        attended, known = self.words(x, packing, past)
        x = self.attend(self.after_words(x, attended), packing, memory)
        return self.after_feed_forward(x, self.feed_forward(x)), known


class Decoder(nn.Module):
    def __init__(
        self,
        *,
        vocabulary: int,
        layers: int,
        dim: int,
        heads: int,
        inner: int,
        source_dim: int,
        dropout: float,
        activation: type[nn.Module] = nn.ReLU,
        layer: Callable[[LayerSizes], DecoderLayer] = DecoderLayer,
    ) -> None:
        super().__init__()
        self.dim = dim
        self.embed = nn.Embedding(vocabulary, dim)
        nn.init.normal_(self.embed.weight, std=dim**-0.5)
        self.dropout = nn.Dropout(dropout)
        sizes = LayerSizes(dim, heads, inner, source_dim, activation, dropout)
        self._layers = [layer(sizes) for _ in range(layers)]
        self.layers = nn.ModuleList(self._layers)
        self.predict = Linear(dim, vocabulary)

    @property
    def last_attention(self) -> Attention:
        return self._layers[-1].image

    def read(self, sources: Tensor | Sequence[Any], packing: Packing) -> list[Any]:
        """The memory, from packed image tokens: a tensor for all layers, or a source for each."""
        each = [sources] * len(self._layers) if isinstance(sources, Tensor) else sources
        return [
            layer.read(source, packing) for layer, source in zip(self._layers, each, strict=True)
        ]

    def forward(
        self, memory: list[Any], words: Tensor, packing: Packing, past: State
    ) -> tuple[Tensor, State]:
        """Packed log-probabilities of the word after each of `words` [B, K, T]."""
        first = past[0].shape[2] if past else 0
        positions = sinusoids(first + words.shape[-1], self.dim, words.device)[first:]
        x = self.dropout(packing.pack(self.embed(words) * self.dim**0.5 + positions))
        state = []
        for index, (layer, source) in enumerate(zip(self._layers, memory, strict=True)):
            x, known = layer(x, packing, source, past[index] if past else None)
            state.append(known)
        return self.predict(x).float().log_softmax(-1), state


class TransformerCaptioner(Captioner[list[Any]]):
    """A model whose `encode` ends in `self.decoder.read(...)`. This supplies the rest."""

    decoder: Decoder

    def log_probs(self, memory: list[Any], captions: Tensor) -> Tensor:
        before = pad(captions[..., :-1], (1, 0), value=START)
        log_probs: Tensor = self.decoder(memory, before, Packing(captions), [])[0]
        return log_probs

    def image_attention(self, inputs: Inputs, captions: Tensor) -> Tensor:
        """The last decoder layer's, for a model whose `attention_maps` these are."""
        attention, calls = self.decoder.last_attention, []
        with attention.register_forward_pre_hook(lambda _, arguments: calls.append(arguments)):
            self.log_probs(self.encode(inputs), captions)
        return attention.weights(*calls[0])

    def init_state(self, memory: list[Any]) -> State:
        return []

    def step(self, memory: list[Any], state: State, words: Tensor) -> tuple[Tensor, State]:
        packing = Packing.whole((*words.shape, 1), words.device)
        log_probs, state = self.decoder(memory, words[..., None], packing, state)
        return log_probs.unflatten(0, words.shape), state
