"""SCST's reward: CIDEr-D on word numbers, which is quick, and its mix with others on text.

Reported scores come from `bench.metrics.cider` instead.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from bench.config.settings import ScstPhase, weighted
from bench.data.vocabulary import END, PAD, SPECIAL, Vocabulary, pad_rows, stack_padded
from bench.errors import BenchError, UserError
from bench.features.subwords import Subwords
from bench.launch.device import autocast, default_device
from bench.layers.objectives import Reward
from bench.metrics.cider import SIGMA
from bench.metrics.ngrams import ORDERS
from bench.metrics.registry import About, Metric, References

_IMAGES_AT_ONCE = 256
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Odd, so multiplying by it loses no bits.

Integers = NDArray[np.int64]
Hashes = NDArray[np.uint64]
Reals = NDArray[np.float64]


class _Grams:
    """The n-grams of captions [B, K, T].

    An occurrence is an n-gram at one position of one caption. A term is an n-gram of one image,
    however often it occurs in that image's captions.
    """

    def __init__(self, captions: Integers) -> None:
        captions_per_image = captions.shape[1]
        grams = _ngrams(captions)  # [B, K, order, T]
        self.lengths = (grams[:, :, 1] != 0).sum(-1)
        """[B, K]: each caption's length in bigrams, which is how pycocoevalcap measures it."""

        # These have an entry for each occurrence: its hash, its tf-idf vector as a flat index
        # into [B, K, order], its image, and its caption within that image.
        places = np.flatnonzero(grams)
        self.hashes = grams.ravel()[places]
        self._vector = places // grams.shape[-1]
        image, self.caption = np.divmod(self._vector // ORDERS, captions_per_image)

        # `terms` is sorted, and `term` gives each occurrence's index in it.
        hashes_with_image = self.hashes ^ image.astype(np.uint64)
        self.terms, self.term = np.unique(hashes_with_image, return_inverse=True)

        cells = self.term * captions_per_image + self.caption
        counts = np.bincount(cells, minlength=(len(self.terms) + 1) * captions_per_image)
        self.counts = counts.reshape(-1, captions_per_image)
        """[terms + 1, K]: how often a term is in each caption of its image. Row -1 has zeros."""

    def distinct_in_each_image(self) -> Hashes:
        """Return the hash of each term's n-gram, so an n-gram is listed once for each image."""
        hashes = np.empty_like(self.terms)
        hashes[self.term] = self.hashes
        return hashes

    def frequencies(self) -> Integers:
        """Return for each occurrence how often its n-gram is in its caption."""
        return self.counts[self.term, self.caption]

    def sums(self, values: Reals) -> Reals:
        """Sum a value of each occurrence over each caption and order: [B, K, order]."""
        sums = np.bincount(self._vector, values, self.lengths.size * ORDERS)
        return sums.reshape(*self.lengths.shape, ORDERS).astype(np.float64)

    def norms(self, idf: Reals) -> Reals:
        """Return the norms [B, K, order] of the tf-idf vectors, given each occurrence's idf."""
        # An n-gram has tf occurrences, so these add up to its (tf idf)^2.
        squares = self.frequencies() * idf**2
        return np.sqrt(self.sums(squares))


class CiderReward:
    """Scores captions of training images against their references.

    Each training image is one document. With `counts_end`, END is a word in candidates and
    references alike.

    References stay whole, and a word outside the vocabulary keeps a number of its own, so that
    the reward is the metric and not an easier version of it. Their word numbers, idf and norms
    are prepared once. Their n-grams are not kept: COCO's would take hundreds of megabytes.
    """

    def __init__(
        self, references: Sequence[Sequence[str]], vocabulary: Vocabulary, counts_end: bool = True
    ) -> None:
        self._ending = [END] if counts_end else []
        self._numbers = dict(vocabulary.numbers)
        self._references = [self.numbered(texts) for texts in references]
        seen = np.concatenate([grams.distinct_in_each_image() for grams in self._in_parts()])
        self._grams, document_frequencies = np.unique(seen, return_counts=True)
        # The extra entry, at index -1, serves every n-gram that is in no reference.
        document_frequencies = np.append(document_frequencies, 1)
        self._idf = np.log(len(references)) - np.log(document_frequencies)

        self._norms: list[Reals] = []
        for grams in self._in_parts():
            norms = grams.norms(self._idf_of(grams))
            for image_norms in norms:
                self._norms.append(image_norms)

    def __call__(self, images: Sequence[int], captions: Integers) -> Reals:
        """Return the rewards [B, K] of captions [B, K, T]. As in pycocoevalcap, 1 is 100 CIDEr."""
        reference_words = [self._references[image] for image in images]
        candidates = _Grams(captions if self._ending else np.where(captions == END, PAD, captions))
        references = _Grams(stack_padded(reference_words))  # R for each image

        # For each occurrence in a candidate: its n-gram's count there, and in each reference.
        counts = candidates.frequencies()
        reference_terms = _places(candidates.terms, references.terms)[candidates.term]
        counts_by_reference = references.counts[reference_terms].T  # [R, occurrences]

        # In CIDEr-D's dot product, the candidate's count is clipped to the reference's. An n-gram
        # occurs `counts` times, and each occurrence adds its share.
        idf = self._idf_of(candidates)
        shares = idf**2 / counts
        dots_by_reference = []
        for reference_counts in counts_by_reference:
            clipped = np.minimum(counts, reference_counts)
            dots_by_reference.append(candidates.sums(clipped * reference_counts * shares))
        dots = np.stack(dots_by_reference, 2)  # [B, K, R, order]

        # The stored norms are padded like the part that they were prepared in.
        reference_norms = []
        for image, words in zip(images, reference_words, strict=True):
            reference_norms.append(self._norms[image][: len(words)])
        norms = candidates.norms(idf)[:, :, None] * stack_padded(reference_norms)[:, None]
        cosines = (dots / np.where(norms > 0, norms, 1)).mean(-1)  # [B, K, R]

        length_gaps = candidates.lengths[:, :, None] - references.lengths[:, None]
        penalties = np.exp(-(length_gaps**2) / (2 * SIGMA**2))
        totals = (cosines * penalties).sum(-1)  # [B, K]
        references_per_image = np.array([len(words) for words in reference_words])
        return np.asarray(10 * totals / references_per_image[:, None])

    def numbered(self, texts: Sequence[str], are_ended: Sequence[bool] | None = None) -> Integers:
        """Return tokenized texts as padded numbers [R, T]. Unknown words get new numbers."""
        rows = []
        for place, text in enumerate(texts):
            row = [self._numbers.setdefault(word, len(self._numbers)) for word in text.split()]
            rows.append(row + self._ending if are_ended is None or are_ended[place] else row)
        return pad_rows(rows)

    def _in_parts(self) -> Iterator[_Grams]:
        """Yield the n-grams of all references, a few images at a time to save memory."""
        for start in range(0, len(self._references), _IMAGES_AT_ONCE):
            part = self._references[start : start + _IMAGES_AT_ONCE]
            yield _Grams(stack_padded(part))

    def _idf_of(self, grams: _Grams) -> Reals:
        """Return the idf of each occurrence."""
        places = _places(grams.distinct_in_each_image(), self._grams)
        idf_by_term: Reals = self._idf[places]
        return idf_by_term[grams.term]


class TextReward(NamedTuple):
    """A term of the reward that reads captions as text."""

    name: str
    weight: float
    source: Metric | Reward

    def __call__(self, candidates: Sequence[str], references: References, about: About) -> Reals:
        """Return each candidate's reward. A metric's is 1 for 100 points, and higher if better."""
        source = self.source
        if isinstance(source, Reward):
            more = {"photos": about.photos} if source.needs_photos else {}
            values = np.asarray(source.per_image(candidates, references, **more), np.float64)
        else:
            statistics = source.measure(candidates, references, about).statistics
            column = source.columns.index(self.name) if source.columns else 0
            values = (
                source.from_sums(source.summable(statistics), 1)[:, column] * source.scale / 100
            )
            values = values if source.rewards_higher(self.name) else -values
        if values.shape != (len(candidates),) or not np.isfinite(values).all():
            raise BenchError(f"The reward {self.name} must give a finite number for each caption.")
        return values


class MixedReward:
    """The weighted sum of CIDEr and of any other terms."""

    def __init__(
        self,
        phase: ScstPhase,
        references: Sequence[Sequence[str]],
        vocabulary: Vocabulary,
        others: Sequence[TextReward] = (),
        photos: Sequence[Path] | None = None,
        ids: Sequence[str] = (),
    ) -> None:
        """`references`, `photos` and `ids` are those of each training image."""
        self._references = references
        self._vocabulary = vocabulary
        self._others = others
        self._photos = photos
        self._ids = ids
        self._has_subwords = isinstance(vocabulary, Subwords)

        self._weight, _ = weighted(phase.reward).get("CIDEr", (0.0, {}))
        words = Vocabulary(SPECIAL) if self._has_subwords else vocabulary
        self._cider = CiderReward(references, words, phase.reward_end) if self._weight else None
        for term in others:
            if term.source.needs_photos and photos is None:
                raise UserError(
                    f"The reward {term.name} needs photos, but data.without_images is set."
                )
            if isinstance(term.source, Metric):
                term.source.check_images(ids)
                term.source.start(references)

    @cached_property
    def _training_captions(self) -> set[str]:
        return {text for texts in self._references for text in texts}

    def __call__(self, images: Sequence[int], captions: Integers) -> Reals:
        """Return the rewards [B, K] of captions [B, K, T]."""
        if self._cider and not self._others and not self._has_subwords:
            return self._weight * self._cider(images, captions)

        shape = captions.shape[:2]
        rows = captions.reshape(-1, captions.shape[-1])
        written = [self._vocabulary.decode(row) for row in rows.tolist()]
        tokenized = [self._vocabulary.tokenized(text) for text in written]
        rewards = np.zeros(shape)
        if self._cider:
            if self._has_subwords:
                are_ended = (rows == END).any(-1).tolist()
                captions = self._cider.numbered(tokenized, are_ended).reshape(*shape, -1)
            rewards += self._weight * self._cider(images, captions)

        of_caption = np.repeat(images, shape[1])
        references = [self._references[image] for image in of_caption]
        photos = [self._photos[image] for image in of_caption] if self._photos else None
        ids = [self._ids[image] for image in of_caption] if self._ids else []
        about = About(ids, photos, lambda: self._training_captions)
        # A term may load or run a network, which must leave training's random numbers alone.
        with torch.random.fork_rng(), torch.no_grad(), autocast(default_device(), "float32"):
            for term in self._others:
                is_raw = isinstance(term.source, Metric) and term.source.takes_raw_captions
                values = term(written if is_raw else tokenized, references, about)
                rewards += term.weight * values.reshape(shape)
        return rewards


def _places(wanted: Hashes, ordered: Hashes) -> Integers:
    """Return the index of each wanted hash in the sorted array `ordered`, or -1 if it is absent."""
    places = np.searchsorted(ordered, wanted).clip(max=len(ordered) - 1)
    return np.where(ordered[places] == wanted, places, -1)


def _ngrams(captions: Integers) -> Hashes:
    """Return a 64-bit hash of the n-gram at each position of captions [..., T]: [..., order, T].

    The hash is 0 where an n-gram would run past the end of its caption.
    """
    words = captions.astype(np.uint64)
    length = captions.shape[-1]
    grams = np.zeros((*captions.shape[:-1], ORDERS, length), np.uint64)

    # Each order extends the hashes of the one before by a word.
    hashes = np.zeros_like(words)
    for order in range(min(ORDERS, length)):
        positions = length - order
        last_words = words[..., order:]
        hashes = (hashes[..., :positions] + last_words) * _MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
        grams[..., order, :positions] = np.where(last_words == PAD, np.uint64(0), hashes)
    return grams
