"""ClipCap (Mokady et al., 2021): a mapping network turns an image into a prefix for GPT-2.

Shapes: B images, K captions or beams of each, T words, P places of the prefix, H heads of width d.
GPT-2's own layers do the work. They are called one by one, so that an image's prefix is read once
for all its captions, and nothing is computed for padding.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from bench import UserError
from bench.layers import (
    START,
    Captioner,
    Context,
    Count,
    Inputs,
    ModelSettings,
    Packing,
    Share,
    State,
)


class ClipCapSettings(ModelSettings):
    prefix_length: Count
    mapping_layers: Count
    mapping_heads: Count
    dropout: Share
    """In the mapping network."""
    train_decoder: bool
    """Whether GPT-2 is trained too. A checkpoint then has to hold its weights."""

    def inputs(self) -> tuple[str, ...]:
        return ("pixels", "language_model")


class ClipCap(Captioner[list[Tensor]]):
    """Its memory has each GPT-2 layer's keys and values of the prefix, [B, 1, P, 2, H, d]."""

    Settings = ClipCapSettings

    def __init__(self, settings: ClipCapSettings, context: Context) -> None:
        super().__init__()
        assert context.language_model is not None
        self.encoder = context.vit
        self.decoder = context.language_model.requires_grad_(settings.train_decoder)
        config = self.decoder.network.config
        width = self.decoder.width
        if config.model_type != "gpt2" or config.scale_attn_by_inverse_layer_idx:
            raise UserError(f"clipcap needs a plain GPT-2, and not this {config.model_type}.")
        if width % settings.mapping_heads:
            raise UserError(f"mapping_heads must divide the width of GPT-2, {width}.")
        self.heads = config.n_head

        # The Transformer reads the projected image and a learnt constant, which becomes the prefix.
        self.project = nn.Linear(context.widths["patches"], settings.prefix_length * width)
        self.constant = nn.Parameter(torch.randn(settings.prefix_length, width))
        self.mapping = nn.Sequential()
        for _ in range(settings.mapping_layers):
            self.mapping.append(
                nn.TransformerEncoderLayer(
                    width,
                    settings.mapping_heads,
                    2 * width,
                    settings.dropout,
                    batch_first=True,
                    norm_first=True,
                )
            )

    @property
    def gpt2(self) -> Any:
        return self.decoder.network.transformer

    def prefix(self, inputs: Inputs) -> Tensor:
        """Return what GPT-2 reads before the caption, [B, P, width]."""
        if self.encoder is None:
            image = inputs["patches"].mean()[:, 0]
        else:
            image = self.encoder(inputs["pixels"].values).mean(1)
        projected = self.project(image).unflatten(1, self.constant.shape)
        tokens = torch.cat([projected, self.constant.expand_as(projected)], 1)
        prefix: Tensor = self.mapping(tokens)[:, len(self.constant) :]
        return prefix

    def encode(self, inputs: Inputs) -> list[Tensor]:
        prefix = self.prefix(inputs)[:, None]  # [B, 1, P, width]
        packing = Packing.whole(prefix.shape[:3], prefix.device)
        _, memory = self._read(prefix, packing, [])
        return memory

    def log_probs(self, memory: list[Tensor], captions: Tensor) -> Tensor:
        previous_words = pad(captions[..., :-1], (1, 0), value=START)
        hidden, _ = self._read(self.decoder.embed(previous_words), Packing(captions), memory)
        return self.decoder.predict(self.gpt2.ln_f(hidden))

    def init_state(self, memory: list[Tensor]) -> State:
        return memory

    def step(self, memory: list[Tensor], state: State, words: Tensor) -> tuple[Tensor, State]:
        packing = Packing.whole((*words.shape, 1), words.device)
        hidden, state = self._read(self.decoder.embed(words[..., None]), packing, state)
        return self.decoder.predict(self.gpt2.ln_f(hidden)).unflatten(0, words.shape), state

    def _read(self, embedded: Tensor, packing: Packing, past: State) -> tuple[Tensor, State]:
        """Run GPT-2's layers on embeddings [B, K, T, width] that follow those of the `past`.

        Return the packed output [words, width], and each layer's keys and values so far.
        """
        images, captions, length, _ = embedded.shape
        start = past[0].shape[2] if past else 0
        places = torch.arange(start + length, device=embedded.device)
        may_see = places <= places[start:, None]  # [T, start + T]
        x = self.gpt2.drop(packing.pack(embedded + self.gpt2.wpe(places[start:])))

        state = []
        for number, layer in enumerate(self.gpt2.h):
            projected = packing.pad(layer.attn.c_attn(layer.ln_1(x)))
            projected = projected.unflatten(-1, (3, self.heads, -1))  # [B, K, T, 3, H, d]
            keys_values = projected[:, :, :, 1:]
            if past:
                earlier = past[number].expand(images, captions, -1, -1, -1, -1)
                keys_values = torch.cat([earlier, keys_values], 2)
            state.append(keys_values)

            queries = projected[:, :, :, 0].flatten(0, 1).transpose(1, 2)  # [B K, H, T, d]
            keys, values = keys_values.flatten(0, 1).permute(2, 0, 3, 1, 4)
            attended = scaled_dot_product_attention(queries, keys, values, may_see)
            attended = attended.transpose(1, 2).reshape(images, captions, length, -1)
            x = x + layer.attn.resid_dropout(layer.attn.c_proj(packing.pack(attended)))
            x = x + layer.mlp(layer.ln_2(x))
        return x, state
