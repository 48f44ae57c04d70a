"""FPDT (Zhu, Ye and Lu): fused grid and region features, and a parallel-input decoder.

Shapes: B images, each with G grid cells and R regions, which fuse into N tokens. The model's width
is d. Equation numbers are the paper's.
"""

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
    """Without it, the cells and regions are only concatenated."""
    fusion_threshold: Share
    """The t of Eq. 1: a cell and a region fuse when their cosine exceeds it."""
    fusion_rule: Rule
    """How Eq. 2 treats a cell that resembles several regions. See `feature_augment`."""
    memory_slots: Whole
    """The number of learned keys and values in each encoder layer."""
    parallel_input: bool
    """Eq. 7. Without it, every decoder layer reads only the last encoder layer."""

    def inputs(self) -> tuple[str, ...]:
        if self.features == "both":
            return ("grid", "regions")
        return (self.features,)

    def canonical(self) -> Self:
        if self.fusion and self.features == "both" and self.fusion_threshold < 1:
            return self
        # No cosine exceeds 1, so that threshold stands for every way in which nothing fuses.
        nothing_fuses = {"fusion": False, "fusion_threshold": 1.0, "fusion_rule": "best"}
        return self.model_copy(update=nothing_fuses)

    def unused_settings(self, inputs: Collection[str]) -> tuple[str, ...]:
        if self.features != "both":
            return ("fusion", "fusion_threshold", "fusion_rule")
        if not self.fusion:
            return ("fusion_threshold", "fusion_rule")
        if self.fusion_threshold == 1:
            return ("fusion_rule",)
        return ()


class Fpdt(TransformerCaptioner):
    """The base class supplies decoding and the cross-entropy loss of Eq. 9."""

    Settings = FpdtSettings

    def __init__(self, settings: FpdtSettings, context: Context) -> None:
        super().__init__()
        self.settings = settings.canonical()

        # Eq. 2 adds cells to regions, and one projection embeds both.
        widths = {context.widths[name] for name in settings.inputs()}
        if len(widths) > 1:
            raise UserError(f"FPDT's grid and regions must be equally wide: {context.widths}.")
        input_dim = widths.pop()
        self.encoder = settings.encoder(input_dim, settings.memory_slots)  # Eq. 3 to 6

        # Eq. 7 joins two levels of the encoder, so the decoder's keys and values come from 2d.
        source_dim = 2 * settings.decoder_dim if settings.parallel_input else settings.decoder_dim
        self.decoder = settings.decoder(context.vocabulary, source_dim)

    def augment(self, inputs: Inputs) -> Fused:
        """Fuse the raw grid and region features (Eq. 1 and 2). One kind alone passes unchanged."""
        settings = self.settings
        if settings.features != "both":
            tokens = inputs[settings.features]
            images = len(tokens.mask)
            return Fused(tokens, share=tokens.values.new_zeros(images))

        grid = inputs["grid"]  # [B, G, 2048]
        regions = inputs["regions"]  # [B, R, 2048]
        trim = self.counts_tokens(grid.mask)
        return feature_augment(grid, regions, settings.fusion_threshold, settings.fusion_rule, trim)

    def counts_tokens(self, mask: Tensor) -> bool:
        """Tell whether to count the fused tokens, so that their padding can be dropped.

        On a GPU the count would make the host wait, so the padding stays. That leaves G + R tokens
        under the rule `best`, but `pairs` would leave more than G R, so it always counts.
        """
        return mask.is_cpu or self.settings.fusion_rule == "pairs"

    def encode(self, inputs: Inputs) -> list[KeysValues]:
        """Return each decoder layer's keys and values of the image."""
        settings = self.settings

        # Eq. 1 and 2 give the fused tokens P.
        features, mask = self.augment(inputs).tokens  # [B, N, 2048] and [B, N]
        packing = Packing(mask, tight=self.counts_tokens(mask))

        # Eq. 3 to 6. Level 0 is V, which is P projected to d, and level l is X_l.
        levels = self.encoder(features, packing)  # each [tokens, d]
        if not settings.parallel_input:
            return self.decoder.read(levels[-1], packing)

        # Eq. 7: decoder layer l reads Z = [V, X_l]. Where the two depths differ, it reads the
        # encoder layer that lies at the same share of its stack.
        sources = []
        for decoder_layer in range(1, settings.decoder_layers + 1):
            encoder_layer = ceil(decoder_layer * settings.encoder_layers / settings.decoder_layers)
            sources.append(torch.cat([levels[0], levels[encoder_layer]], -1))  # [tokens, 2d]

        # Eq. 8: each decoder layer projects its Z to keys and values.
        return self.decoder.read(sources, packing)

    def fusion_maps(self, inputs: Inputs) -> dict[float, Tensor]:
        """Return the region that each cell fuses with, [B, G], or -1, for the report's picture.

        There is a map for each of a few thresholds, and for the model's own.
        """
        if self.settings.features != "both":
            return {}
        maps = {}
        for threshold in sorted({0.2, 0.4, 0.6, 0.8, self.settings.fusion_threshold}):
            fused = feature_augment(inputs["grid"], inputs["regions"], threshold, "best")
            if fused.partners is not None:
                maps[threshold] = fused.partners
        return maps

    def diagnostics(self, inputs: Inputs) -> dict[str, Tensor]:
        """Return each image's percentage of fused cells, and its number of tokens."""
        fused = self.augment(inputs)
        return {"fused cells (%)": 100 * fused.share, "tokens": fused.tokens.mask.sum(1)}
