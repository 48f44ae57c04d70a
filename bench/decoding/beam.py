"""Batched beam search, with no length penalty."""

from typing import NamedTuple

import torch
from torch import Tensor

from bench.data.vocabulary import END, NEVER_EMITTED, PAD
from bench.decoding.policy import Policy, reorder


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

    Scores only fall, so a finished leader cannot be overtaken: `only_best` stops there.
    """
    words, states = policy.first_words, policy.init_states()
    device = words.device
    images = torch.arange(len(words), device=device)[:, None]
    banned = torch.tensor(NEVER_EMITTED, device=device)
    captions = words.new_zeros(len(words), 1, 0)
    scores = torch.zeros(words.shape, device=device)
    done = torch.zeros_like(words, dtype=torch.bool)
    for _ in range(max_words):
        log_probs, states = policy.step(states, words)
        log_probs = log_probs.index_fill(-1, banned, -torch.inf)
        gains, options = log_probs.topk(min(width, log_probs.shape[-1]))  # [B, K, options]
        # A finished beam has one continuation, padding, which costs nothing.
        gains = gains.masked_fill(done[..., None], -torch.inf)
        gains[..., 0].masked_fill_(done, 0)
        options = options.masked_fill(done[..., None], PAD)

        totals = (scores[..., None] + gains).flatten(1)
        scores, chosen = totals.topk(min(width, totals.shape[1]))
        parents, words = chosen // gains.shape[-1], options.flatten(1).gather(1, chosen)
        captions = torch.cat([captions[images, parents], words[..., None]], -1)
        done = done.gather(1, parents) | (words == END) | scores.isinf()
        if (done[:, 0] if only_best else done).all():
            break
        if width > 1:
            states = reorder(states, parents)
    return Beams(captions.masked_fill(scores.isinf()[..., None], PAD), scores)


def best_captions(policy: Policy, width: int, max_words: int) -> Tensor:
    """[B, T]. A width of 1 is greedy decoding."""
    return beam_search(policy, width, max_words, only_best=True).best()
