"""The references' n-grams, counted once for BLEU and CIDEr and for every system that is scored."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

ORDERS = 4

Numbers = NDArray[np.int64]


class Terms(NamedTuple):
    """The n-grams of one order. Each entry is one distinct n-gram of one caption."""

    caption: Numbers
    gram: Numbers
    """Its number among the references' n-grams. One that they lack has a higher number."""
    times: Numbers
    """How often the caption has it."""


class Matches(NamedTuple):
    """Each pair of a candidate's term and the same n-gram in one of its image's references."""

    term: Numbers
    """Its place in the candidates' `Terms`, in rising order."""
    reference_term: Numbers
    """Its place in the references' `Terms`."""


class PreparedReferences(tuple[Sequence[str], ...]):
    """Each image's tokenized references, which keep what the metrics have counted in them."""

    @cached_property
    def ngrams(self) -> "ReferenceNgrams":
        return ReferenceNgrams(self)


def prepared(references: Sequence[Sequence[str]]) -> PreparedReferences:
    """Return the references themselves if they are prepared, so that their counts are reused."""
    if isinstance(references, PreparedReferences):
        return references
    return PreparedReferences(map(tuple, references))


class ReferenceNgrams:
    """All references as one list of captions, in the order of their images."""

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        self.images = len(references)
        self.image = np.repeat(np.arange(self.images), [len(texts) for texts in references])
        """The image of each reference."""

        self._words: dict[str, int] = {}
        words, self.lengths = _numbered(
            [text for texts in references for text in texts], self._words
        )
        self._known = [np.zeros(0, np.int64)] * ORDERS
        self.terms, self._known = self._count(words, self.lengths)

        # Sorted by image and n-gram, the terms that a candidate's term matches lie side by side.
        self._order = []
        self._sorted_pairs = []
        self.document_frequencies = []
        """For each order and each n-gram, the number of images whose references have it."""
        for terms in self.terms:
            pairs = _paired(self.image[terms.caption], terms.gram)
            order = np.argsort(pairs, kind="stable")
            self._order.append(order)
            self._sorted_pairs.append(pairs[order])
            _images, grams = _unpaired(_distinct(pairs[order]))
            self.document_frequencies.append(np.bincount(grams))

    def compare(self, candidates: Sequence[str]) -> tuple[Numbers, list[tuple[Terms, Matches]]]:
        """Return the lengths of the images' candidates, and each order's terms and matches."""
        if len(candidates) != self.images:
            raise ValueError(f"{len(candidates)} candidates came for {self.images} images")
        words, lengths = _numbered(candidates, dict(self._words))
        by_order = []
        for order, terms in enumerate(self._count(words, lengths)[0]):
            pairs = _paired(terms.caption, terms.gram)
            first = np.searchsorted(self._sorted_pairs[order], pairs, "left")
            matched = np.searchsorted(self._sorted_pairs[order], pairs, "right") - first
            term = np.repeat(np.arange(len(pairs)), matched)
            places = first[term] + _places_within(matched)
            by_order.append((terms, Matches(term, self._order[order][places])))
        return lengths, by_order

    def _count(self, words: Numbers, lengths: Numbers) -> tuple[list[Terms], list[Numbers]]:
        """Return each order's terms, and the sorted codes of the n-grams that were not known."""
        caption = np.repeat(np.arange(len(lengths)), lengths)
        words_left = lengths[caption] - _places_within(lengths)

        all_terms = []
        all_new = []
        starts = np.arange(len(words))
        grams = np.zeros_like(words)
        for order, known in enumerate(self._known):
            # An n-gram's code is the number of its first n - 1 words, paired with its last word.
            fits = words_left[starts] > order
            starts = starts[fits]
            codes = _paired(grams[fits], words[starts + order])

            grams = np.searchsorted(known, codes)
            is_new = np.append(known, -1)[grams] != codes
            new, numbers = np.unique(codes[is_new], return_inverse=True)
            grams[is_new] = len(known) + numbers
            all_new.append(new)

            pairs, counts = np.unique(_paired(caption[starts], grams), return_counts=True)
            all_terms.append(Terms(*_unpaired(pairs), counts))
        return all_terms, all_new


def _numbered(captions: Sequence[str], numbers: dict[str, int]) -> tuple[Numbers, Numbers]:
    """Return the captions' words as numbers, and their lengths. New words join `numbers`."""
    split = [caption.split() for caption in captions]
    words = [numbers.setdefault(word, len(numbers)) for caption in split for word in caption]
    return np.array(words, np.int64), np.array([len(caption) for caption in split], np.int64)


def _paired(first: Numbers, second: Numbers) -> Numbers:
    """Return one number for each pair. It sorts by the first, and then by the second."""
    return first << 32 | second


def _unpaired(pairs: Numbers) -> tuple[Numbers, Numbers]:
    return pairs >> 32, pairs & 0xFFFFFFFF


def _distinct(ordered: Numbers) -> Numbers:
    return np.compress(np.diff(ordered, prepend=-1) != 0, ordered)


def _places_within(sizes: Numbers) -> Numbers:
    """Count from 0 within each of several stretches: the sizes [2, 3] give [0, 1, 0, 1, 2]."""
    starts = sizes.cumsum() - sizes
    return np.asarray(np.arange(sizes.sum()) - np.repeat(starts, sizes))
