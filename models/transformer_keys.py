"""Where Luo's `TransformerModel` keeps each of our weights."""

from typing import Any

from bench.authors.keys import Keys, Rule, Theirs
from bench.authors.rules import luo_norm, ratio, stacked

_ENCODER = "model.encoder.layers.{n}"
_DECODER = "model.decoder.layers.{n}"


def _attention(ours: str, theirs: str) -> dict[str, Rule]:
    query, key, value, output = (f"{theirs}.linears.{place}" for place in range(4))
    return {
        f"{ours}.query": query,
        f"{ours}.key_value": stacked(key, value),
        f"{ours}.query_key_value": stacked(query, key, value),
        f"{ours}.output": output,
    }


def sizes(theirs: Theirs) -> dict[str, Any]:
    return {
        "width": theirs.size("att_embed.0.weight", 1),
        "decoder_dim": theirs.size("model.tgt_embed.0.lut.weight", 1),
        "feed_forward_ratio": ratio(theirs, "model.decoder.layers.0.feed_forward.w_1.weight"),
        "encoder_layers": theirs.count("model.encoder.layers"),
        "decoder_layers": theirs.count("model.decoder.layers"),
        "pre_norm": True,
    }


KEYS = Keys(
    markers=["model.tgt_embed.0.lut.weight", "model.generator.proj.weight"],
    table={
        "encoder.embed.0": "att_embed.0",
        **_attention("encoder.layers.{n}.attention", f"{_ENCODER}.self_attn"),
        "encoder.layers.{n}.feed_forward.0": f"{_ENCODER}.feed_forward.w_1",
        "encoder.layers.{n}.feed_forward.3": f"{_ENCODER}.feed_forward.w_2",
        "encoder.layers.{n}.after_attention.norm": luo_norm(f"{_ENCODER}.sublayer.0.norm"),
        "encoder.layers.{n}.after_feed_forward.norm": luo_norm(f"{_ENCODER}.sublayer.1.norm"),
        "encoder_norm": luo_norm("model.encoder.norm"),
        "decoder.embed": "model.tgt_embed.0.lut",
        **_attention("decoder.layers.{n}.words", f"{_DECODER}.self_attn"),
        **_attention("decoder.layers.{n}.image", f"{_DECODER}.src_attn"),
        "decoder.layers.{n}.feed_forward.0": f"{_DECODER}.feed_forward.w_1",
        "decoder.layers.{n}.feed_forward.3": f"{_DECODER}.feed_forward.w_2",
        "decoder.layers.{n}.after_words.norm": luo_norm(f"{_DECODER}.sublayer.0.norm"),
        "decoder.layers.{n}.after_image.norm": luo_norm(f"{_DECODER}.sublayer.1.norm"),
        "decoder.layers.{n}.after_feed_forward.norm": luo_norm(f"{_DECODER}.sublayer.2.norm"),
        "decoder.norm": luo_norm("model.decoder.norm"),
        "decoder.predict": "model.generator.proj",
    },
    sizes=sizes,
    unused=["model.tgt_embed.1.pe"],  # the sinusoids
)
