"""Where Luo's `UpDownModel` keeps each of our weights."""

from typing import Any

from bench.authors.keys import Keys, Theirs
from bench.authors.rules import attention_cell, cell, luo_attention


def sizes(theirs: Theirs) -> dict[str, Any]:
    return {
        "width": theirs.size("att_embed.0.weight", 1),
        "decoder_dim": theirs.size("logit.weight", 1),
        "word_dim": theirs.size("embed.0.weight", 1),
        "attention_dim": theirs.size("ctx2att.weight", 0),
    }


KEYS = Keys(
    markers=["core.lang_lstm.weight_ih", "core.lang_lstm.weight_hh"],
    table={
        "embed.0": "embed.0",
        "mean.0": "fc_embed.0",
        "regions.0": "att_embed.0",
        **attention_cell("core.att_lstm", word_dim_of="embed.0.weight"),
        **luo_attention("attentions.0"),
        "language_lstm.gates": cell("core.lang_lstm"),
        "predict": "logit",
    },
    sizes=sizes,
    unused=["core.attention.alpha_net.bias"],  # a softmax ignores it
)
