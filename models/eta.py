"""The Entangled Transformer (Li et al., 2019), reconstructed: regions and attribute words each
guide the attention over the other, and a gate mixes the two results."""

import torch
from torch import Tensor, nn

from bench.layers import (
    Attention,
    Context,
    Count,
    DecoderLayer,
    Inputs,
    KeysValues,
    LayerSizes,
    Packing,
    TransformerCaptioner,
)

from .transformer import Sizes


class EtaSettings(Sizes):
    attribute_words: Count
    """How many of the likeliest attributes the semantic encoder reads."""

    def inputs(self) -> tuple[str, ...]:
        return ("regions", "attributes")


class EntangledLayer(DecoderLayer):
    def __init__(self, sizes: LayerSizes) -> None:
        super().__init__(sizes)
        dim, heads = sizes.dim, sizes.heads
        self.semantic_guide, self.visual_guide, self.semantic = (
            Attention(dim, heads, dim) for _ in range(3)
        )
        self.gate = nn.Linear(3 * dim, dim)

    def read(self, source: tuple[Tensor, Tensor, Packing], packing: Packing) -> list[KeysValues]:
        regions, words, word_packing = source
        return [
            self.semantic_guide.project(words, word_packing),
            self.image.project(regions, packing),
            self.visual_guide.project(regions, packing),
            self.semantic.project(words, word_packing),
        ]

    def attend(self, x: Tensor, packing: Packing, memory: list[KeysValues]) -> Tensor:
        visual = self.image(self.semantic_guide(x, packing, memory[0]), packing, memory[1])
        semantic = self.semantic(self.visual_guide(x, packing, memory[2]), packing, memory[3])
        gate = self.gate(torch.cat([semantic, visual, x], -1)).sigmoid()
        mixed: Tensor = self.after_image(x, gate * visual + (1 - gate) * semantic)
        return mixed


class Eta(TransformerCaptioner):
    Settings = EtaSettings

    def __init__(self, settings: EtaSettings, context: Context) -> None:
        super().__init__()
        dim, attributes = settings.decoder_dim, context.widths["attributes"]
        self.count = min(settings.attribute_words, attributes)
        self.visual = settings.encoder(context.widths["regions"])
        self.attributes = nn.Embedding(attributes, dim)
        self.semantic = settings.encoder(dim)
        self.decoder = settings.decoder(context.vocabulary, dim, EntangledLayer)

    def encode(self, inputs: Inputs) -> list[list[KeysValues]]:
        regions, mask = inputs["regions"]  # [B, N, 2048]
        # A stable sort, because `topk` may break ties differently in another batch.
        ranked = inputs["attributes"].mean()[:, 0].argsort(dim=1, descending=True, stable=True)
        likeliest = ranked[:, : self.count]
        packing, words = Packing(mask), Packing.whole(likeliest.shape, mask.device)
        source = (
            self.visual(regions, packing)[-1],
            self.semantic(self.attributes(likeliest), words)[-1],
            words,
        )
        return self.decoder.read([source] * len(self.decoder.layers), packing)
