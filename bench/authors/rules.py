"""What several tables of keys share."""

from math import sqrt

import torch
from torch import Tensor

from bench.authors.keys import Rule, Theirs, Wanted


def stacked(*layers: str) -> Rule:
    """Return the rule that joins linear layers of one input into one with all their outputs."""
    return lambda wanted: torch.cat([wanted.of(layer) for layer in layers])


def summed(*layers: str) -> Rule:
    """Return the rule that joins linear layers whose outputs are added, over all their inputs."""

    def rule(wanted: Wanted) -> Tensor:
        tensors = [wanted.of(layer) for layer in layers]
        return torch.stack(tensors).sum(0) if wanted.is_bias else torch.cat(tensors, 1)

    return rule


def cell(name: str, suffix: str = "") -> Rule:
    """Return the rule for the gates of one of torch's LSTMs."""

    def rule(wanted: Wanted) -> Tensor:
        kind = "bias" if wanted.is_bias else "weight"
        of_input = wanted.named(f"{name}.{kind}_ih{suffix}")
        of_hidden = wanted.named(f"{name}.{kind}_hh{suffix}")
        if wanted.is_bias:
            return torch.stack([of_input, of_hidden]).sum(0)
        return torch.cat([of_input, of_hidden], 1)

    return rule


def attention_cell(name: str, word_dim_of: str) -> dict[str, Rule]:
    """Return the rules for Up-Down's first LSTM.

    Its input is the other's state, the mean region and the word. We multiply the mean region once
    for each image, so its columns are a layer of their own.
    """

    def columns(wanted: Wanted) -> tuple[Tensor, ...]:
        weight = wanted.named(f"{name}.weight_ih")
        dim = len(weight) // 4
        word_dim = wanted.theirs.size(word_dim_of, 1)
        return weight.tensor_split([dim, weight.shape[1] - word_dim], 1)

    def gates(wanted: Wanted) -> Tensor:
        state, _, word = columns(wanted)
        return torch.cat([state, word, wanted.named(f"{name}.weight_hh")], 1)

    return {
        "attention_lstm.gates": cell(name),
        "attention_lstm.gates.weight": gates,
        "summary": lambda wanted: columns(wanted)[1],
    }


def luo_attention(ours: str) -> dict[str, Rule]:
    """Return the rules for Luo's attention, whose key's and query's biases only occur summed."""

    def bias(wanted: Wanted) -> Tensor:
        biases = [wanted.named("ctx2att.bias"), wanted.named("core.attention.h2att.bias")]
        return torch.stack(biases).sum(0)

    return {
        f"{ours}.key": "ctx2att",
        f"{ours}.key.bias": bias,
        f"{ours}.query": "core.attention.h2att",
        f"{ours}.score": "core.attention.alpha_net",
    }


def luo_norm(name: str) -> Rule:
    """Return the rule for Luo's layer norm. The gain makes up for its unbiased deviation."""

    def rule(wanted: Wanted) -> Tensor:
        if wanted.is_bias:
            return wanted.named(f"{name}.b_2")
        dim = wanted.shape[0]
        return wanted.named(f"{name}.a_2") * sqrt((dim - 1) / dim)

    return rule


def ratio(theirs: Theirs, name: str) -> int | float:
    """Return how many times a feed-forward block's first weight widens its input."""
    widening = theirs.size(name, 0) / max(1, theirs.size(name, 1))
    return int(widening) if widening.is_integer() else widening
