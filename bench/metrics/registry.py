"""What a metric is, and finding those of this folder and of a workspace."""

from collections.abc import Collection, Mapping, Sequence
from math import inf
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.store.keys import digest
from bench.store.records import Scores
from bench.store.revisions import edits
from bench.workspace.plugins import Plugins, plugin_code

Array = NDArray[np.float64]
References = Sequence[Sequence[str]]
"""The tokenized references of each image."""


class Measurement(NamedTuple):
    scores: Sequence[float]
    """The score of all the images, for each of the metric's columns. Reports scale it."""
    statistics: list[list[float]]
    """A row for each image, from which the score of any set of images follows."""


class Metric:
    """A metric that is the mean of its images' scores needs only `per_image`.

    Any other replaces `score` and `from_sums`, so that a bootstrap can aggregate it again. All text
    comes tokenized: in lower case, without punctuation, and with single spaces between the words.
    """

    name: ClassVar[str] = ""
    """What it is called, if not as its class is."""
    columns: ClassVar[tuple[str, ...]] = ()
    """Its columns, if it has several. Otherwise its one column has its name."""
    higher_is_better: ClassVar[bool] = True
    needs_photos: ClassVar[bool] = False
    """Whether `per_image` and `score` also get `photos`, which is each image's file."""
    takes_raw_captions: ClassVar[bool] = False
    """Whether the candidates come as they were written. The references are tokenized even so."""
    scale: ClassVar[float] = 100.0
    """Reports multiply its scores by this."""
    lower_bound: ClassVar[float] = -inf
    upper_bound: ClassVar[float] = inf
    """The lowest and the highest score as reported, which no interval passes."""
    position: ClassVar[int] = 100
    """Columns are ordered by this, and then by name."""
    signature: ClassVar[str] = ""
    needs_setup: ClassVar[bool] = False
    """Whether it is computed only once the user has given it settings."""
    is_official: ClassVar[bool] = False
    """Only for pycocoevalcap's metrics, which are stored together under one key."""

    def __init__(self, settings: Any = None) -> None:
        """`settings` are given only to a metric that needs a set-up."""

    def per_image(self, candidates: Sequence[str], references: References) -> Sequence[Any]:
        """Return each image's score, or its score in each column."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `per_image` or `score`.")

    def score(self, candidates: Sequence[str], references: References) -> Measurement:
        """Return the score of all the images, and the statistics of each."""
        return mean_of(self.per_image(candidates, references))

    def measure(
        self, candidates: Sequence[str], references: References, photos: Sequence[Path] | None
    ) -> Measurement:
        """Return what `score` or `per_image` gives, with the photos if it has asked for them."""
        more = {"photos": photos} if self.needs_photos else {}
        if type(self).score is Metric.score:
            return mean_of(self.per_image(candidates, references, **more))
        return Measurement(*self.score(candidates, references, **more))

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
        code = plugin_code(type(self))
        own = list(code.trees.values())
        return digest("metric", type(self).__name__, own, official_key, *edits(*code.ours))

    def start(self, references: References) -> None:
        """Do any slow start-up for these references. It runs in a thread, beside other work."""

    def check(self) -> None:
        """Raise if its set-up is broken. This is called before any training."""

    def close(self) -> None:
        """End whatever `start` began."""


class Percentage(Metric):
    """A metric whose scores lie between 0 and 1, and are reported between 0 and 100."""

    is_base = True
    lower_bound = 0.0
    upper_bound = 100.0


METRICS = Plugins("metric", Metric, "bench.metrics", "metrics")
Metrics = Mapping[str, type[Metric]]
"""Metrics by name, in the order of a table's columns."""


def mean_of(per_image: Sequence[Any]) -> Measurement:
    """Return the mean of the images' scores, which are single numbers or one for each column."""
    rows = [np.atleast_1d(np.asarray(scores, np.float64)).tolist() for scores in per_image]
    return Measurement([sum(column) / len(rows) for column in zip(*rows, strict=False)], rows)


def columns_of(name: str, metric: type[Metric]) -> tuple[str, ...]:
    """Return the names of a metric's columns."""
    return metric.columns or (name,)


def by_column(metrics: Metrics) -> dict[str, type[Metric]]:
    """Return the metric of each column, in the columns' order."""
    found: dict[str, type[Metric]] = {}
    for name, metric in metrics.items():
        found |= dict.fromkeys(columns_of(name, metric), metric)
    return found


def metrics_of(root: Path | None) -> Metrics:
    """Return the metrics by name, in the order of a table's columns, with a workspace's own."""
    found = METRICS.members(root)

    # A column that is called like another would be taken for it, in any letter case.
    taken: set[str] = set()
    for name, metric in found.items():
        own_names = (name, *columns_of(name, metric))
        for own in own_names:
            if own.casefold() in taken:
                raise METRICS.name_is_taken(own, metric)
        taken.update(own.casefold() for own in own_names)

    names = sorted(found, key=lambda name: (found[name].position, name))
    return {name: found[name] for name in names}


def per_image_scores(scores: Scores, known: Metrics) -> dict[str, Array]:
    """Return, for each column, each image's score as if it were the only one.

    CIDEr keeps the whole set's document frequencies. BLEU and METEOR are no means of these.
    """
    found: dict[str, Array] = {}
    for name, statistics in scores.statistics.items():
        metric = known[name]
        values = metric.scale * metric.from_sums(metric.summable(statistics), 1)
        found |= dict(zip(columns_of(name, metric), values.T, strict=True))
    return found
