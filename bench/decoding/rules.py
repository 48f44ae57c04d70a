"""Which words may come next, whatever chooses among them."""

from typing import NamedTuple

import torch
from torch import Tensor

from bench.data.vocabulary import END, PAD


class Rules(NamedTuple):
    min_words: int = 0
    no_repeat_ngram: int = 0

    def applied(self, log_probs: Tensor, captions: Tensor) -> Tensor:
        """Return log-probabilities [B, K, V] without the words that may not follow [B, K, T]."""
        length = captions.shape[-1]
        if length < self.min_words:
            log_probs = log_probs.clone()
            log_probs[..., END] = -torch.inf

        size = self.no_repeat_ngram
        if 0 < size <= length:
            grams = captions.unfold(-1, size, 1)  # [B, K, n-grams, size]
            ending = captions[..., None, length - size + 1 :]  # [B, K, 1, size - 1]
            would_repeat = (grams[..., :-1] == ending).all(-1)
            # PAD is never emitted, so it can take the place of each word that may stay.
            banned = grams[..., -1].masked_fill(~would_repeat, PAD)
            log_probs = log_probs.scatter(-1, banned, -torch.inf)
        return log_probs


NO_RULES = Rules()
