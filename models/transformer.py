"""A plain Transformer (Vaswani et al., 2017) over extracted features.

The recipe gives the pre-norm one of Luo's ImageCaptioning.pytorch. The defaults of `StyledSizes`
give the post-norm one that FPDT builds on.
"""

from collections.abc import Callable
from typing import Literal, Self

from pydantic import model_validator
from torch import Tensor, nn

from bench.layers import (
    Attention,
    CausalAttention,
    Context,
    Count,
    Decoder,
    DecoderLayer,
    Encoder,
    EncoderLayer,
    Inputs,
    KeysValues,
    LayerSizes,
    ModelSettings,
    Packing,
    Positive,
    PreNormDecoderLayer,
    PreNormEncoderLayer,
    Share,
    TransformerCaptioner,
    check_multiple,
    start_at_xavier,
)


class Sizes(ModelSettings):
    """The sizes of an encoder and decoder of one width, and how to build them."""

    encoder_layers: Count
    decoder_layers: Count
    decoder_dim: Count
    heads: Count
    feed_forward_ratio: Count | Positive
    dropout: Share

    @model_validator(mode="after")
    def _whole_heads(self) -> Self:
        check_multiple(self, "decoder_dim", "heads")
        return self

    @property
    def inner(self) -> int:
        """The width inside the feed-forward blocks."""
        return max(1, round(self.decoder_dim * self.feed_forward_ratio))

    def encoder(self, input_dim: int, slots: int = 0) -> Encoder:
        """Build an encoder of features `input_dim` wide, with `slots` memory slots a layer."""
        return Encoder(
            input_dim=input_dim,
            layers=self.encoder_layers,
            dim=self.decoder_dim,
            heads=self.heads,
            inner=self.inner,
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
            inner=self.inner,
            source_dim=source_dim,
            dropout=self.dropout,
            layer=layer,
        )


class StyledSizes(Sizes):
    """The sizes, and the points in which Luo's layers differ from the shared ones."""

    pre_norm: bool = False
    """Each sublayer's input is normalised, as are both stacks' outputs, but not the features."""
    attention_dropout: Share = 0.0
    feature_dropout: Share | None = None
    """On the projected features, if it is not `dropout`."""
    xavier: bool = False
    """The weights start at Xavier's values, except for the features' projection."""

    def encoder(
        self, input_dim: int, slots: int = 0, layer: type[EncoderLayer] | None = None
    ) -> Encoder:
        encoder = Encoder(
            input_dim=input_dim,
            layers=self.encoder_layers,
            dim=self.decoder_dim,
            heads=self.heads,
            inner=self.inner,
            dropout=self.dropout,
            slots=slots,
            layer=layer or (PreNormEncoderLayer if self.pre_norm else EncoderLayer),
            input_dropout=self.feature_dropout,
            input_norm=not self.pre_norm,
        )
        self._style(encoder.layers)
        return encoder

    def encoder_norm(self) -> nn.Module:
        """Build what follows the encoder's last layer."""
        return nn.LayerNorm(self.decoder_dim) if self.pre_norm else nn.Identity()

    def decoder(
        self,
        vocabulary: int,
        source_dim: int,
        layer: Callable[[LayerSizes], DecoderLayer] | None = None,
    ) -> Decoder:
        decoder = Decoder(
            vocabulary=vocabulary,
            layers=self.decoder_layers,
            dim=self.decoder_dim,
            heads=self.heads,
            inner=self.inner,
            source_dim=source_dim,
            dropout=self.dropout,
            layer=layer or (PreNormDecoderLayer if self.pre_norm else DecoderLayer),
            final_norm=self.pre_norm,
        )
        self._style(decoder)
        return decoder

    def _style(self, part: nn.Module) -> None:
        for module in part.modules():
            if isinstance(module, Attention | CausalAttention):
                module.dropout = self.attention_dropout
        if self.xavier:
            start_at_xavier(part)


class TransformerSettings(StyledSizes):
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
        self.encoder_norm = settings.encoder_norm()
        self.decoder = settings.decoder(context.vocabulary, settings.decoder_dim)

    def encode(self, inputs: Inputs) -> list[KeysValues]:
        """Return each decoder layer's keys and values of the encoded features."""
        features, mask = inputs[self.features]  # [B, N, 2048] and [B, N]
        packing = Packing(mask)
        levels = self.encoder(features, packing)  # each [tokens, D]
        return self.decoder.read(self.encoder_norm(levels[-1]), packing)

    def attention_maps(self, inputs: Inputs, captions: Tensor) -> Tensor | None:
        """Return each word's attention over the grid. Regions form no grid, and give None."""
        if self.features != "grid":
            return None
        return self.image_attention(inputs, captions)
