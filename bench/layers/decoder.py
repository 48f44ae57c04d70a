"""A Transformer decoder that caches its keys and values. Its layers are post-norm by default."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from bench.data.vocabulary import START
from bench.layers.attention import AddNorm, Attention, KeysValues, attend, feed_forward
from bench.layers.interface import Captioner, Inputs, State
from bench.layers.kernels import Linear
from bench.layers.packing import Packing


def sinusoids(length: int, dim: int, device: torch.device) -> Tensor:
    """Return the position encodings [length, dim] of Vaswani et al. (2017).

    Even channels hold sines, and odd ones cosines. Models call this for every word that they
    decode, so the result is memoised and shared: do not change it in place.
    """
    compute = _sinusoids if torch.compiler.is_compiling() else _kept_sinusoids
    return compute(length, dim, device)


def _sinusoids(length: int, dim: int, device: torch.device) -> Tensor:
    even_channels = torch.arange(0, dim, 2, device=device)
    rates = 10_000 ** (-even_channels / dim)
    angles = torch.arange(length, device=device)[:, None] * rates  # [length, dim / 2]
    interleaved = torch.stack([angles.sin(), angles.cos()], -1).flatten(1)
    return interleaved[:, :dim]  # An odd width has no room for the last cosine.


_kept_sinusoids = cache(_sinusoids)


class Slot(NamedTuple):
    """In place of a `past`: a cache with room for a whole caption, and the word's place in it."""

    cache: Tensor
    """[B, K, most words, 2, heads, head width]"""
    place: Tensor
    """[1]"""


class CausalAttention(nn.Module):
    """Self-attention in which each word sees itself and the words before it."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = 0.0  # on the attention weights
        self.query_key_value = Linear(dim, 3 * dim)
        self.output = Linear(dim, dim)

    def forward(
        self, x: Tensor, packing: Packing, past: Tensor | Slot | None
    ) -> tuple[Tensor, Tensor]:
        """Return the packed output, and the keys and values of all words so far.

        `x` [words, D] holds either whole captions, or the one word of each that follows `past`.
        `past` and the second result are [B, K, T, 2, heads, head width].
        """
        projected = packing.pad(self.query_key_value(x))  # [B, K, T, 3 D]
        projected = projected.unflatten(-1, (3, self.heads, -1))
        queries = projected[:, :, :, 0]
        keys_values = projected[:, :, :, 1:]
        visible = None
        if isinstance(past, Slot):
            keys_values = past.cache.index_copy_(2, past.place, keys_values)
            visible = (torch.arange(keys_values.shape[2], device=x.device) <= past.place)[None]
        elif past is not None:
            # `cat` copies contiguous tensors far more quickly.
            keys_values = torch.cat([past, keys_values.contiguous()], 2)

        # Each caption is a sequence of its own: all three become [B K, heads, T, head width].
        keys, values = keys_values.flatten(0, 1).permute(2, 0, 3, 1, 4)
        queries = queries.flatten(0, 1).transpose(1, 2)

        # Padding comes after every real word, so the causal mask hides it too.
        dropout = self.dropout if self.training else 0.0
        attended = attend(
            queries, KeysValues(keys, values, visible), dropout, is_causal=past is None
        )
        joined = attended.transpose(1, 2).reshape(*packing.mask.shape, -1)  # [B, K, T, D]
        return self.output(packing.pack(joined)), keys_values


class LayerSizes(NamedTuple):
    """What a `Decoder` builds each of its layers from."""

    dim: int
    heads: int
    inner: int
    """The width inside the feed-forward block."""
    source_dim: int
    """The width of the image's tokens."""
    activation: type[nn.Module]
    dropout: float


