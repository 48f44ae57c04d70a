"""CIDEr-D on word numbers, for SCST. Reported scores come from pycocoevalcap instead."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from bench.data.padding import pad_rows, stack_padded
from bench.data.vocabulary import END, PAD, Vocabulary

ORDERS = 4
SIGMA = 6.0
_IMAGES_AT_ONCE = 256
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

Numbers = NDArray[np.int64]
Hashes = NDArray[np.uint64]
Reals = NDArray[np.float64]


class _Grams:
    """The n-grams of captions [B, K, T], with an entry for each occurrence.

    A term is an n-gram of one image. `terms` lists them in order, as a hash of both.
    """

    def __init__(self, captions: Numbers) -> None:
        grams = _ngrams(captions)
        places = np.flatnonzero(grams)
        self.hashes = grams.ravel()[places]
        self.lengths = (grams[:, :, 1] != 0).sum(-1)  # pycocoevalcap measures length in bigrams
        self._vector = places // grams.shape[-1]  # the flat place in [B, K, order]
        image, self.caption = np.divmod(self._vector // ORDERS, captions.shape[1])
        self.terms, self.term = np.unique(
            self.hashes ^ image.astype(np.uint64), return_inverse=True
        )
        cells = self.term * captions.shape[1] + self.caption
        counts = np.bincount(cells, minlength=(len(self.terms) + 1) * captions.shape[1])
        self.counts = counts.reshape(-1, captions.shape[1])
        """[term, K]: how often it is in each caption of its image. A last row has zeros."""

    def distinct_in_each_image(self) -> Hashes:
        hashes = np.empty_like(self.terms)
        hashes[self.term] = self.hashes
        return hashes

    def sums(self, values: Reals) -> Reals:
        """[B, K, order], of a value for each occurrence."""
        sums = np.bincount(self._vector, values, self.lengths.size * ORDERS)
        return sums.reshape(*self.lengths.shape, ORDERS).astype(np.float64)

    def norms(self, idf: Reals) -> Reals:
        """Of the tf-idf vectors [B, K, order], given each occurrence's idf."""
        return np.sqrt(self.sums(self.counts[self.term, self.caption] * idf**2))


class CiderReward:
    """Each training image is one document. END is a word in candidates and references alike.

    References stay whole, and a word outside the vocabulary keeps a number of its own, so that
    the reward is the metric and not an easier version of it. Their word numbers, idf and norms
    are prepared once. Their n-grams are not kept: COCO's would take hundreds of megabytes.
    """

    def __init__(self, references: Sequence[Sequence[str]], vocabulary: Vocabulary) -> None:
        numbers = dict(vocabulary.numbers)
        self._references = [
            pad_rows(
                [[*(numbers.setdefault(w, len(numbers)) for w in t.split()), END] for t in texts]
            )
            for texts in references
        ]
        seen = np.concatenate([grams.distinct_in_each_image() for grams in self._in_parts()])
        self._grams, frequencies = np.unique(seen, return_counts=True)
        self._idf = np.log(len(references)) - np.log(np.append(frequencies, 1))  # last: unseen
        self._norms = [n for grams in self._in_parts() for n in grams.norms(self._idf_of(grams))]

    def __call__(self, images: Sequence[int], captions: Numbers) -> Reals:
        """Rewards [B, K] of captions [B, K, T], on pycocoevalcap's scale (1 is 100 CIDEr)."""
        references = [self._references[image] for image in images]
        ours, theirs = _Grams(captions), _Grams(stack_padded(references))
        idf, counts = self._idf_of(ours), ours.counts[ours.term, ours.caption]
        matches = theirs.counts[_places(ours.terms, theirs.terms)[ours.term]]
        shares = idf**2 / counts  # an n-gram occurs `counts` times, and each takes its share
        dots = np.stack([ours.sums(np.minimum(counts, n) * n * shares) for n in matches.T], 2)

        prepared = stack_padded([self._norms[n][: len(self._references[n])] for n in images])
        norms = ours.norms(idf)[:, :, None] * prepared[:, None]  # [B, K, references, order]
        cosines = (dots / np.where(norms > 0, norms, 1)).mean(-1)
        gaps = ours.lengths[:, :, None] - theirs.lengths[:, None]
        totals = (cosines * np.exp(-(gaps**2) / (2 * SIGMA**2))).sum(-1)
        return np.asarray(10 * totals / np.array([len(image) for image in references])[:, None])

    def _in_parts(self) -> Iterator[_Grams]:
        for start in range(0, len(self._references), _IMAGES_AT_ONCE):
            yield _Grams(stack_padded(self._references[start : start + _IMAGES_AT_ONCE]))

    def _idf_of(self, grams: _Grams) -> Reals:
        idf: Reals = self._idf[_places(grams.distinct_in_each_image(), self._grams)]
        return idf[grams.term]


def _places(wanted: Hashes, ordered: Hashes) -> Numbers:
    """Where each is in `ordered`, or -1."""
    at = np.searchsorted(ordered, wanted).clip(max=len(ordered) - 1)
    return np.where(ordered[at] == wanted, at, -1)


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
