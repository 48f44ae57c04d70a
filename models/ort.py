"""The Object Relation Transformer (Herdade et al., 2019): box geometry biases self-attention."""

from typing import Self, cast

import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn.functional import linear

from bench.layers import (
    Context,
    Inputs,
    KeysValues,
    Packing,
    PreNormEncoderLayer,
    Share,
    TransformerCaptioner,
)

from .transformer import StyledSizes

_WAVES = 8
_SMALLEST = 1e-3


class OrtSettings(StyledSizes):
    box_offset: Share = 0.0
    """Is added to each box's width and height, which are fractions of the image's."""
    extra_skip: bool = False
    """The authors' `legacy_extra_skip`, with which their released SCST model was trained."""

    @model_validator(mode="after")
    def _skips_in_pre_norm(self) -> Self:
        if self.extra_skip and not self.pre_norm:
            raise ValueError("extra_skip needs pre_norm")
        return self

    def inputs(self) -> tuple[str, ...]:
        return ("regions", "boxes")


def geometry(boxes: Tensor, offset: float = 0.0) -> Tensor:
    """Return [B, m, n, 64]: where box n lies from box m, and how large it is, in units of m."""
    low, high = boxes.chunk(2, -1)  # each [B, N, 2]
    centres = (low + high) / 2
    sizes = (high - low + offset).clamp(min=_SMALLEST)

    distances = (centres[:, :, None] - centres[:, None]).abs() / sizes[:, :, None]
    size_ratios = sizes[:, :, None] / sizes[:, None]
    ratios = torch.cat([distances.clamp(min=_SMALLEST), size_ratios], -1)  # [B, m, n, 4]

    rates = 1000 ** (-torch.arange(_WAVES, device=boxes.device) / _WAVES)
    angles = (100 * ratios.log()[..., None] * rates).flatten(-2)
    return torch.cat([angles.sin(), angles.cos()], -1)


class SkippingLayer(PreNormEncoderLayer):
    """Adds the attention's input to its result, before the output projection."""

    def attend(self, x: Tensor, packing: Packing, bias: Tensor | None) -> Tensor:
        weight = cast(Tensor, self.attention.output.weight)
        return super().attend(x, packing, bias) + linear(x, weight)  # the projection is linear


class Ort(TransformerCaptioner):
    Settings = OrtSettings

    def __init__(self, settings: OrtSettings, context: Context) -> None:
        super().__init__()
        self.heads = settings.heads
        self.box_offset = settings.box_offset
        self.encoder = settings.encoder(
            context.widths["regions"], layer=SkippingLayer if settings.extra_skip else None
        )
        self.encoder_norm = settings.encoder_norm()

        # Each head of each layer has one row, which the authors' code draws as a layer of its own.
        self.geometry = nn.Linear(8 * _WAVES, settings.encoder_layers * settings.heads)
        if settings.xavier:
            for row in self.geometry.weight.data.split(1):
                nn.init.xavier_uniform_(row)
        self.decoder = settings.decoder(context.vocabulary, settings.decoder_dim)

    def encode(self, inputs: Inputs) -> list[KeysValues]:
        regions, mask = inputs["regions"]  # [B, N, 2048]
        packing = Packing(mask)

        embedded = geometry(inputs["boxes"].values, self.box_offset)
        weights = self.geometry(embedded).permute(0, 3, 1, 2)  # [B, layers heads, N, N]
        biases = weights.clamp(min=1e-6).log().contiguous().split(self.heads, 1)  # ReLU, floored

        levels = self.encoder(regions, packing, biases)
        return self.decoder.read(self.encoder_norm(levels[-1]), packing)
