"""Drawing captions from a model's own distribution."""

import torch
from torch import Tensor

from bench.data.vocabulary import END, PAD
from bench.decoding.policy import Policy, never_emitted, reorder


def emittable(log_probs: Tensor) -> Tensor:
    """Return the distribution that `sample` draws from, which has only the words it may emit."""
    return _without(never_emitted(log_probs.device), log_probs)


def _without(banned: Tensor, log_probs: Tensor) -> Tensor:
    """Make the banned words impossible, and renormalise over the others."""
    return log_probs.index_fill(-1, banned, -torch.inf).log_softmax(-1)


@torch.no_grad()
def sample(
    policy: Policy, count: int, max_words: int, place: tuple[int, int] | None = None
) -> Tensor:
    """Draw `count` independent captions for each image, [B, count, T], with torch's generator.

    `place` holds the first image's row in a larger batch, and that batch's size. With it, each
    image gets the random numbers that it would get there.
    """
    words = policy.first_words.expand(-1, count)  # [B, count]
    device = words.device
    banned = never_emitted(device)
    first_row, batch_size = place or (0, len(words))
    own_rows = slice(first_row, first_row + len(words))

    # All captions of an image descend from its one initial state.
    states = reorder(policy.init_states(), parents=torch.zeros_like(words))
    done = torch.zeros_like(words, dtype=torch.bool)
    columns = []
    for _ in range(max_words):
        log_probs, states = policy.step(states, words)

        # Inverting the cumulative sum takes one random number for a word, and `multinomial` V.
        # A draw lies in (0, total], so it never lands on a word whose probability is zero.
        cumulative = _without(banned, log_probs).exp().cumsum(-1)  # [B, count, V]
        uniform = torch.rand(batch_size, count, 1, device=device)[own_rows]
        draws = (1 - uniform) * cumulative[..., -1:]
        words = torch.searchsorted(cumulative, draws)[..., 0]

        words = words.masked_fill(done, PAD)
        columns.append(words)
        done = done | (words == END)
        if done.all():
            break
    return torch.stack(columns, -1)
