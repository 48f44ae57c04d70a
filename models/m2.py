"""The Meshed-Memory Transformer (Cornia et al., 2020): memory slots in the encoder, and a decoder
that reads every encoder layer through a gate."""

from collections.abc import Collection
from functools import partial
from math import sqrt

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from bench import UserError
from bench.layers import (
    Attention,
    CausalAttention,
    Context,
    Decoder,
    DecoderLayer,
    Inputs,
    KeysValues,
    LayerSizes,
    Packing,
    TransformerCaptioner,
    Whole,
    sinusoids,
    start_at_xavier,
)

from .transformer import Sizes


class M2Settings(Sizes):
    memory_slots: Whole
    plain_embeddings: bool = False
    """Words are embedded with no scaling and no dropout, and their positions count from 1."""
    position_rows: Whole = 0
    """The rows of a stored table of positions, as the authors' checkpoints have one."""
    output_bias: bool = True
    """`vocabulary.prior` needs one, so it adds one."""
    xavier: bool = False
    """The weights start at Xavier's values, and the biases of attention and gates at zero."""
    padded_regions: Whole = 0
    """Images are padded to this many rows of zeros, and none is masked, as in the authors' code."""

    def inputs(self) -> tuple[str, ...]:
        return ("regions",)

    def unused_settings(self, inputs: Collection[str]) -> tuple[str, ...]:
        return () if self.plain_embeddings else ("position_rows",)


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


class MeshedDecoder(Decoder):
    positions: Tensor | None

    def __init__(self, settings: M2Settings, context: Context) -> None:
        dim = settings.decoder_dim
        super().__init__(
            vocabulary=context.vocabulary,
            layers=settings.decoder_layers,
            dim=dim,
            heads=settings.heads,
            inner=settings.inner,
            source_dim=dim,
            dropout=settings.dropout,
            layer=partial(MeshedLayer, levels=settings.encoder_layers),
            output_bias=settings.output_bias or context.word_prior,
        )
        self.plain_embeddings = settings.plain_embeddings
        rows = settings.position_rows
        table = sinusoids(rows, dim, self.embed.weight.device).clone() if rows else None
        self.register_buffer("positions", table)

    def embed_words(self, words: Tensor, start: int, packing: Packing) -> Tensor:
        if not self.plain_embeddings:
            return super().embed_words(words, start, packing)

        stop = 1 + start + words.shape[-1]
        table = self.positions
        if table is None:
            table = sinusoids(stop, self.dim, words.device)
        elif stop > len(table):
            raise UserError(f"This M2 has positions for {len(table) - 1} words only.")
        return packing.pack(self.embed(words) + table[1 + start : stop])


class M2(TransformerCaptioner):
    Settings = M2Settings

    def __init__(self, settings: M2Settings, context: Context) -> None:
        super().__init__()
        self.padded_regions = settings.padded_regions
        self.encoder = settings.encoder(context.widths["regions"], settings.memory_slots)
        self.decoder = MeshedDecoder(settings, context)
        if settings.xavier:
            start_at_xavier(self)
            self._zero_biases()

    def _zero_biases(self) -> None:
        for module in self.modules():
            part = module.gates if isinstance(module, MeshedLayer) else module
            if isinstance(module, Attention | CausalAttention | MeshedLayer):
                for name, weight in part.named_parameters():
                    if name.endswith("bias"):
                        nn.init.zeros_(weight)

    def encode(self, inputs: Inputs) -> list[list[KeysValues]]:
        regions, mask = inputs["regions"]  # [B, N, 2048]
        if self.padded_regions:
            missing = max(0, self.padded_regions - regions.shape[1])
            regions = pad(regions * mask[..., None], (0, 0, 0, missing))
            is_row = torch.arange(regions.shape[1], device=mask.device) < self.padded_regions
            mask = pad(mask, (0, missing)) | is_row
        packing = Packing(mask)
        levels = self.encoder(regions, packing)[1:]
        return self.decoder.read([levels] * len(self.decoder.layers), packing)
