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
        """Build an encoder of features `input_dim` wide, with `slots` memory slots a layer."""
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
        """Build a decoder that attends to image tokens `source_dim` wide."""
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
    """An encoder over regions or grid cells, and a decoder that reads its last layer."""

    Settings = TransformerSettings

    def __init__(self, settings: TransformerSettings, context: Context) -> None:
        super().__init__()
        self.features = settings.features
        self.encoder = settings.encoder(context.widths[settings.features])
        self.decoder = settings.decoder(context.vocabulary, settings.decoder_dim)

    def encode(self, inputs: Inputs) -> list[KeysValues]:
        """Return each decoder layer's keys and values of the encoded features."""
        features, mask = inputs[self.features]  # [B, N, 2048] and [B, N]
        packing = Packing(mask)
        levels = self.encoder(features, packing)  # each [tokens, D]
        return self.decoder.read(levels[-1], packing)

    def attention_maps(self, inputs: Inputs, captions: Tensor) -> Tensor | None:
        """Return each word's attention over the grid. Regions form no grid, and give None."""
        if self.features != "grid":
            return None
        return self.image_attention(inputs, captions)
