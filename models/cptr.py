"""CPTR (Liu et al., 2021): a ViT over raw patches, and a Transformer decoder.

Shapes: B images, each with N patches. Section and equation numbers are the paper's.
"""

from typing import Literal, Self

from pydantic import model_validator
from torch import Tensor, nn

from bench.layers import (
    Context,
    Count,
    Decoder,
    Inputs,
    KeysValues,
    ModelSettings,
    Packing,
    Share,
    TransformerCaptioner,
    check_multiple,
)


class CptrSettings(ModelSettings):
    decoder_layers: Count
    decoder_dim: Count
    head_dim: Count
    """The width of a head. The paper's 12 heads do not divide one of its decoder widths, 512."""
    feed_forward_ratio: Count
    dropout: Share
    reads: Literal["patches", "grid", "regions"] = "patches"
    """With `grid` or `regions`, the baselines' features take the place of the ViT's patches."""

    @model_validator(mode="after")
    def _whole_heads(self) -> Self:
        check_multiple(self, "decoder_dim", "head_dim")
        return self

    def inputs(self) -> tuple[str, ...]:
        return ("pixels",) if self.reads == "patches" else (self.reads,)


class Cptr(TransformerCaptioner):
    """The base class supplies decoding and the cross-entropy loss of Eq. 5."""

    Settings = CptrSettings

    def __init__(self, settings: CptrSettings, context: Context) -> None:
        super().__init__()
        # Section 2.1. Unlike Eq. 4 the ViT is pre-norm, because its pretrained weights are.
        # A frozen ViT is None here, and its output arrives as the input `patches`.
        self.encoder = context.vit
        self.reads = settings.reads

        # Section 2.2: attention as in Eq. 1 and 2, GELU as in Eq. 3, post-norm as in Eq. 4.
        self.decoder = Decoder(
            vocabulary=context.vocabulary,
            layers=settings.decoder_layers,
            dim=settings.decoder_dim,
            heads=settings.decoder_dim // settings.head_dim,
            inner=settings.decoder_dim * settings.feed_forward_ratio,
            source_dim=context.widths[self.reads],
            dropout=settings.dropout,
            activation=nn.GELU,
        )

    def encode(self, inputs: Inputs) -> list[KeysValues]:
        """Return each decoder layer's keys and values of the encoded patches."""
        if self.encoder is None:
            patches, mask = inputs[self.reads]  # [B, N, 768]
            packing = Packing(mask)
        else:
            pixels = inputs["pixels"].values  # [B, 3, H, W]
            patches = self.encoder(pixels)  # [B, N, 768], with N = (H / 16) (W / 16)
            packing = Packing.whole(patches.shape[:2], patches.device)

        tokens = packing.pack(patches)  # [B N, 768]
        return self.decoder.read(tokens, packing)

    def attention_maps(self, inputs: Inputs, captions: Tensor) -> Tensor | None:
        """Return each word's attention over the patches, [words, N], as Fig. 3 shows it."""
        if self.reads == "regions":  # they form no grid
            return None
        return self.image_attention(inputs, captions)
