"""What decoding runs on: one model or an ensemble, with a batch of images encoded."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cache
from math import log
from typing import Any, Self

import torch
from torch import Tensor

from bench.data.vocabulary import NEVER_EMITTED, START
from bench.errors import UserError
from bench.layers import Captioner, Inputs, State


class Policy:
    """Next-word distributions. An ensemble averages its members' probabilities."""

    def __init__(self, members: Sequence[tuple[Captioner[Any], Any]], inputs: Inputs) -> None:
        """Each model with its memory; and any member's inputs, for their size and device."""
        self.members = members
        mask = next(iter(inputs.values())).mask
        self.first_words = torch.full((len(mask), 1), START, device=mask.device)
        self.members = self._changed(Tensor.contiguous)  # every word reads all of it again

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

    def only(self, images: Tensor) -> Self:
        """The policy of some of the images, by their places."""
        fewer = copy(self)
        fewer.members = self._changed(lambda tensor: tensor.index_select(0, images))
        fewer.first_words = self.first_words[images]
        return fewer

    @torch.no_grad()
    def _changed(self, change: Callable[[Tensor], Tensor]) -> list[tuple[Captioner[Any], Any]]:
        count = len(self.first_words)
        return [(model, _mapped(change, memory, count)) for model, memory in self.members]


def _mapped(change: Callable[[Tensor], Tensor], memory: Any, count: int) -> Any:
    if isinstance(memory, Tensor) and memory.shape[:1] == (count,):
        return change(memory)
    if memory is None or isinstance(memory, int | float | str):
        return memory
    if isinstance(memory, dict):
        return {name: _mapped(change, part, count) for name, part in memory.items()}
    if isinstance(memory, list | tuple):
        parts = (_mapped(change, part, count) for part in memory)
        return getattr(memory, "_make", type(memory))(parts)
    found = list(memory.shape) if isinstance(memory, Tensor) else f"a {type(memory).__name__}"
    raise UserError(
        f"A model's memory may hold tensors that start with the number of images, {count}, and "
        f"plain values, in lists, tuples and dictionaries. This one holds {found}."
    )


def reorder(states: list[State], parents: Tensor, images: Tensor | None = None) -> list[State]:
    """Give each new hypothesis [B, K] its parent's state. `images` are those that go on."""
    if images is None:
        images = torch.arange(len(parents), device=parents.device)
    if not (tensors := [tensor for state in states for tensor in state]):
        return states
    rows = (images[:, None] * tensors[0].shape[1] + parents).flatten()
    return [
        [part.flatten(0, 1).index_select(0, rows).unflatten(0, parents.shape) for part in state]
        for state in states
    ]


@cache
def never_emitted(device: torch.device) -> Tensor:
    return torch.tensor(NEVER_EMITTED, device=device)
