"""The Meshed-Memory Transformer (Cornia et al., 2020): memory slots in the encoder, and a decoder
that reads every encoder layer through a gate."""

from functools import partial
from math import sqrt

import torch
from torch import Tensor, nn

from bench.layers import (
    Context,
    DecoderLayer,
    Inputs,
    KeysValues,
    LayerSizes,
    Packing,
    TransformerCaptioner,
    Whole,
)

from .transformer import Sizes


class M2Settings(Sizes):
    memory_slots: Whole

    def inputs(self) -> tuple[str, ...]:
        return ("regions",)


class MeshedLayer(DecoderLayer):
    """One cross-attention block, with its residual and norm, serves all levels."""

    def __init__(self, sizes: LayerSizes, levels: int) -> None:
        super().__init__(sizes)
        self.gates = nn.ModuleList(nn.Linear(2 * sizes.dim, sizes.dim) for _ in range(levels))

    def read(self, source: list[Tensor], packing: Packing) -> list[KeysValues]:
        return [self.image.project(level, packing) for level in source]

    def attend(self, x: Tensor, packing: Packing, memory: list[KeysValues]) -> Tensor:
        gated = []
        for gate, level in zip(self.gates, memory, strict=True):
            context = super().attend(x, packing, level)
            gated.append(gate(torch.cat([x, context], -1)).sigmoid() * context)
        return torch.stack(gated).sum(0) / sqrt(len(gated))


class M2(TransformerCaptioner):
    Settings = M2Settings

    def __init__(self, settings: M2Settings, context: Context) -> None:
        super().__init__()
        self.encoder = settings.encoder(context.widths["regions"], settings.memory_slots)
        layer = partial(MeshedLayer, levels=settings.encoder_layers)
        self.decoder = settings.decoder(context.vocabulary, settings.decoder_dim, layer)

    def encode(self, inputs: Inputs) -> list[list[KeysValues]]:
        regions, mask = inputs["regions"]  # [B, N, 2048]
        packing = Packing(mask)
        levels = self.encoder(regions, packing)[1:]
        return self.decoder.read([levels] * len(self.decoder.layers), packing)