class DecoderLayer(nn.Module):
    """Self-attention over the words, attention over the image, and a feed-forward block.

    A subclass reads the image its own way by replacing `read` and `attend`.
    """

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
        """Return this layer's memory of the image, which `attend` is given for every word."""
        return self.image.project(source, packing)

    def attend(self, x: Tensor, packing: Packing, memory: Any) -> Tensor:
        """Apply the sublayer that looks at the image, with its residual connection."""
        attended = self.image(x, packing, memory)
        output: Tensor = self.after_image(x, attended)
        return output

    def forward(
        self, x: Tensor, packing: Packing, memory: Any, past: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the packed output [words, D], and the `past` for the next word."""
        attended, keys_values = self.words(x, packing, past)
        x = self.after_words(x, attended)
        x = self.attend(x, packing, memory)
        x = self.after_feed_forward(x, self.feed_forward(x))
        return x, keys_values


class Decoder(nn.Module):
    """Word embeddings, a stack of decoder layers, and the layer that predicts the next word."""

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
        final_norm: bool = False,
        output_bias: bool = True,
    ) -> None:
        super().__init__()
        self.dim = dim
        self.embed = nn.Embedding(vocabulary, dim)
        nn.init.normal_(self.embed.weight, std=dim**-0.5)  # `embed_words` scales it back to 1.
        self.dropout = nn.Dropout(dropout)

        # The ModuleList registers the layers' weights, and the plain list keeps their type.
        sizes = LayerSizes(dim, heads, inner, source_dim, activation, dropout)
        self._layers = [layer(sizes) for _ in range(layers)]
        self.layers = nn.ModuleList(self._layers)
        self.norm = nn.LayerNorm(dim) if final_norm else nn.Identity()
        self.predict = Linear(dim, vocabulary, output_bias)

    @property
    def last_attention(self) -> Attention:
        """The last layer's attention over the image."""
        return self._layers[-1].image

    def read(self, sources: Tensor | Sequence[Any], packing: Packing) -> list[Any]:
        """Return each layer's memory of the image.

        `sources` is one tensor of packed image tokens for all layers, or a source for each layer.
        """
        if isinstance(sources, Tensor):
            sources = [sources] * len(self._layers)
        memory = []
        for layer, source in zip(self._layers, sources, strict=True):
            memory.append(layer.read(source, packing))
        return memory

    def embed_words(self, words: Tensor, start: int, packing: Packing) -> Tensor:
        """Return the first layer's input [words, D]. `start` words have come before these."""
        stop = start + words.shape[-1]
        positions = sinusoids(stop, self.dim, words.device)[start:]  # [T, D]
        embedded = self.embed(words) * self.dim**0.5 + positions  # [B, K, T, D]
        x: Tensor = self.dropout(packing.pack(embedded))
        return x

    def forward(
        self, memory: list[Any], words: Tensor, packing: Packing, past: State
    ) -> tuple[Tensor, State]:
        """Predict the word after each of `words` [B, K, T].

        Return packed log-probabilities [words, V] and the new state. `past` holds each layer's
        keys and values of the earlier words, and is empty at the start of a caption.
        """
        start = past[0].shape[2] if past else 0
        x = self.embed_words(words, start, packing)

        state = []
        for index, (layer, layer_memory) in enumerate(zip(self._layers, memory, strict=True)):
            layer_past = past[index] if past else None
            x, keys_values = layer(x, packing, layer_memory, layer_past)
            state.append(keys_values)

        return self._distribution(x), state

    def fixed_step(
        self,
        memory: list[Any],
        words: Tensor,
        parents: Tensor,
        place: Tensor,
        caches: list[Tensor],
        packings: tuple[Packing, Packing],
    ) -> Tensor:
        """Return the log-probabilities [B K, V] after `words` [B, K], which stand at `place` [1].

        No shape depends on the place, and nothing is read back, so all words take one graph. Each
        layer's cache is changed in place, after its beams have become their `parents` [B, K].
        `packings` are those of one word, and of as many as the caches hold.
        """
        one, whole = packings
        length = caches[0].shape[2]
        # `embed_words` takes a place as a number, so the word is embedded at all of them.
        everywhere = self.embed_words(words[..., None].expand(-1, -1, length), 0, whole)
        x = everywhere.view(-1, length, self.dim).index_select(1, place)[:, 0]

        images = torch.arange(len(words), device=words.device)[:, None]
        for layer, layer_memory, kept in zip(self._layers, memory, caches, strict=True):
            kept.copy_(kept[images, parents])
            x, _ = layer(x, one, layer_memory, Slot(kept, place))
        return self._distribution(x)

    def _distribution(self, x: Tensor) -> Tensor:
        logits: Tensor = self.predict(self.norm(x))
        return logits.float().log_softmax(-1)  # in float32 under autocast too


class TransformerCaptioner(Captioner[list[Any]]):
    """The base of models whose `encode` ends in `self.decoder.read(...)`. It supplies the rest."""

    decoder: Decoder

    def log_probs(self, memory: list[Any], captions: Tensor) -> Tensor:
        previous_words = pad(captions[..., :-1], (1, 0), value=START)
        log_probs: Tensor = self.decoder(memory, previous_words, Packing(captions), [])[0]
        return log_probs

    def image_attention(self, inputs: Inputs, captions: Tensor) -> Tensor:
        """Return the last decoder layer's attention [words, N], for use in `attention_maps`."""
        # The fused kernel never builds the weights, so they are computed from its arguments.
        attention = self.decoder.last_attention
        calls = []
        with attention.register_forward_pre_hook(lambda _, arguments: calls.append(arguments)):
            self.log_probs(self.encode(inputs), captions)
        return attention.weights(*calls[0])

    def init_state(self, memory: list[Any]) -> State:
        return []

    def step(self, memory: list[Any], state: State, words: Tensor) -> tuple[Tensor, State]:
        packing = Packing.whole((*words.shape, 1), words.device)  # [B, K, T = 1]
        log_probs, state = self.decoder(memory, words[..., None], packing, state)
        return log_probs.unflatten(0, words.shape), state
