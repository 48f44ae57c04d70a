"""Numbers that explain a score, or expose a model that ignores the image or games the reward."""

import random
from collections.abc import Sequence
from math import inf
from statistics import fmean

from bench.doubts import Doubt
from bench.metrics.cider import Cider
from bench.metrics.registry import References

SHUFFLED = "CIDEr, images shuffled"
BAD_ENDINGS = "bad endings (%)"
_LENGTH_RATIO = 2
_LEAST_GAP = 3
_LEAST_KEPT = 2 / 3
"""The share of CIDEr that the length penalty leaves. Of usual captions it leaves nine tenths."""
_DANGLING = frozenset(["a", "an", "the", "and", "of", "with", "in", "on", "at", "to", "for", "is"])


def shuffled_cider(candidates: Sequence[str], references: References) -> list[float]:
    """Return each image's CIDEr with another image's caption.

    A caption depends on its image alone, so this scores the model as if the images were shuffled.
    """
    order = random.Random(0).sample(range(len(candidates)), len(candidates))
    donors = dict(zip(order, order[1:] + order[:1], strict=True))
    shuffled = [candidates[donors[image]] for image in range(len(candidates))]
    return Cider().per_image(shuffled, references)


def ends_badly(caption: str) -> bool:
    """Tell whether a tokenized caption stops on a word such as "a" or "with"."""
    return caption.rpartition(" ")[2] in _DANGLING


def sanity_checks(candidates: Sequence[str], shuffled: Sequence[float]) -> dict[str, float]:
    dangling = sum(map(ends_badly, candidates))
    return {
        SHUFFLED: 100 * sum(shuffled) / len(shuffled),
        BAD_ENDINGS: 100 * dangling / len(candidates),
    }


def length_doubts(subject: str, candidates: Sequence[str], references: References) -> list[Doubt]:
    """Return a doubt if the length of tokenized captions accounts for much of their score.

    That is so at twice or half the references' length, or if CIDEr's penalty takes a third.
    """
    length = fmean(len(text.split()) for text in candidates)
    usual = fmean(len(text.split()) for own in references for text in own)
    is_far = max(length, usual) > _LENGTH_RATIO * min(length, usual)
    if not is_far and abs(length - usual) > _LEAST_GAP:
        unpenalised = sum(Cider().per_image(candidates, references, sigma=inf))
        is_far = sum(Cider().per_image(candidates, references)) < _LEAST_KEPT * unpenalised
    if not is_far:
        return []
    return [Doubt("long" if length > usual else "short", subject, round(length), round(usual))]
