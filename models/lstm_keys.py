"""Where Luo's `ShowTellModel` keeps each of our weights."""

from typing import Any

from bench.authors.keys import Keys, Theirs
from bench.authors.rules import cell


def sizes(theirs: Theirs) -> dict[str, Any]:
    return {
        "width": theirs.size("img_embed.weight", 1),
        "features": "regions",
        "decoder_dim": theirs.size("logit.weight", 1),
        "word_dim": theirs.size("embed.weight", 1),
    }


KEYS = Keys(
    markers=["core.weight_ih_l0", "core.weight_hh_l0"],
    table={
        "embed.0": "embed",
        "image": "img_embed",
        "lstm.gates": cell("core", "_l0"),
        "predict": "logit",
    },
    sizes=sizes,
)
