"""CIDEr-D, as pycocoevalcap computes it. It needs no Java, so validation uses it too."""

from collections.abc import Sequence

import numpy as np

from bench.metrics.ngrams import ORDERS, Numbers, Terms, prepared
from bench.metrics.registry import Array, Metric, References

SIGMA = 6.0
"""The standard deviation, in words, of the penalty on a difference in length."""


class Cider(Metric):
    name = "CIDEr"
    is_official = True
    position = 4
    lower_bound = 0.0
    upper_bound = 1000.0

    def per_image(
        self, candidates: Sequence[str], references: References, sigma: float = SIGMA
    ) -> list[float]:
        """The document frequencies come from these references."""
        ngrams = prepared(references).ngrams
        lengths, by_order = ngrams.compare(candidates)
        image = ngrams.image  # of each reference

        # The cosine between each reference and its image's candidate, summed over the orders.
        cosines = np.zeros(len(image))
        for order, (terms, found) in enumerate(by_order):
            reference_terms = ngrams.terms[order]
            frequencies = ngrams.document_frequencies[order]
            ours, our_norms = _tf_idf(terms, frequencies, ngrams.images, len(lengths))
            theirs, their_norms = _tf_idf(reference_terms, frequencies, ngrams.images, len(image))

            # CIDEr-D clips the candidate's weight to the reference's.
            matched = theirs[found.reference_term]
            products = np.minimum(ours[found.term], matched) * matched
            dots = np.bincount(reference_terms.caption[found.reference_term], products, len(image))
            norms = our_norms[image] * their_norms
            cosines += dots / np.where(norms > 0, norms, 1)

        # pycocoevalcap measures a caption's length in bigrams.
        gaps = np.maximum(0, lengths[image] - 1) - np.maximum(0, ngrams.lengths - 1)
        penalised = cosines / ORDERS * np.exp(-(gaps**2) / (2 * sigma**2))
        scores: list[float] = (10 * np.bincount(image, penalised) / np.bincount(image)).tolist()
        return scores


def _tf_idf(
    terms: Terms, document_frequencies: Numbers, images: int, captions: int
) -> tuple[Array, Array]:
    """Return each term's weight, and the norm of each caption's weights."""
    # An n-gram that is in no reference counts as if one image had it.
    frequencies = np.append(document_frequencies, 1).take(terms.gram, mode="clip")
    weights = terms.times * (np.log(images) - np.log(frequencies))
    return weights, np.sqrt(np.bincount(terms.caption, weights**2, captions))


def cider(candidates: Sequence[str], references: References) -> float:
    """Return the CIDEr of tokenized captions, on the papers' scale."""
    return 100 * sum(Cider().per_image(candidates, references)) / len(candidates)
