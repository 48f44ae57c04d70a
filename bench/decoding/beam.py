"""Batched beam search."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from bench.data.vocabulary import END, PAD
from bench.decoding.policy import Policy, never_emitted, reorder
from bench.decoding.rules import NO_RULES, Rules

_SHRINK_AT = 0.75
"""Finished images leave the batch once no more than this share of it is still active.

Shrinking copies the memory of the others, so it is not worth doing for every single image.
"""


class Beams(NamedTuple):
    """The K captions that a search found for each image."""

    captions: Tensor
    """[B, K, T], the most probable first."""
    scores: Tensor
    """[B, K] log-probabilities: minus infinity where fewer than K captions are possible."""

    def best(self) -> Tensor:
        """Return each image's best finished caption, or else its best unfinished one: [B, T]."""
        finished = (self.captions == END).any(-1) & self.scores.isfinite()
        choice = finished.byte().argmax(1)  # The first finished beam, or 0 if there is none.
        images = torch.arange(len(choice), device=choice.device)
        return self.captions[images, choice]


@torch.no_grad()
def beam_search(
    policy: Policy, width: int, max_words: int, only_best: bool = False, rules: Rules = NO_RULES
) -> Beams:
    """Search for the `width` most probable captions of each image.

    A finished beam keeps its score and competes for its place with the growing ones. Scores only
    fall, so a finished leader cannot be overtaken: with `only_best`, its image is done.
    """
    policy = policy.searching(width, max_words)
    words = policy.first_words  # [B, K], and K is 1 until the first word is chosen
    states = policy.init_states()
    images = len(words)
    device = words.device
    banned = never_emitted(device)

    # The results have a row for every image.
    found_captions = words.new_zeros(images, width, max_words)
    found_scores = torch.full((images, width), -torch.inf, device=device)

    # These have a row for each image that is still in the batch. `places` is its row above.
    places = torch.arange(images, device=device)
    captions = words.new_zeros(images, 1, 0)  # [B, K, T]
    scores = torch.zeros(words.shape, device=device)  # [B, K]
    done = torch.zeros_like(words, dtype=torch.bool)  # [B, K]

    for length in range(1, max_words + 1):
        log_probs, states = policy.step(states, words)  # [B, K, V]
        allowed = rules.applied(log_probs.index_fill(-1, banned, -torch.inf), captions)
        scores, parents, words = _best_continuations(allowed, scores, done, width)

        prefixes = captions.take_along_dim(parents[..., None], 1)
        captions = torch.cat([prefixes, words[..., None]], -1)
        done = done.gather(1, parents) | (words == END) | scores.isinf()

        active = places  # as many, if nobody looks
        if length < max_words and policy.is_time_to_look(length):
            image_is_done = done[:, 0] if only_best else done.all(1)
            active = (~image_is_done).nonzero()[:, 0]
        is_last_word = length == max_words or len(active) == 0
        should_shrink = policy.can_shrink and len(active) <= _SHRINK_AT * len(places)

        if is_last_word or should_shrink:
            beams = scores.shape[1]
            found_captions[places, :beams, :length] = captions
            found_scores[places, :beams] = scores
        if is_last_word:
            break

        if should_shrink:
            policy = policy.only(active)
            states = reorder(states, parents[active], active)
            places = places[active]
            captions = captions[active]
            scores = scores[active]
            words = words[active]
            done = done[active]
        elif width > 1:  # A single beam is always its own parent.
            states = reorder(states, parents)

    is_impossible = found_scores.isinf()
    found_captions = found_captions[..., :length].masked_fill(is_impossible[..., None], PAD)
    return Beams(found_captions, found_scores)


def _best_continuations(
    log_probs: Tensor, scores: Tensor, done: Tensor, width: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Choose each image's `width` best continuations of its beams by one word.

    Return their scores, the beams that they continue, and their words, each [B, new K].
    """
    # No beam can have more than `width` of the winners, so only its likeliest words compete.
    options = min(width, log_probs.shape[-1])
    gains, candidates = log_probs.topk(options)  # [B, K, options]

    # A finished beam has one continuation, padding, which costs nothing.
    gains = gains.masked_fill(done[..., None], -torch.inf)
    gains[..., 0].masked_fill_(done, 0)
    candidates = candidates.masked_fill(done[..., None], PAD)

    totals = (scores[..., None] + gains).flatten(1)  # [B, K options]
    new_scores, chosen = totals.topk(min(width, totals.shape[1]))
    parents = chosen // options
    words = candidates.flatten(1).gather(1, chosen)
    return new_scores, parents, words


def best_captions(
    policy: Policy, width: int, max_words: int, rules: Rules = NO_RULES, length_penalty: float = 0.0
) -> Tensor:
    """Return the best caption of each image, [B, T]. A width of 1 is greedy decoding."""
    if length_penalty and width > 1:
        return _best_by_length(policy, width, max_words, rules, length_penalty)
    return beam_search(policy, width, max_words, only_best=True, rules=rules).best()


@torch.no_grad()
def _best_by_length(
    policy: Policy, width: int, max_words: int, rules: Rules, penalty: float
) -> Tensor:
    """Return the captions whose log-probability over their length to the `penalty` is the highest.

    A finished caption's score no longer compares with a growing one's. So, as in transformers, it
    is set aside and leaves its place to another, and a caption that is cut off counts as finished.
    """
    policy = policy.searching(width, max_words)
    words = policy.first_words
    states = policy.init_states()
    images = len(words)
    banned = never_emitted(words.device)
    best = words.new_zeros(images, max_words)
    best_scores = torch.full((images,), -torch.inf, device=words.device)
    captions = words.new_zeros(images, 1, 0)  # [B, K, T]
    scores = torch.zeros(words.shape, device=words.device)  # [B, K]

    for length in range(1, max_words + 1):
        log_probs, states = policy.step(states, words)
        allowed = rules.applied(log_probs.index_fill(-1, banned, -torch.inf), captions)
        none_done = torch.zeros_like(words, dtype=torch.bool)

        # Of the best continuations, those that end here may beat the best caption so far.
        totals, parents, words = _best_continuations(allowed, scores, none_done, width)
        if length < max_words:
            totals = totals.masked_fill(words != END, -torch.inf)
        total, place = (totals / length**penalty).max(1, keepdim=True)  # [B, 1]
        prefix = captions.take_along_dim(parents.gather(1, place)[..., None], 1)[:, 0]
        ended = pad(torch.cat([prefix, words.gather(1, place)], -1), (0, max_words - length))
        best = torch.where(total > best_scores[:, None], ended, best)
        best_scores = torch.maximum(best_scores, total[:, 0])

        allowed[..., END] = -torch.inf
        scores, parents, words = _best_continuations(allowed, scores, none_done, width)
        captions = torch.cat([captions.take_along_dim(parents[..., None], 1), words[..., None]], -1)
        states = reorder(states, parents)

        # A log-probability only falls, so this is the most that a growing beam could still score.
        reachable = scores[:, 0] / max(length**penalty, max_words**penalty)
        is_looked_at = length < max_words and policy.is_time_to_look(length)
        if is_looked_at and (reachable <= best_scores).all():
            break
    return best
