"""What a metric is, and the registry in which each file of this folder puts one."""

import inspect
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.config.model_code import model_code
from bench.config.registry import FolderRegistry
from bench.store.keys import digest

METRICS = FolderRegistry("metric", "bench.metrics")

Array = NDArray[np.float64]
References = Sequence[Sequence[str]]
"""The tokenized references of each image."""


class Measurement(NamedTuple):
    scores: Sequence[float]
    """The score of all the images, for each of the metric's columns. Reports multiply it by 100."""
    statistics: list[list[float]]
    """A row for each image, from which the score of any set of images follows."""


class Metric:
    """A metric that is the mean of its images' scores needs only `per_image`.

    Any other replaces `score` and `from_sums`, so that a bootstrap can aggregate it again. All text
    comes tokenized: in lower case, without punctuation, and with single spaces between the words.
    """

    columns: ClassVar[tuple[str, ...]] = ()
    """Its columns, if it has several. Otherwise its one column has its registered name."""
    position: ClassVar[int] = 100
    """Columns are ordered by this, and then by name."""
    upper_bound: ClassVar[float] = 100.0
    """The highest score as reported, which no interval passes."""
    signature: ClassVar[str] = ""
    needs_setup: ClassVar[bool] = False
    """Whether it is computed only once the user has given it settings."""
    is_official: ClassVar[bool] = False
    """Only for pycocoevalcap's metrics, which are stored together under one key."""

    def __init__(self, settings: Any = None) -> None:
        """`settings` are given only to a metric that needs a set-up."""

    def per_image(self, candidates: Sequence[str], references: References) -> list[float]:
        """Return each image's score, on a scale where 1 is reported as 100."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `per_image` or `score`.")

    def score(self, candidates: Sequence[str], references: References) -> Measurement:
        scores = [float(score) for score in self.per_image(candidates, references)]
        return Measurement([sum(scores) / len(candidates)], [[score] for score in scores])

    @staticmethod
    def summable(statistics: Sequence[Sequence[float]]) -> Array:
        """Return the statistics as [images, counts], whose column sums go to `from_sums`."""
        return np.array(statistics, np.float64)

    @staticmethod
    def from_sums(sums: Array, images: int) -> Array:
        """Return the scores [resamples, columns] of summed statistics [resamples, counts]."""
        return sums / images

    @staticmethod
    def zero_columns(table: Array) -> Collection[str]:
        """Return the columns that these images score 0 on, though a guard reports a little more."""
        return ()

    def key(self, official_key: str) -> str:
        """Return the key of its stored scores. Editing its file has them computed again."""
        code = model_code(Path(inspect.getfile(type(self))))
        return digest("metric", type(self).__name__, list(code.trees.values()), official_key)

    def start(self) -> None:
        """Begin any slow start-up, which then goes on while other metrics are computed."""

    def check(self) -> None:
        """Raise if its set-up is broken. This is called before any training."""

    def close(self) -> None:
        """End whatever `start` began."""


def columns_of(name: str, metric: type[Metric]) -> tuple[str, ...]:
    return metric.columns or (name,)


def ordered_metrics() -> dict[str, type[Metric]]:
    """Return every registered metric by its name, in the order of a table's columns."""
    members = METRICS.members()
    names = sorted(members, key=lambda name: (members[name].position, name))
    return {name: members[name] for name in names}


def all_columns(with_setup: bool = True) -> list[str]:
    """Return the columns of all metrics, or only of those that need no set-up."""
    columns: list[str] = []
    for name, metric in ordered_metrics().items():
        if with_setup or not metric.needs_setup:
            columns += columns_of(name, metric)
    return columns
