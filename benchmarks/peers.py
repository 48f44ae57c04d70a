"""What a researcher would write with the usual libraries, at the sizes of our models."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import MarianConfig, MarianMTModel

from bench.data.vocabulary import END, PAD, START
from bench.layers import Decoder
from bench.layers.decoder import sinusoids

_POSITIONS = 64
_MARIAN_NAMES = {
    "words.query_key_value": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "words.output": ["self_attn.out_proj"],
    "after_words.norm": ["self_attn_layer_norm"],
    "image.query": ["encoder_attn.q_proj"],
    "image.key_value": ["encoder_attn.k_proj", "encoder_attn.v_proj"],
    "image.output": ["encoder_attn.out_proj"],
    "after_image.norm": ["encoder_attn_layer_norm"],
    "feed_forward.0": ["fc1"],
    "feed_forward.3": ["fc2"],
    "after_feed_forward.norm": ["final_layer_norm"],
}


@torch.no_grad()
def as_marian(decoder: Decoder, activation: str) -> Any:
    """transformers' post-norm decoder with the very weights of ours, so it decodes the same."""
    ours = decoder.state_dict()
    config = MarianConfig(
        vocab_size=decoder.predict.out_features,
        d_model=decoder.dim,
        encoder_layers=0,
        decoder_layers=len(decoder.layers),
        decoder_attention_heads=decoder.last_attention.heads,
        decoder_ffn_dim=len(ours["layers.0.feed_forward.0.bias"]),
        activation_function=activation,
        max_position_embeddings=_POSITIONS,
        scale_embedding=True,
        tie_word_embeddings=False,
        share_encoder_decoder_embeddings=False,
        pad_token_id=PAD,
        eos_token_id=END,
        decoder_start_token_id=START,
        forced_eos_token_id=None,
    )
    peer: Any = MarianMTModel(config)
    theirs = {
        "embed_tokens.weight": ours["embed.weight"],
        "embed_positions.weight": sinusoids(_POSITIONS, decoder.dim, torch.device("cpu")),
    }
    for layer in range(len(decoder.layers)):
        for old, new in _MARIAN_NAMES.items():
            for kind in ("weight", "bias"):
                parts = ours[f"layers.{layer}.{old}.{kind}"].chunk(len(new))
                theirs |= {f"layers.{layer}.{n}.{kind}": p for n, p in zip(new, parts, strict=True)}
    peer.model.decoder.load_state_dict(theirs)
    peer.lm_head.weight.copy_(decoder.predict.weight)
    peer.final_logits_bias.copy_(decoder.predict.bias)
    return peer.to(decoder.predict.weight.device).eval()


class PlainTransformer(nn.Module):
    """`nn.Transformer` on padded captions, each with its own copy of the image."""

    def __init__(self, vocabulary: int, width: int, dim: int, layers: int, heads: int) -> None:
        super().__init__()
        self.dim = dim
        self.project = nn.Sequential(
            nn.Linear(width, dim), nn.ReLU(), nn.Dropout(0.1), nn.LayerNorm(dim)
        )
        self.embed, self.predict = nn.Embedding(vocabulary, dim), nn.Linear(dim, vocabulary)
        self.transformer = nn.Transformer(dim, heads, layers, layers, 4 * dim, batch_first=True)
        for module in self.transformer.modules():
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = 0.0  # as in ours, and so that it gets the fused kernel too

    def forward(self, regions: Tensor, captions: Tensor) -> Tensor:
        """The loss of captions [B, K, T] on regions [B, N, width]."""
        source = self.project(regions.repeat_interleave(captions.shape[1], 0))
        words, length = captions.flatten(0, 1), captions.shape[2]
        before = nn.functional.pad(words[:, :-1], (1, 0), value=START)
        target = self.embed(before) + sinusoids(length, self.dim, words.device)
        causal = nn.Transformer.generate_square_subsequent_mask(length, words.device)
        output = self.transformer(source, target, tgt_mask=causal, tgt_is_causal=True)
        logits = self.predict(output).flatten(0, 1)
        return nn.functional.cross_entropy(logits, words.flatten(), ignore_index=PAD)
