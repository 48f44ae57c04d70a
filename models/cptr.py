"""CPTR (Liu et al., 2021): a ViT over raw patches, and a Transformer decoder."""

from typing import Self

from pydantic import model_validator
from torch import Tensor, nn

from bench.config.schema import check_multiple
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
)


class CptrSettings(ModelSettings):
    decoder_layers: Count
    decoder_dim: Count
    head_dim: Count
    """Fixed instead of the number of heads, since the paper's 12 do not divide its width 512."""
    feed_forward_ratio: Count
    dropout: Share

    @model_validator(mode="after")
    def _whole_heads(self) -> Self:
        check_multiple(self, "decoder_dim", "head_dim")
        return self

    def inputs(self) -> tuple[str, ...]:
        return ("pixels",)


class Cptr(TransformerCaptioner):
    Settings = CptrSettings

    def __init__(self, settings: CptrSettings, context: Context) -> None:
        super().__init__()
        self.encoder = context.vit  # section 2.1; pre-norm, as its pretrained weights are
        self.decoder = Decoder(  # section 2.2; post-norm (Eq. 4), with GELU (Eq. 3)
            vocabulary=context.vocabulary,
            layers=settings.decoder_layers,
            dim=settings.decoder_dim,
            heads=settings.decoder_dim // settings.head_dim,
            inner=settings.decoder_dim * settings.feed_forward_ratio,
            source_dim=context.widths["patches"],
            dropout=settings.dropout,
            activation=nn.GELU,
        )

    def encode(self, inputs: Inputs) -> list[KeysValues]:
        if self.encoder is None:
            patches = inputs["patches"].values  # [B, N, 768]
            packing = Packing(inputs["patches"].mask)
        else:
            patches = self.encoder(inputs["pixels"].values)
            packing = Packing.whole(patches.shape[:2], patches.device)
        return self.decoder.read(packing.pack(patches), packing)

    def attention_maps(self, inputs: Inputs, captions: Tensor) -> Tensor:
        return self.image_attention(inputs, captions)  # Fig. 3
