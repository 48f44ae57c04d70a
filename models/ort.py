"""The Object Relation Transformer (Herdade et al., 2019): box geometry biases self-attention."""

import torch
from torch import Tensor, nn

from bench.layers import Context, Inputs, KeysValues, Packing, TransformerCaptioner

from .transformer import Sizes

_WAVES = 8
_SMALLEST = 1e-3


class OrtSettings(Sizes):
    def inputs(self) -> tuple[str, ...]:
        return ("regions", "boxes")


def geometry(boxes: Tensor) -> Tensor:
    """[B, m, n, 64]: where box n lies from box m, and how large it is, in units of m."""
    low, high = boxes.chunk(2, -1)
    centres, sizes = (low + high) / 2, (high - low).clamp(min=_SMALLEST)
    offsets = (centres[:, :, None] - centres[:, None]).abs() / sizes[:, :, None]
    ratios = torch.cat([offsets.clamp(min=_SMALLEST), sizes[:, :, None] / sizes[:, None]], -1)
    rates = 1000 ** (-torch.arange(_WAVES, device=boxes.device) / _WAVES)
    angles = (100 * ratios.log()[..., None] * rates).flatten(-2)
    return torch.cat([angles.sin(), angles.cos()], -1)


class Ort(TransformerCaptioner):
    Settings = OrtSettings

    def __init__(self, settings: OrtSettings, context: Context) -> None:
        super().__init__()
        self.heads = settings.heads
        self.encoder = settings.encoder(context.widths["regions"])
        self.geometry = nn.Linear(8 * _WAVES, settings.encoder_layers * settings.heads)
        self.decoder = settings.decoder(context.vocabulary, settings.decoder_dim)

    def encode(self, inputs: Inputs) -> list[KeysValues]:
        regions, mask = inputs["regions"]  # [B, N, 2048]
        packing = Packing(mask)
        weights = self.geometry(geometry(inputs["boxes"].values)).permute(0, 3, 1, 2)
        biases = weights.clamp(min=1e-6).log().contiguous().split(self.heads, 1)  # ReLU, floored
        return self.decoder.read(self.encoder(regions, packing, biases)[-1], packing)
