"""What decoding runs on: one model or an ensemble, with a batch of images encoded."""

from collections.abc import Callable, Sequence
from copy import copy
from itertools import chain
from math import log
from typing import Any, Self

import torch
from torch import Tensor

from bench.data.vocabulary import NEVER_EMITTED, START
from bench.decoding.replay import Replayed, for_search
from bench.errors import UserError
from bench.launch.device import to_device
from bench.layers import Captioner, Inputs, State

_WORDS_BETWEEN_LOOKS = 4

Members = Sequence[tuple[Captioner[Any] | Replayed, Any]]
"""Each model, with its memory."""


class Policy:
    """Gives the distribution of the next word. An ensemble averages its members' probabilities."""

    def __init__(self, members: Sequence[tuple[Captioner[Any], Any]], inputs: Inputs) -> None:
        """`members` pairs each model with its memory.

        `inputs` may be any member's: they only tell the number of images and the device.
        """
        mask = next(iter(inputs.values())).mask
        images = len(mask)
        self.first_words = torch.full((images, 1), START, device=mask.device)
        # Every word reads the whole memory again, so it pays to make it contiguous once.
        self.members = _map_memories(Tensor.contiguous, members, images)

    @classmethod
    def encoding(cls, models: Sequence[Captioner[Any]], inputs: Sequence[Inputs]) -> Self:
        """Let each model encode its own inputs, and return the policy of them all."""
        members = []
        for model, model_inputs in zip(models, inputs, strict=True):
            members.append((model, model.encode(model_inputs)))
        return cls(members, inputs[0])

    def searching(self, beams: int, max_words: int) -> Self:
        """Return the policy for one search, in which compiled members take steps of one shape."""
        shape = (len(self.first_words), beams, max_words)
        device = self.first_words.device
        ready = copy(self)
        ready.members = [
            (for_search(model, shape, device) if isinstance(model, Captioner) else model, memory)
            for model, memory in self.members
        ]
        return ready

    @property
    def can_shrink(self) -> bool:
        """Whether images may leave the batch, which changes its shapes."""
        return not any(isinstance(model, Replayed) for model, _ in self.members)

    def is_time_to_look(self, words: int) -> bool:
        """Tell whether to ask which captions have ended, after so many words.

        The host must wait for a GPU's answer, and then the GPU waits for the host's next work.
        """
        return self.first_words.is_cpu or words % _WORDS_BETWEEN_LOOKS == 0

    def init_states(self) -> list[State]:
        """Return each member's state before the first word."""
        return [model.init_state(memory) for model, memory in self.members]

    def step(self, states: list[State], words: Tensor) -> tuple[Tensor, list[State]]:
        """Return the log-probabilities [B, K, V] after `words` [B, K], and the new states."""
        member_log_probs = []
        new_states = []
        for (model, memory), state in zip(self.members, states, strict=True):
            log_probs, new_state = model.step(memory, state, words)
            member_log_probs.append(log_probs)
            new_states.append(new_state)

        if len(self.members) == 1:
            return member_log_probs[0], new_states
        log_of_sum = torch.stack(member_log_probs).logsumexp(0)
        return log_of_sum - log(len(self.members)), new_states

    def only(self, images: Tensor) -> Self:
        """Return the policy of some of the images, which are given by their rows in the batch."""

        def select(tensor: Tensor) -> Tensor:
            return tensor.index_select(0, images)

        smaller = copy(self)
        smaller.members = _map_memories(select, self.members, len(self.first_words))
        smaller.first_words = self.first_words[images]
        return smaller


@torch.no_grad()
def _map_memories(change: Callable[[Tensor], Tensor], members: Members, images: int) -> Members:
    """Return the members with `change` applied to every tensor of their memories."""
    return [(model, _map_tensors(change, memory, images)) for model, memory in members]


def _map_tensors(change: Callable[[Tensor], Tensor], memory: Any, images: int) -> Any:
    """Return a memory of the same structure, with `change` applied to every tensor."""
    if isinstance(memory, Tensor) and memory.shape[:1] == (images,):
        return change(memory)
    if memory is None or isinstance(memory, int | float | str):
        return memory
    if isinstance(memory, dict):
        return {name: _map_tensors(change, part, images) for name, part in memory.items()}
    if isinstance(memory, list | tuple):
        parts = [_map_tensors(change, part, images) for part in memory]
        if hasattr(memory, "_make"):  # A named tuple.
            return memory._make(parts)
        return type(memory)(parts)

    found = list(memory.shape) if isinstance(memory, Tensor) else f"a {type(memory).__name__}"
    raise UserError(
        f"A model's memory may hold tensors that start with the number of images, {images}, and "
        f"plain values, in lists, tuples and dictionaries. This one holds {found}."
    )


def reorder(states: list[State], parents: Tensor, images: Tensor | None = None) -> list[State]:
    """Return states in which each new beam has the state of its parent.

    `parents` [B, K] numbers the old beams within each image. If only some images go on, `images`
    gives their rows in the old states, and `parents` has a row for each of them.
    """
    tensors = list(chain.from_iterable(states))
    if not tensors:
        return states
    if images is None:
        images = torch.arange(len(parents), device=parents.device)

    # These are the parents' rows once the axes B and K are folded into one.
    old_beams = tensors[0].shape[1]
    rows = (images[:, None] * old_beams + parents).flatten()

    new_states = []
    for state in states:
        new_state = []
        for tensor in state:
            selected = tensor.flatten(0, 1).index_select(0, rows)
            new_state.append(selected.unflatten(0, parents.shape))
        new_states.append(new_state)
    return new_states


def never_emitted(device: torch.device) -> Tensor:
    """Return the numbers of the words that no caption may contain.

    This copies them to the device, so call it before a loop over words and not inside it.
    """
    return to_device(torch.tensor(NEVER_EMITTED), device)
