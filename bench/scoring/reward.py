"""CIDEr-D on word numbers, for SCST. Reported scores come from pycocoevalcap instead."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.data.padding import pad_rows, stack_padded
from bench.data.vocabulary import END, PAD, Vocabulary

ORDERS = 4
SIGMA = 6.0
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

Numbers = NDArray[np.int64]
Hashes = NDArray[np.uint64]


class _Vectors(NamedTuple):
    """Tf-idf vectors by position: [..., order, position] is the n-gram that starts there."""

    grams: Hashes
    counts: NDArray[np.int64]
    idf: NDArray[np.float64]
    norms: NDArray[np.float64]
    lengths: NDArray[np.int64]


class CiderReward:
    """Each training image is one document. END is a word in candidates and references alike.

    References stay whole, and a word outside the vocabulary keeps a number of its own, so that
    the reward is the metric and not an easier version of it.
    """

    def __init__(self, references: Sequence[Sequence[str]], vocabulary: Vocabulary) -> None:
        numbers = dict(vocabulary.numbers)
        self._references = [
            pad_rows(
                [[*(numbers.setdefault(w, len(numbers)) for w in t.split()), END] for t in texts]
            )
            for texts in references
        ]
        seen = np.concatenate([np.unique(_ngrams(image)) for image in self._references])
        self._grams, frequencies = np.unique(seen, return_counts=True)
        self._unseen_idf = np.log(len(references))
        self._idf = self._unseen_idf - np.log(frequencies)

    def __call__(self, images: Sequence[int], captions: Numbers) -> NDArray[np.float64]:
        """Rewards [B, K] of captions [B, K, T], on pycocoevalcap's scale (1 is 100 CIDEr)."""
        references = [self._references[image] for image in images]
        ours, theirs = self._vectors(captions), self._vectors(stack_padded(references))
        # [B, K, references, order, position]: how often each of our n-grams is in each reference
        matches = (ours.grams[:, :, None, :, :, None] == theirs.grams[:, None, :, :, None]).sum(-1)
        counts, idf = ours.counts[:, :, None], ours.idf[:, :, None]
        # An n-gram stands at `counts` positions, and each takes its share.
        dots = (np.minimum(counts, matches) * matches * idf**2 / counts).sum(-1)
        norms = ours.norms[:, :, None] * theirs.norms[:, None]
        cosines = (dots / np.where(norms > 0, norms, 1)).mean(-1)
        gaps = ours.lengths[:, :, None] - theirs.lengths[:, None]
        totals = (cosines * np.exp(-(gaps**2) / (2 * SIGMA**2))).sum(-1)
        return np.asarray(10 * totals / np.array([len(image) for image in references])[:, None])

    def _vectors(self, captions: Numbers) -> _Vectors:
        grams = _ngrams(captions)
        counts = (grams[..., :, None] == grams[..., None, :]).sum(-1)
        at = np.searchsorted(self._grams, grams).clip(max=len(self._grams) - 1)
        idf = np.where(self._grams[at] == grams, self._idf[at], self._unseen_idf) * (grams != 0)
        norms = np.sqrt((counts * idf**2).sum(-1))
        bigrams = (grams[..., 1, :] != 0).sum(-1)  # pycocoevalcap measures length in bigrams
        return _Vectors(grams, counts, idf, norms, bigrams)


def _ngrams(captions: Numbers) -> Hashes:
    """[..., order, position] 64-bit hashes, with 0 where an n-gram would run past the end."""
    words, length = captions.astype(np.uint64), captions.shape[-1]
    grams = np.zeros((*captions.shape[:-1], ORDERS, length), np.uint64)
    running = np.zeros_like(words)
    for order in range(min(ORDERS, length)):
        last = words[..., order:]
        running = (running[..., : length - order] + last) * _MULTIPLIER
        running ^= running >> np.uint64(32)
        grams[..., order, : length - order] = np.where(last == PAD, np.uint64(0), running)
    return grams
