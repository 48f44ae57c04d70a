"""What a metric is, and finding those of this folder and of a workspace."""

from collections.abc import Callable, Collection, Mapping, Sequence
from math import inf
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.errors import unknown
from bench.store.keys import digest
from bench.store.records import Scores, Span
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
    marks: list[list[Span]] | None = None
    """For each image, the parts of its caption, as it was written, that count against it."""


class About(NamedTuple):
    """What a metric may ask to know besides the captions and their references."""

    ids: Sequence[str]
    photos: Sequence[Path] | None = None
    training: Callable[[], Collection[str]] | None = None
    """Returns the tokenized training captions."""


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
    lower_is_better: ClassVar[tuple[str, ...]] = ()
    """Those of its columns that are the exception."""
    needs_photos: ClassVar[bool] = False
    """Whether `per_image` and `score` also get `photos`, which is each image's file."""
    needs_ids: ClassVar[bool] = False
    """Whether they also get `ids`, which is each image's id as text."""
    needs_training: ClassVar[bool] = False
    """Whether they also get `training`, which is the set of the tokenized training captions."""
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
    is_default: ClassVar[bool] = True
    """Whether it is computed where the user names no metrics."""
    has_interval: ClassVar[bool] = True
    """False where drawing an image twice would change its meaning, so that no bootstrap is valid.

    Such a metric replaces `of_images`, and not `from_sums`.
    """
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
        self, candidates: Sequence[str], references: References, about: About
    ) -> Measurement:
        """Return what `score` or `per_image` gives, with all that it has asked for."""
        more: dict[str, Any] = {}
        if self.needs_photos:
            more["photos"] = about.photos
        if self.needs_ids:
            more["ids"] = about.ids
        if self.needs_training and about.training:
            more["training"] = about.training()
        if type(self).score is Metric.score:
            return mean_of(self.per_image(candidates, references, **more))
        return Measurement(*self.score(candidates, references, **more))

    @classmethod
    def of_images(cls, statistics: Sequence[Sequence[float]]) -> Array:
        """Return the scores [1, columns] of the images that have these statistics."""
        table = cls.summable(statistics)
        return cls.from_sums(table.sum(0, keepdims=True), len(table))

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

    @classmethod
    def rewards_higher(cls, column: str) -> bool:
        """Tell whether a higher score is better in one of its columns."""
        return cls.higher_is_better and column not in cls.lower_is_better

    def signed(self) -> str:
        """Return its part of the scores' signature."""
        return self.signature

    def key(self, official_key: str) -> str:
        """Return the key of its stored scores. Editing its file has them computed again."""
        code = plugin_code(type(self))
        own = list(code.trees.values())
        return digest("metric", type(self).__name__, own, official_key, *edits(*code.ours))

    def entry(self, official_key: str, training: str) -> str:
        """Return where its scores are stored. `training` is the key of the training captions."""
        if self.is_official:
            return official_key
        key = self.key(official_key)
        return digest(key, training) if self.needs_training else key

    def start(self, references: References) -> None:
        """Do any slow start-up for these references. It runs in a thread, beside other work."""

    def check(self) -> None:
        """Raise if its set-up is broken. This is called before any training."""

    def check_images(self, ids: Sequence[str]) -> None:
        """Raise if it cannot score these images. This is called before any training too."""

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


def named_columns(names: Sequence[str], metrics: Metrics) -> list[str]:
    """Return the columns that a user means by columns' or metrics' names, in any letter case."""
    meanings = {column.casefold(): [column] for column in by_column(metrics)}
    for name, metric in metrics.items():
        meanings.setdefault(name.casefold(), list(columns_of(name, metric)))
    columns = []
    for name in names:
        if name.casefold() not in meanings:
            raise unknown("metric", name, by_column(metrics))
        columns += meanings[name.casefold()]
    return list(dict.fromkeys(columns))


def all_columns(names: Sequence[str], metrics: Metrics) -> list[str]:
    """Return every column of these metrics, also where one of them has its metric's name."""
    return [column for name in names for column in columns_of(name, metrics[name])]


def giving(columns: Collection[str], metrics: Metrics) -> list[str]:
    """Return the names of the metrics that give any of these columns."""
    return [name for name in metrics if set(columns) & set(columns_of(name, metrics[name]))]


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
        if metric.has_interval:
            values = metric.scale * metric.from_sums(metric.summable(statistics), 1)
            found |= dict(zip(columns_of(name, metric), values.T, strict=True))
    return found


def in_metrics(scores: Scores, names: Collection[str], known: Metrics) -> Scores:
    """Return the scores without those of any other known metric, and in the columns' order."""
    order = [name for name in known if name in names and name in scores.statistics]
    columns = [column for name in order for column in columns_of(name, known[name])]
    statistics = {name: scores.statistics[name] for name in order}
    statistics |= {name: rows for name, rows in scores.statistics.items() if name not in known}
    values = {column: scores.scores[column] for column in columns}
    return scores.model_copy(update={"scores": values, "statistics": statistics})


def of_slice(scores: Scores, places: Sequence[int], known: Metrics) -> Scores:
    """Return the scores of the images that have these places among the sorted ones.

    They come from the statistics of the whole split, so CIDEr keeps its document frequencies.
    """
    chosen = np.argsort(scores.images)[list(places)].tolist()
    statistics = {name: [rows[at] for at in chosen] for name, rows in scores.statistics.items()}
    values: dict[str, float] = {}
    for name, rows in statistics.items():
        (found,) = (known[name].scale * known[name].of_images(rows)).tolist()
        values |= dict(zip(columns_of(name, known[name]), found, strict=True))
    images = [scores.images[at] for at in chosen]
    return Scores(scores=values, signature="", checks={}, images=images, statistics=statistics)
