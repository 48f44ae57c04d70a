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


def sanity_checks(candidates: Sequence[str], shuffled: Sequence[float]) -> dict[str, float]:
    last_words = [caption.rpartition(" ")[2] for caption in candidates]
    dangling = sum(word in _DANGLING for word in last_words)
    return {
        SHUFFLED: 100 * sum(shuffled) / len(shuffled),
        BAD_ENDINGS: 100 * dangling / len(candidates),
    }
