"""Where the authors' `XTransformer` keeps each of our weights."""

from typing import Any

from bench.authors.keys import Keys, Rule, Theirs
from bench.authors.rules import ratio

_ENCODER = "encoder.layers.{n}"
_DECODER = "decoder.layers.{n}"


def _block(ours: str, theirs: str) -> dict[str, Rule]:
    return {
        f"{ours}.query": f"{theirs}.in_proj_q",
        f"{ours}.key": f"{theirs}.in_proj_k",
        f"{ours}.own_value": f"{theirs}.in_proj_v1",
        f"{ours}.value": f"{theirs}.in_proj_v2",
        f"{ours}.reduce": f"{theirs}.attn_net.attention_basic",
        f"{ours}.position": f"{theirs}.attn_net.attention_last",
        f"{ours}.channel": f"{theirs}.attn_net.attention_last2",
    }


def _update(ours: str, theirs: str, norm: str) -> dict[str, Rule]:
    return {
        f"{ours}.join": f"{theirs}.bifeat_emb",
        f"{ours}.norm": f"{theirs}.{norm}",
        f"{ours}.feed_forward.0": f"{theirs}.ff_layer.fc1",
        f"{ours}.feed_forward.3": f"{theirs}.ff_layer.fc2",
        f"{ours}.after_feed_forward.norm": f"{theirs}.ff_layer.layer_norms",
    }


def sizes(theirs: Theirs) -> dict[str, Any]:
    dim = theirs.size("decoder.embed_tokens.weight", 1)
    head_dim = theirs.size("encoder.layers.0.encoder_attn.attn_net.attention_basic.0.weight", 1)
    return {
        "width": theirs.size("att_embed.0.weight", 1),
        "decoder_dim": dim,
        "heads": dim // max(1, head_dim),
        "feed_forward_ratio": ratio(theirs, "encoder.layers.0.ff_layer.fc1.weight"),
        "encoder_layers": theirs.count("encoder.layers"),
        "decoder_layers": theirs.count("decoder.layers"),
    }


KEYS = Keys(
    markers=["decoder.wbil1.0.weight", "decoder.embed_tokens.weight"],
    table={
        "regions": "att_embed",
        **_block("blocks.{n}", f"{_ENCODER}.encoder_attn"),
        **_update("region_updates.{n}", _ENCODER, "layer_norm"),
        "summary": "encoder.proj_norm",
        "summary.2": "decoder.wbil1",
        "embed": "decoder.embed_tokens",
        "word_norm.0": "decoder.layer_norm_word",
        "sentence": "decoder.wbil2",
        **_block("layers.{n}.words", f"{_DECODER}.word_attn"),
        "layers.{n}.norm": f"{_DECODER}.layer_norm_cross",
        **_block("layers.{n}.image", f"{_DECODER}.cross_att"),
        "layers.{n}.after_image.norm": f"{_DECODER}.layer_norm_gx",
        **_update("word_updates.{n}", _DECODER, "layer_norm_x"),
        "join": "decoder.proj_norm",
        "predict": "decoder.generator",
    },
    sizes=sizes,
    unused=["decoder.embed_positions.pe", "*.attention_last.bias"],  # a softmax ignores the last
    max_words=17,
    max_regions=50,
)
