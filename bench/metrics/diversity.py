"""How varied a system's captions are. None of these is computed unless it is asked for."""

from collections.abc import Collection, Sequence

import numpy as np

from bench.metrics.registry import Array, Measurement, Metric, Percentage, References

Statistics = Sequence[Sequence[float]]


class _Count(Metric):
    """Counts distinct things. A bootstrap repeats images, so every resample would have fewer.

    An image's statistics are the numbers of its things.
    """

    is_default = False
    has_interval = False

    def things(self, caption: str) -> list[str]:
        raise NotImplementedError

    def score(self, candidates: Sequence[str], references: References) -> Measurement:
        numbers: dict[str, float] = {}
        statistics = []
        for caption in candidates:
            statistics.append([numbers.setdefault(t, len(numbers)) for t in self.things(caption)])
        return Measurement(self.of_images(statistics)[0].tolist(), statistics)


class DistinctCaptions(_Count):
    """The number of different captions, as a share of all."""

    name = "Distinct-captions"
    position = 10

    def things(self, caption: str) -> list[str]:
        return [caption]

    @classmethod
    def of_images(cls, statistics: Statistics) -> Array:
        return np.array([[len(np.unique(statistics)) / len(statistics)]])


class NovelCaptions(Percentage):
    """The share of captions that equal no training caption."""

    name = "Novel-captions"
    position = 11
    is_default = False
    needs_training = True

    def per_image(
        self, candidates: Sequence[str], references: References, training: Collection[str] = ()
    ) -> list[bool]:
        return [caption not in training for caption in candidates]


class VocabularySize(_Count):
    """The number of different words."""

    name = "Vocabulary-size"
    position = 12
    scale = 1.0

    def things(self, caption: str) -> list[str]:
        return caption.split()

    @classmethod
    def of_images(cls, statistics: Statistics) -> Array:
        return np.array([[float(len(set().union(*statistics)))]])
