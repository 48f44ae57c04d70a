"""Decoding with a compiled step of fixed shapes, which CUDA graphs replay for every word."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from bench.layers import (
    Captioner,
    CausalAttention,
    Decoder,
    DecoderLayer,
    Packing,
    PreNormDecoderLayer,
    State,
    TransformerCaptioner,
)

_ATTRIBUTE = "_compiled_step"
_MOST_SHAPES = 4
"""The caches of so many are kept: those of SCST's samples, of its baseline, and of validation."""


def compile_decoding(model: Captioner[Any], **options: Any) -> None:
    """Have a model decode with one compiled step, if that is sure to compute what its own does.

    Any other goes on with its own `step`. `options` are those of `torch.compile`.
    """
    if isinstance(model, TransformerCaptioner) and _has_shared_step(model):
        is_on_gpu = model.decoder.embed.weight.is_cuda
        options = options or {"mode": "reduce-overhead" if is_on_gpu else None}
        vars(model)[_ATTRIBUTE] = _CompiledStep(model.decoder, options)


def _has_shared_step(model: TransformerCaptioner) -> bool:
    """Tell whether none of the code that handles the earlier words is replaced."""
    kind = type(model)
    decoder = getattr(model, "decoder", None)
    shared = (DecoderLayer.forward, PreNormDecoderLayer.forward)
    return (
        kind.step is TransformerCaptioner.step
        and kind.init_state is TransformerCaptioner.init_state
        and isinstance(decoder, Decoder)
        and type(decoder).forward is Decoder.forward
        and all(type(layer).forward in shared for layer in decoder.layers)
        and all(type(layer.words) is CausalAttention for layer in decoder.layers)
    )


class _CompiledStep:
    """A decoder's step, and its caches. A replay needs those at the same addresses."""

    def __init__(self, decoder: Decoder, options: dict[str, Any]) -> None:
        self.decoder = decoder
        self.step: Callable[..., Tensor] = torch.compile(decoder.fixed_step, **options)
        self._caches: dict[object, list[Tensor]] = {}

    def caches(self, shape: tuple[int, int, int], device: torch.device) -> list[Tensor]:
        """Return each layer's, for so many images, beams and words."""
        dtype = self.decoder.embed.weight.dtype
        if torch.is_autocast_enabled(device.type):
            dtype = torch.get_autocast_dtype(device.type)
        key = (shape, dtype)
        caches = self._caches.pop(key, [])
        for layer in [] if caches else self.decoder.layers:
            heads = layer.get_submodule("words").heads
            assert isinstance(heads, int)
            sizes = (*shape, 2, heads, self.decoder.dim // heads)
            caches.append(torch.zeros(sizes, dtype=dtype, device=device))
            torch._dynamo.mark_static_address(caches[-1], guard=False)
        self._caches = dict([*self._caches.items(), (key, caches)][-_MOST_SHAPES:])
        return caches


class Replayed:
    """Stands for a model during one search. Its state is each beam's parent, and the place."""

    def __init__(
        self, compiled: _CompiledStep, shape: tuple[int, int, int], device: torch.device
    ) -> None:
        self._step = compiled.step
        self._shape = shape
        self._caches = compiled.caches(shape, device)
        self._packings = (Packing.whole((*shape[:2], 1), device), Packing.whole(shape, device))
        self._beams = torch.arange(shape[1], device=device).repeat(shape[0], 1)

    def init_state(self, memory: Any) -> State:
        return [torch.zeros_like(self._beams[:, :1])] * 2

    def step(self, memory: Any, state: State, words: Tensor) -> tuple[Tensor, State]:
        parents, places = state
        images, beams, _ = self._shape
        # The first word has a single beam, which takes the same graph as all of them.
        used = words.shape[1]
        words, parents = (pad(each, (0, beams - used)).contiguous() for each in (words, parents))
        place = places[0, :1].clone()
        log_probs = self._step(memory, words, parents, place, self._caches, self._packings)
        # The next replay, of any member of an ensemble, writes over its result.
        log_probs = log_probs.view(images, beams, -1)[:, :used].clone()
        return log_probs, [self._beams[:, :used], places + 1]


def for_search(
    model: Captioner[Any], shape: tuple[int, int, int], device: torch.device
) -> Captioner[Any] | Replayed:
    """Return what takes a model's steps for so many images, beams and words."""
    compiled = vars(model).get(_ATTRIBUTE)
    return model if compiled is None else Replayed(compiled, shape, device)
