"""Numbers that expose a model that ignores the image, or that games the reward."""

import random
from collections.abc import Sequence

from bench.metrics.cider import Cider
from bench.metrics.registry import References

SHUFFLED = "CIDEr, images shuffled"
BAD_ENDINGS = "bad endings (%)"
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
