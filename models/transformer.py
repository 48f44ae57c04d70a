"""A plain Transformer (Vaswani et al., 2017) over extracted features."""

from collections.abc import Callable
from typing import Literal, Self

from pydantic import model_validator
from torch import Tensor

from bench.config.schema import check_multiple
from bench.layers import (
    Context,
    Count,
    Decoder,
    DecoderLayer,
    Encoder,
    Inputs,
    KeysValues,
    LayerSizes,
    ModelSettings,
    Packing,
    Share,
    TransformerCaptioner,
)


class Sizes(ModelSettings):
    """The sizes of an encoder and decoder of one width, and how to build them."""

    encoder_layers: Count
    decoder_layers: Count
    decoder_dim: Count
    heads: Count
    feed_forward_ratio: Count
    dropout: Share

    @model_validator(mode="after")
    def _whole_heads(self) -> Self:
        check_multiple(self, "decoder_dim", "heads")
        return self

    def encoder(self, input_dim: int, slots: int = 0) -> Encoder:
        return Encoder(
            input_dim=input_dim,
            layers=self.encoder_layers,
            dim=self.decoder_dim,
            heads=self.heads,
            inner=self.decoder_dim * self.feed_forward_ratio,
            dropout=self.dropout,
            slots=slots,
        )

    def decoder(
        self,
        vocabulary: int,
        source_dim: int,
        layer: Callable[[LayerSizes], DecoderLayer] = DecoderLayer,
    ) -> Decoder:
        return Decoder(
            vocabulary=vocabulary,
            layers=self.decoder_layers,
            dim=self.decoder_dim,
            heads=self.heads,
            inner=self.decoder_dim * self.feed_forward_ratio,
            source_dim=source_dim,
            dropout=self.dropout,
            layer=layer,
        )


class TransformerSettings(Sizes):
    features: Literal["regions", "grid"]

    def inputs(self) -> tuple[str, ...]:
        return (self.features,)


class Transformer(TransformerCaptioner):
    Settings = TransformerSettings

    def __init__(self, settings: TransformerSettings, context: Context) -> None:
        super().__init__()
        self.features = settings.features
        self.encoder = settings.encoder(context.widths[settings.features])
        self.decoder = settings.decoder(context.vocabulary, settings.decoder_dim)

    def encode(self, inputs: Inputs) -> list[KeysValues]:
        features, mask = inputs[self.features]  # [B, N, 2048]
        packing = Packing(mask)
        return self.decoder.read(self.encoder(features, packing)[-1], packing)

    def attention_maps(self, inputs: Inputs, captions: Tensor) -> Tensor | None:
        return self.image_attention(inputs, captions) if self.features == "grid" else None
