"""Batched beam search, with no length penalty."""

from typing import NamedTuple

import torch
from torch import Tensor

from bench.data.vocabulary import END, PAD
from bench.decoding.policy import Policy, never_emitted, reorder

_SHRINK_AT = 0.75
"""The share of a batch that is still going. Shrinking copies the memory, so it waits for a few."""


class Beams(NamedTuple):
    captions: Tensor
    """[B, K, T], the most probable first."""
    scores: Tensor
    """[B, K] log-probabilities: minus infinity where fewer than K captions are possible."""

    def best(self) -> Tensor:
        """[B, T]: the best finished caption, or else the best unfinished one."""
        finished = (self.captions == END).any(-1) & self.scores.isfinite()
        choice = finished.byte().argmax(1)  # the first finished one; 0 if there is none
        return self.captions[torch.arange(len(choice), device=choice.device), choice]


@torch.no_grad()
def beam_search(policy: Policy, width: int, max_words: int, only_best: bool = False) -> Beams:
    """A finished beam keeps its score and competes for its place with the growing ones.

    Scores only fall, so a finished leader cannot be overtaken: with `only_best` its image is done.
    Images that are done leave the batch.
    """
    words, states = policy.first_words, policy.init_states()
    device = words.device
    places = torch.arange(len(words), device=device)
    found = Beams(
        words.new_zeros(len(words), width, max_words),
        torch.full((len(words), width), -torch.inf, device=device),
    )
    captions, scores = words.new_zeros(len(words), 1, 0), torch.zeros(words.shape, device=device)
    done = torch.zeros_like(words, dtype=torch.bool)
    for length in range(1, max_words + 1):
        log_probs, states = policy.step(states, words)
        gains, options = _likeliest(log_probs, width)  # [B, K, options]
        # A finished beam has one continuation, padding, which costs nothing.
        gains = gains.masked_fill(done[..., None], -torch.inf)
        gains[..., 0].masked_fill_(done, 0)
        options = options.masked_fill(done[..., None], PAD)

        totals = (scores[..., None] + gains).flatten(1)
        scores, chosen = totals.topk(min(width, totals.shape[1]))
        parents, words = chosen // gains.shape[-1], options.flatten(1).gather(1, chosen)
        captions = torch.cat([captions.take_along_dim(parents[..., None], 1), words[..., None]], -1)
        done = done.gather(1, parents) | (words == END) | scores.isinf()

        going = (~(done[:, 0] if only_best else done.all(1))).nonzero()[:, 0]
        last = length == max_words or not len(going)
        if last or len(going) <= _SHRINK_AT * len(places):
            found.captions[places, : scores.shape[1], :length] = captions
            found.scores[places, : scores.shape[1]] = scores
            if last:
                break
            policy, states = policy.only(going), reorder(states, parents[going], going)
            places, captions, scores = places[going], captions[going], scores[going]
            words, done = words[going], done[going]
        elif width > 1:
            states = reorder(states, parents)
    captions = found.captions[..., :length].masked_fill(found.scores.isinf()[..., None], PAD)
    return Beams(captions, found.scores)


def _likeliest(log_probs: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk` over the words that may be emitted."""
    allowed = log_probs.index_fill(-1, never_emitted(log_probs.device), -torch.inf)
    return allowed.topk(min(count, allowed.shape[-1]))


def best_captions(policy: Policy, width: int, max_words: int) -> Tensor:
    """[B, T]. A width of 1 is greedy decoding."""
    return beam_search(policy, width, max_words, only_best=True).best()
