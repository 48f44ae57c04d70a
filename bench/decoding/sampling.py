"""Drawing captions from a model's own distribution."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from bench.data.vocabulary import END, PAD
from bench.decoding.policy import Policy, never_emitted, reorder
from bench.decoding.rules import NO_RULES, Rules
from bench.launch.device import to_device


def emittable(log_probs: Tensor) -> Tensor:
    """Return the distribution that `sample` draws from, which has only the words it may emit."""
    return _without(never_emitted(log_probs.device), log_probs)


def _without(banned: Tensor, log_probs: Tensor) -> Tensor:
    """Make the banned words impossible, and renormalise over the others."""
    return log_probs.index_fill(-1, banned, -torch.inf).log_softmax(-1)


def sample(
    policy: Policy, count: int, max_words: int, place: tuple[int, int] | None = None
) -> Tensor:
    """Draw `count` independent captions for each image, [B, count, T], with torch's generator.

    `place` holds the first image's row in a larger batch, and that batch's size. With it, each
    image gets the random numbers that it would get there.
    """
    images = len(policy.first_words)
    first_row, batch_size = place or (0, images)

    def uniform(step: int) -> Tensor:
        numbers = torch.rand(batch_size, count, 1, device=policy.first_words.device)
        return numbers[first_row : first_row + images]

    return _draw(policy, count, max_words, uniform)


def sample_seeded(
    policy: Policy,
    max_words: int,
    seeds: Sequence[int],
    rules: Rules,
    temperature: float,
    top_p: float,
) -> Tensor:
    """Draw a caption for each image, [B, T], which depends on nothing but that image's seed."""
    numbers = [
        torch.rand(max_words, generator=torch.Generator().manual_seed(each)) for each in seeds
    ]
    by_step = to_device(torch.stack(numbers, 1), policy.first_words.device)[..., None, None]
    return _draw(policy, 1, max_words, by_step.__getitem__, rules, temperature, top_p)[:, 0]


@torch.no_grad()
def _draw(
    policy: Policy,
    count: int,
    max_words: int,
    uniform: Callable[[int], Tensor],
    rules: Rules = NO_RULES,
    temperature: float = 1.0,
    top_p: float = 1.0,
) -> Tensor:
    """Draw captions [B, count, T]. `uniform` gives each step's random numbers [B, count, 1]."""
    policy = policy.searching(count, max_words)
    words = policy.first_words.expand(-1, count)  # [B, count]
    banned = never_emitted(words.device)

    # All captions of an image descend from its one initial state.
    states = reorder(policy.init_states(), parents=torch.zeros_like(words))
    done = torch.zeros_like(words, dtype=torch.bool)
    captions = words.new_zeros(*words.shape, 0)
    for step in range(max_words):
        log_probs, states = policy.step(states, words)
        log_probs = rules.applied(log_probs, captions)
        if temperature != 1:
            log_probs = log_probs / temperature
        chances = _without(banned, log_probs).exp()  # [B, count, V]
        if top_p < 1:
            chances = _nucleus(chances, top_p)

        # Inverting the cumulative sum takes one random number for a word, and `multinomial` V.
        # A draw lies in (0, total], so it never lands on a word whose probability is zero.
        cumulative = chances.cumsum(-1)
        draws = (1 - uniform(step)) * cumulative[..., -1:]
        words = torch.searchsorted(cumulative, draws)[..., 0]

        # Where the rules have left no word at all, the draw lies past the last.
        words = words.masked_fill(words == chances.shape[-1], END).masked_fill(done, PAD)
        captions = torch.cat([captions, words[..., None]], -1)
        done = done | (words == END)
        if step + 1 < max_words and policy.is_time_to_look(step + 1) and done.all():
            break
    return captions


def _nucleus(chances: Tensor, top_p: float) -> Tensor:
    """Keep the fewest of the likeliest words that together have a probability of `top_p`."""
    ordered, words = chances.sort(-1, descending=True)
    is_beyond = ordered.cumsum(-1) - ordered >= top_p
    return chances.scatter(-1, words, ordered.masked_fill(is_beyond, 0))
