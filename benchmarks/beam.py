"""Beam search beside transformers' `generate`, from an encoder's output to the captions."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from bench.config.settings import Precision
from bench.data.vocabulary import END, NEVER_EMITTED
from bench.decoding.beam import best_captions
from bench.decoding.policy import Policy
from bench.launch.device import autocast, casting_once, default_device
from bench.layers import Decoder, Inputs, Packing, Tokens, TransformerCaptioner
from benchmarks.measuring import Work, costs, peers_autocast, row
from benchmarks.peers import as_marian

IMAGES, STEPS = 10, 20


class Shape(NamedTuple):
    tokens: int
    layers: int
    dim: int
    beam: int
    activation: type[nn.Module]
    vocabulary: int = 9488


_CASES = {
    "Beam 5, 50 regions, 3 x 512": Shape(50, 3, 512, 5, nn.ReLU),
    "Beam 3, 576 patches, 4 x 768": Shape(576, 4, 768, 3, nn.GELU),
}


class _DecoderOnly(TransformerCaptioner):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.decoder = Decoder(
            vocabulary=shape.vocabulary,
            layers=shape.layers,
            dim=shape.dim,
            heads=shape.dim // 64,
            inner=4 * shape.dim,
            source_dim=shape.dim,
            dropout=0.1,
            activation=shape.activation,
        )
        self.decoder.predict.bias.data[[END, *NEVER_EMITTED]] = -100  # both take every step

    def encode(self, inputs: Inputs) -> list[Any]:
        packing = Packing(inputs["tokens"].mask)
        return self.decoder.read(packing.pack(inputs["tokens"].values), packing)


def both_searches(shape: Shape, precision: Precision = "float32") -> tuple[Work, Work]:
    """Ours and the peer's, with the same weights. Each returns the best captions."""
    torch.manual_seed(0)
    device = default_device()
    model = _DecoderOnly(shape).to(device).eval()
    peer = as_marian(model.decoder, shape.activation.__name__.lower())
    tokens = torch.randn(IMAGES, shape.tokens, shape.dim, device=device)
    inputs = {"tokens": Tokens(tokens, tokens.new_ones(tokens.shape[:2], dtype=torch.bool))}

    def ours(_: int) -> Tensor:
        with torch.no_grad(), autocast(device, precision), casting_once():
            return best_captions(Policy.encoding([model], [inputs]), shape.beam, STEPS)

    def theirs(_: int) -> Tensor:
        options = {"num_beams": shape.beam, "max_length": 1 + STEPS, "length_penalty": 0.0}
        with peers_autocast(precision):
            found: Tensor = peer.generate(encoder_outputs=BaseModelOutput(tokens), **options)
        return found[:, 1:]

    return ours, theirs


def measure(rounds: int, precision: Precision) -> Iterator[dict[str, Any]]:
    for name, shape in _CASES.items():
        ours, theirs = costs(both_searches(shape, precision), rounds)
        yield row(name, ours, theirs)
