"""Where `AoAModel` keeps each of our weights, in Luo's toolkit and in the authors' fork."""

from typing import Any

import torch
from torch import Tensor

from bench.authors.keys import Keys, Theirs, Wanted
from bench.authors.rules import cell, luo_norm, stacked

_REFINER = "refiner.layers.{n}"


def _keys_then_values(wanted: Wanted) -> Tensor:
    values, keys = wanted.of("ctx2att").tensor_split(2)
    return torch.cat([keys, values])


def sizes(theirs: Theirs) -> dict[str, Any]:
    return {
        "width": theirs.size("att_embed.0.weight", 1),
        "decoder_dim": theirs.size("logit.weight", 1),
        "word_dim": theirs.size("embed.0.weight", 1),
        "encoder_layers": theirs.count("refiner.layers"),
    }


KEYS = Keys(
    markers=["core.att2ctx.0.weight", "refiner.norm.a_2"],
    table={
        "embed.0": "embed.0",
        "regions.0": "att_embed.0",
        "refiners.{n}.norm": luo_norm(f"{_REFINER}.sublayer.0.norm"),
        "refiners.{n}.attention.query": f"{_REFINER}.self_attn.linears.0",
        "refiners.{n}.attention.key_value": stacked(
            f"{_REFINER}.self_attn.linears.1", f"{_REFINER}.self_attn.linears.2"
        ),
        "refiners.{n}.aoa.linear": f"{_REFINER}.self_attn.aoa_layer.0",
        "norm": luo_norm("refiner.norm"),
        "lstm.gates": cell("core.att_lstm"),
        "query_norm": luo_norm("core.attention.norm"),
        "attention.query": "core.attention.linears.0",
        "attention.key_value": _keys_then_values,
        "aoa.linear": "core.att2ctx.0",
        "predict": "logit",
    },
    sizes=sizes,
)
