"""Where the authors' `RelationTransformerModel` keeps each of our weights."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from bench.authors.keys import Theirs, Wanted

from . import transformer_keys

_FIRST_HEADS = "model.encoder.layers.0.self_attn.WGs"


def _geometry(wanted: Wanted) -> Tensor:
    """Each head of each layer has a linear layer of its own, with one output."""
    rows = []
    for layer in range(wanted.theirs.count("model.encoder.layers")):
        for head in range(wanted.theirs.count(_FIRST_HEADS)):
            rows.append(wanted.of(f"model.encoder.layers.{layer}.self_attn.WGs.{head}"))
    return torch.cat(rows)


def sizes(theirs: Theirs) -> dict[str, Any]:
    return transformer_keys.sizes(theirs) | {"heads": theirs.count(_FIRST_HEADS), "box_offset": 1.0}


KEYS = replace(
    transformer_keys.KEYS,
    markers=[*transformer_keys.KEYS.markers, f"{_FIRST_HEADS}.0.weight", f"{_FIRST_HEADS}.0.bias"],
    table={**transformer_keys.KEYS.table, "geometry": _geometry},
    sizes=sizes,
)
