"""Transformer layers that normalise each sublayer's input, where the shared ones do its output.

They have the same weights as the layers that they derive from. A stack of them needs a final norm.
"""

from typing import Any

from torch import Tensor

from bench.layers.decoder import DecoderLayer
from bench.layers.encoder import EncoderLayer
from bench.layers.packing import Packing


class PreNormEncoderLayer(EncoderLayer):
    def forward(self, x: Tensor, packing: Packing, bias: Tensor | None) -> Tensor:
        attended = self.attend(self.after_attention.norm(x), packing, bias)
        x = x + self.after_attention.dropout(attended)

        update = self.feed_forward(self.after_feed_forward.norm(x))
        output: Tensor = x + self.after_feed_forward.dropout(update)
        return output


class PreNormDecoderLayer(DecoderLayer):
    def forward(
        self, x: Tensor, packing: Packing, memory: Any, past: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        attended, keys_values = self.words(self.after_words.norm(x), packing, past)
        x = x + self.after_words.dropout(attended)

        attended = self.image(self.after_image.norm(x), packing, memory)
        x = x + self.after_image.dropout(attended)

        update = self.feed_forward(self.after_feed_forward.norm(x))
        return x + self.after_feed_forward.dropout(update), keys_values
