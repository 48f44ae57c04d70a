"""FPDT (Zhu, Ye and Lu): fused grid and region features, and a parallel-input decoder."""

from collections.abc import Collection
from math import ceil
from typing import Literal, Self

import torch
from torch import Tensor

from bench import UserError
from bench.layers import Context, Inputs, KeysValues, Packing, Share, TransformerCaptioner, Whole

from .feature_augment import Fused, Rule, feature_augment
from .transformer import Sizes


class FpdtSettings(Sizes):
    features: Literal["both", "grid", "regions"]
    fusion: bool
    fusion_threshold: Share
    fusion_rule: Rule
    memory_slots: Whole
    parallel_input: bool

    def inputs(self) -> tuple[str, ...]:
        return ("grid", "regions") if self.features == "both" else (self.features,)

    def canonical(self) -> Self:
        if self.fusion and self.features == "both" and self.fusion_threshold < 1:
            return self
        nothing_fuses = {"fusion": False, "fusion_threshold": 1.0, "fusion_rule": "best"}
        return self.model_copy(update=nothing_fuses)

    def unused_settings(self, inputs: Collection[str]) -> tuple[str, ...]:
        if self.features != "both":
            return ("fusion", "fusion_threshold", "fusion_rule")
        if not self.fusion:
            return ("fusion_threshold", "fusion_rule")
        return ("fusion_rule",) if self.fusion_threshold == 1 else ()


class Fpdt(TransformerCaptioner):
    Settings = FpdtSettings

    def __init__(self, settings: FpdtSettings, context: Context) -> None:
        super().__init__()
        self.settings = settings.canonical()
        source_dim = settings.decoder_dim * (2 if settings.parallel_input else 1)
        input_dim, *others = {context.widths[name] for name in settings.inputs()}
        if others:
            raise UserError(f"FPDT's grid and regions must be equally wide: {context.widths}.")
        self.encoder = settings.encoder(input_dim, settings.memory_slots)  # Eq. 3 to 6
        self.decoder = settings.decoder(context.vocabulary, source_dim)

    def augment(self, inputs: Inputs) -> Fused:
        """Eq. 1 and 2, on the raw features."""
        settings = self.settings
        if settings.features != "both":
            tokens = inputs[settings.features]
            return Fused(tokens, tokens.values.new_zeros(len(tokens.mask)))
        t, rule, grid = settings.fusion_threshold, settings.fusion_rule, inputs["grid"]
        return feature_augment(grid, inputs["regions"], t, rule, self.counts_tokens(grid.mask))

    def counts_tokens(self, mask: Tensor) -> bool:
        """On a GPU the count would make the host wait, so padding stays: at most G + R tokens."""
        return mask.is_cpu or self.settings.fusion_rule == "pairs"

    def encode(self, inputs: Inputs) -> list[KeysValues]:
        features, mask = self.augment(inputs).tokens  # [B, N, 2048]
        packing = Packing(mask, tight=self.counts_tokens(mask))
        levels = self.encoder(features, packing)  # V, X_1, ..., X_Ne, each [tokens, d]
        if not self.settings.parallel_input:
            return self.decoder.read(levels[-1], packing)
        encoders, decoders = self.settings.encoder_layers, self.settings.decoder_layers
        sources = [  # Eq. 7: Z = [V, X_l], [tokens, 2d]
            torch.cat([levels[0], levels[ceil(layer * encoders / decoders)]], -1)
            for layer in range(1, decoders + 1)
        ]
        return self.decoder.read(sources, packing)  # Eq. 8

    def fusion_maps(self, inputs: Inputs) -> dict[float, Tensor]:
        """For the figure: each cell's region [B, G], or -1, at some values of t and at its own."""
        if self.settings.features != "both":
            return {}
        found = {
            t: feature_augment(inputs["grid"], inputs["regions"], t, "best").partners
            for t in sorted({0.2, 0.4, 0.6, 0.8, self.settings.fusion_threshold})
        }
        return {t: partners for t, partners in found.items() if partners is not None}

    def diagnostics(self, inputs: Inputs) -> dict[str, Tensor]:
        fused = self.augment(inputs)
        return {"fused cells (%)": 100 * fused.share, "tokens": fused.tokens.mask.sum(1)}
