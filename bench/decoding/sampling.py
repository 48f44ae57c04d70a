"""Drawing captions from a model's own distribution."""

import torch
from torch import Tensor

from bench.data.vocabulary import END, PAD
from bench.decoding.policy import Policy, never_emitted, reorder


def emittable(log_probs: Tensor) -> Tensor:
    """The distribution that `sample` draws from: renormalised over the words it may emit."""
    return log_probs.index_fill(-1, never_emitted(log_probs.device), -torch.inf).log_softmax(-1)


@torch.no_grad()
def sample(
    policy: Policy, count: int, max_words: int, place: tuple[int, int] | None = None
) -> Tensor:
    """[B, count, T] independent captions, drawn with torch's global generator.

    With a `place`, the first image's row in a larger batch and that batch's size, each image gets
    the random numbers that it would get there.
    """
    words = policy.first_words.expand(-1, count)
    first, images = place or (0, len(words))
    states = reorder(policy.init_states(), torch.zeros_like(words))
    done = torch.zeros_like(words, dtype=torch.bool)
    columns = []
    for _ in range(max_words):
        log_probs, states = policy.step(states, words)
        # Inverting the cumulative sum takes one random number a word, not one for each known word.
        cumulative = emittable(log_probs).exp().cumsum(-1)
        uniform = torch.rand(images, count, 1, device=words.device)[first : first + len(words)]
        draws = (1 - uniform) * cumulative[..., -1:]
        words = torch.searchsorted(cumulative, draws)[..., 0].masked_fill(done, PAD)
        columns.append(words)
        done = done | (words == END)
        if done.all():
            break
    return torch.stack(columns, -1)
