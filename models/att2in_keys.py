"""Where Luo's `Att2inModel` and `Att2in2Model` keep each of our weights."""

from typing import Any

from torch import Tensor
from torch.nn.functional import pad

from bench.authors.keys import Keys, Theirs, Wanted
from bench.authors.rules import luo_attention, summed


def _embedding(theirs: Theirs) -> str:
    return "embed.0.weight" if "att_embed.0.weight" in theirs.tensors else "embed.weight"


def _gates_bias(wanted: Wanted) -> Tensor:
    """The bias of the image's map into the cell joins those of the last two gates."""
    of_gates = wanted.named("core.i2h.bias") + wanted.named("core.h2h.bias")
    of_image = wanted.named("core.a2c.bias")
    return of_gates + pad(of_image, (3 * len(of_gates) // 5, 0))


def sizes(theirs: Theirs) -> dict[str, Any]:
    is_second = "att_embed.0.weight" in theirs.tensors
    return {
        "width": theirs.size("att_embed.0.weight" if is_second else "ctx2att.weight", 1),
        "features": "regions",
        "rectified_inputs": is_second,
        "decoder_dim": theirs.size("logit.weight", 1),
        "word_dim": theirs.size(_embedding(theirs), 1),
        "attention_dim": theirs.size("ctx2att.weight", 0),
    }


KEYS = Keys(
    markers=["core.a2c.weight", "core.a2c.bias"],
    table={
        "embed.0": lambda wanted: wanted.named(_embedding(wanted.theirs)),
        "image.0": "att_embed.0",
        **luo_attention("attention"),
        "to_cell": "core.a2c",
        "gates": summed("core.i2h", "core.h2h"),
        "gates.bias": _gates_bias,
        "predict": "logit",
    },
    sizes=sizes,
    unused=["core.attention.alpha_net.bias", "fc_embed.*"],
)
