"""What decoding runs on: one model or an ensemble, with a batch of images encoded."""

from collections.abc import Sequence
from math import log
from typing import Any, Self

import torch
from torch import Tensor

from bench.data.vocabulary import START
from bench.layers import Captioner, Inputs, State


class Policy:
    """Next-word distributions. An ensemble averages its members' probabilities."""

    def __init__(self, members: Sequence[tuple[Captioner[Any], Any]], inputs: Inputs) -> None:
        """Each model with its memory; and any member's inputs, for their size and device."""
        self.members = members
        mask = next(iter(inputs.values())).mask
        self.first_words = torch.full((len(mask), 1), START, device=mask.device)

    @classmethod
    def encoding(cls, models: Sequence[Captioner[Any]], inputs: Sequence[Inputs]) -> Self:
        pairs = zip(models, inputs, strict=True)
        return cls([(model, model.encode(own)) for model, own in pairs], inputs[0])

    def init_states(self) -> list[State]:
        return [model.init_state(memory) for model, memory in self.members]

    def step(self, states: list[State], words: Tensor) -> tuple[Tensor, list[State]]:
        steps = [
            model.step(memory, state, words)
            for (model, memory), state in zip(self.members, states, strict=True)
        ]
        each, states = [log_probs for log_probs, _ in steps], [state for _, state in steps]
        if len(each) == 1:
            return each[0], states
        return torch.stack(each).logsumexp(0) - log(len(each)), states


def reorder(states: list[State], parents: Tensor) -> list[State]:
    """Give each of the new hypotheses [B, K] the state of its parent."""
    images = torch.arange(len(parents), device=parents.device)[:, None]
    return [[tensor[images, parents] for tensor in state] for state in states]
