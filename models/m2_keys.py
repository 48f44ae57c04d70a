"""Where the authors' Meshed-Memory Transformer keeps each of our weights."""

from typing import Any

from torch import Tensor

from bench.authors.keys import Keys, Rule, Theirs, Wanted
from bench.authors.rules import ratio, stacked

_ENCODER = "encoder.layers.{n}"
_DECODER = "decoder.layers.{n}"


def _attention(ours: str, theirs: str) -> dict[str, Rule]:
    query, key, value, output = (f"{theirs}.attention.fc_{letter}" for letter in "qkvo")
    return {
        f"{ours}.query": query,
        f"{ours}.key_value": stacked(key, value),
        f"{ours}.query_key_value": stacked(query, key, value),
        f"{ours}.output": output,
    }


def _gate(wanted: Wanted) -> Tensor:
    """Their gates count from 1."""
    _, level, kind = wanted.rest.split(".")
    return wanted.named(f"{_DECODER}.fc_alpha{int(level) + 1}.{kind}")


def sizes(theirs: Theirs) -> dict[str, Any]:
    dim = theirs.size("decoder.word_emb.weight", 1)
    slots = "encoder.layers.0.mhatt.attention.m_k"
    return {
        "width": theirs.size("encoder.fc.weight", 1),
        "decoder_dim": dim,
        "feed_forward_ratio": ratio(theirs, "decoder.layers.0.pwff.fc1.weight"),
        "encoder_layers": theirs.count("encoder.layers"),
        "decoder_layers": theirs.count("decoder.layers"),
        "memory_slots": theirs.size(slots, 1) if slots in theirs.tensors else 0,
        "position_rows": theirs.size("decoder.pos_emb.weight", 0),
        "plain_embeddings": True,
    }


KEYS = Keys(
    markers=["decoder.layers.0.fc_alpha1.weight", "decoder.word_emb.weight"],
    table={
        "encoder.embed.0": "encoder.fc",
        "encoder.embed.3": "encoder.layer_norm",
        **_attention("encoder.layers.{n}.attention", f"{_ENCODER}.mhatt"),
        "encoder.layers.{n}.attention.slot_keys": f"{_ENCODER}.mhatt.attention.m_k",
        "encoder.layers.{n}.attention.slot_values": f"{_ENCODER}.mhatt.attention.m_v",
        "encoder.layers.{n}.after_attention.norm": f"{_ENCODER}.mhatt.layer_norm",
        "encoder.layers.{n}.feed_forward.0": f"{_ENCODER}.pwff.fc1",
        "encoder.layers.{n}.feed_forward.3": f"{_ENCODER}.pwff.fc2",
        "encoder.layers.{n}.after_feed_forward.norm": f"{_ENCODER}.pwff.layer_norm",
        "decoder.embed": "decoder.word_emb",
        "decoder.positions": "decoder.pos_emb.weight",
        **_attention("decoder.layers.{n}.words", f"{_DECODER}.self_att"),
        "decoder.layers.{n}.after_words.norm": f"{_DECODER}.self_att.layer_norm",
        **_attention("decoder.layers.{n}.image", f"{_DECODER}.enc_att"),
        "decoder.layers.{n}.after_image.norm": f"{_DECODER}.enc_att.layer_norm",
        "decoder.layers.{n}.gates": _gate,
        "decoder.layers.{n}.feed_forward.0": f"{_DECODER}.pwff.fc1",
        "decoder.layers.{n}.feed_forward.3": f"{_DECODER}.pwff.fc2",
        "decoder.layers.{n}.after_feed_forward.norm": f"{_DECODER}.pwff.layer_norm",
        "decoder.predict": "decoder.fc",
    },
    sizes=sizes,
    unused=["*.running_*"],  # the state of their beam search
    max_words=20,
    max_regions=50,
    pads_regions=True,
    heads_by_width={512: 8},
    notes=["The authors' test script drops a word that repeats the last. That is not done here."],
)
