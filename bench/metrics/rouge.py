"""ROUGE-L, as pycocoevalcap computes it."""

from collections.abc import Sequence

from bench.metrics.registry import Percentage, References

BETA = 1.2
"""How much more recall weighs than precision."""


class RougeL(Percentage):
    name = "ROUGE-L"
    is_official = True
    position = 3

    def per_image(self, candidates: Sequence[str], references: References) -> list[float]:
        pairs = zip(candidates, references, strict=True)
        return [_f_score(candidate, texts) for candidate, texts in pairs]


def _f_score(candidate: str, references: Sequence[str]) -> float:
    """Return the F-score of the best precision and the best recall over the references."""
    words = candidate.split(" ")
    places: dict[str, int] = {}  # for each word, a bit for each place that it has
    for place, word in enumerate(words):
        places[word] = places.get(word, 0) | 1 << place

    precision = 0.0
    recall = 0.0
    for reference in references:
        other_words = reference.split(" ")
        common = _longest_common_subsequence(places, len(words), other_words)
        precision = max(precision, common / len(words))
        recall = max(recall, common / len(other_words))
    if not precision:
        return 0.0
    return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision)


def _longest_common_subsequence(places: dict[str, int], length: int, words: list[str]) -> int:
    """Return its length, by the bit-vector method of Crochemore et al. (2001).

    `row` is a row of the usual table, with a 0 bit at each place where the row rises by one.
    """
    all_places = (1 << length) - 1
    row = all_places
    for word in words:
        matched = row & places.get(word, 0)
        row = (row + matched) | (row - matched)
    return length - (row & all_places).bit_count()
