"""CIDEr-D on word numbers, for SCST. Reported scores come from pycocoevalcap instead."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bench.data.padding import pad_rows, stack_padded
from bench.data.vocabulary import END, PAD, Vocabulary

ORDERS = 4
SIGMA = 6.0
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

Numbers = NDArray[np.int64]
Hashes = NDArray[np.uint64]
Reals = NDArray[np.float64]


class _Grams(NamedTuple):
    """The n-grams of captions [B, K, T], as flat arrays with an entry for each occurrence."""

    hashes: Hashes
    image: Numbers
    caption: Numbers
    """Among those of its image."""
    vector: Numbers
    """Its flat place in [B, K, order]."""
    lengths: Numbers
    """[B, K], in bigrams, as pycocoevalcap measures them."""

    @classmethod
    def of(cls, captions: Numbers) -> Self:
        grams = _ngrams(captions)
        places = np.flatnonzero(grams)
        vector = places // grams.shape[-1]
        image, caption = np.divmod(vector // ORDERS, captions.shape[1])
        return cls(grams.ravel()[places], image, caption, vector, (grams[:, :, 1] != 0).sum(-1))

    def counts(self, terms: Numbers, total: int) -> Numbers:
        """[term, K]: how often each of `total` terms is in each caption of its image."""
        captions = self.lengths.shape[1]
        cells = np.bincount(terms * captions + self.caption, minlength=total * captions)
        return cells.reshape(total, captions)

    def sums(self, values: Reals) -> Reals:
        """[B, K, order], of a value for each occurrence."""
        sums = np.bincount(self.vector, values, self.lengths.size * ORDERS)
        return sums.reshape(*self.lengths.shape, ORDERS).astype(np.float64)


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

    def __call__(self, images: Sequence[int], captions: Numbers) -> Reals:
        """Rewards [B, K] of captions [B, K, T], on pycocoevalcap's scale (1 is 100 CIDEr)."""
        references = [self._references[image] for image in images]
        ours, theirs = _Grams.of(captions), _Grams.of(stack_padded(references))
        # A term is an n-gram of one image. One sort numbers them on both sides.
        hashes = np.concatenate([ours.hashes, theirs.hashes])
        owners = np.concatenate([ours.image, theirs.image]).astype(np.uint64)
        distinct, terms = np.unique(hashes ^ owners, return_inverse=True)
        grams = np.empty_like(distinct)
        grams[terms] = hashes
        at = np.searchsorted(self._grams, grams).clip(max=len(self._grams) - 1)
        weights = np.where(self._grams[at] == grams, self._idf[at], self._unseen_idf) ** 2

        own, other = np.split(terms, [len(ours.hashes)])
        counts = ours.counts(own, len(grams))[own, ours.caption]
        in_references = theirs.counts(other, len(grams))
        own_norms = ours.sums(counts * weights[own])
        other_norms = theirs.sums(in_references[other, theirs.caption] * weights[other])
        shares = weights[own] / counts  # an n-gram occurs `counts` times, and each takes its share
        dots = [ours.sums(np.minimum(counts, n) * n * shares) for n in in_references[own].T]

        norms = np.sqrt(own_norms[:, :, None] * other_norms[:, None])  # [B, K, references, order]
        cosines = (np.stack(dots, 2) / np.where(norms > 0, norms, 1)).mean(-1)
        gaps = ours.lengths[:, :, None] - theirs.lengths[:, None]
        totals = (cosines * np.exp(-(gaps**2) / (2 * SIGMA**2))).sum(-1)
        return np.asarray(10 * totals / np.array([len(image) for image in references])[:, None])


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
