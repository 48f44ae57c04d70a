"""Scoring a set of captions with the registered metrics."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import numpy as np

from bench.config.schema import replaced
from bench.config.settings import ChairSettings, SpiceSettings
from bench.data.text_checks import prediction_doubts
from bench.data.tokenizer import tokenize_groups
from bench.doubts import Doubt
from bench.errors import BenchError, UserError, unknown
from bench.metrics.chair import Chair
from bench.metrics.checks import length_doubts, sanity_checks, shuffled_cider
from bench.metrics.ngrams import PreparedReferences, prepared
from bench.metrics.objects import TrueObjects
from bench.metrics.registry import (
    About,
    Measurement,
    Metric,
    References,
    by_column,
    columns_of,
    giving,
    metrics_of,
)
from bench.progress import say
from bench.store.records import Scores

Columns = Collection[str] | None
"""The columns that are asked for. None asks for those of every default metric."""

_SET_UP = {
    "SPICE": "`bench setup-spice DIR` prints the line for params.yaml.",
    "CHAIR": "Give --objects, or for a study the profile's `chair`.",
}

MANY_IMAGES = 2000
"""From this many on, scoring takes long enough to report its steps."""


class Scorer:
    """Scores any number of caption sets. What a metric starts, such as Java, serves them all."""

    def __init__(
        self,
        spice: SpiceSettings | None = None,
        workspace: Path | None = None,
        chair: ChairSettings | None = None,
    ) -> None:
        """With a workspace, it scores with that one's own metrics too."""
        settings = {"SPICE": spice, "CHAIR": chair}
        self.known = metrics_of(workspace)
        self._metrics: dict[str, Metric] = {}
        for name, metric in self.known.items():
            if metric.needs_setup and settings.get(name):
                self._metrics[name] = metric(settings[name])
            elif not metric.needs_setup:
                self._metrics[name] = metric()

        # METEOR waits for Java, so it starts and scores in this thread while the others compute.
        self._beside = ThreadPoolExecutor(1)
        self._tokenized: dict[tuple[str, ...], list[str]] = {}
        self._prepared: dict[PreparedReferences, PreparedReferences] = {}

    def start(self, references: References, columns: Columns = None) -> None:
        """Begin METEOR's start-up for all the references that are to come, and return at once."""
        if "METEOR" in self.metrics_for(columns):
            # If this fails, scoring starts it again and raises the error.
            self._beside.submit(self._metrics["METEOR"].start, references)

    def tokenize_ahead(self, systems: Iterable[Sequence[str]]) -> None:
        """Tokenize several systems' captions with one start of Java, for when they are scored."""
        new = [each for each in dict.fromkeys(map(tuple, systems)) if each not in self._tokenized]
        # The tokenizer looks ahead into the next line, so a line of no words ends each system.
        tokenized = tokenize_groups([(*captions, "-") for captions in new])
        for captions, tokens in zip(new, tokenized, strict=True):
            self._tokenized[captions] = tokens[:-1]

    def doubts(
        self,
        name: str,
        captions: Mapping[str, str],
        references: Sequence[list[str]],
        made_here: bool,
    ) -> list[Doubt]:
        """Return what is doubtful about the text of captions.

        Those that were `made_here` are surely of their images, however little they say of them.
        """
        texts = tuple(captions.values())
        self.tokenize_ahead([texts])
        subject = f"predictions in {name}"
        found = prediction_doubts(subject, captions, self._tokenized[texts], references)
        found += length_doubts(subject, self._tokenized[texts], self._counted(references))
        return [doubt for doubt in found if not (made_here and doubt.kind == "strangers")]

    def _counted(self, references: References) -> PreparedReferences:
        """Return references that count their n-grams once, however many systems are scored."""
        own = prepared(references)
        return self._prepared.setdefault(own, own)

    def check(self) -> None:
        """Raise if a metric's set-up is broken."""
        for metric in self._metrics.values():
            metric.check()

    def close(self) -> None:
        # A METEOR that is still scoring ends with its Java, and one that is starting must not stay.
        self._beside.shutdown(wait=False, cancel_futures=True)
        self._close_metrics()
        self._beside.shutdown()
        self._close_metrics()

    def _close_metrics(self) -> None:
        for metric in self._metrics.values():
            metric.close()

    def by_column(self) -> dict[str, Metric]:
        """Return the metric of each column that can be computed."""
        found: dict[str, Metric] = {}
        for name, metric in self._metrics.items():
            found |= dict.fromkeys(columns_of(name, type(metric)), metric)
        return found

    @property
    def objects(self) -> TrueObjects | None:
        """What each image shows, if CHAIR is on."""
        chair = self._metrics.get("CHAIR")
        return chair.objects if isinstance(chair, Chair) else None

    def metrics_for(self, columns: Columns) -> dict[str, Metric]:
        """Return CIDEr, on which the checks rest, and the metrics that give these columns."""
        if columns is None:
            return {name: each for name, each in self._metrics.items() if each.is_default}
        names = giving([*columns, "CIDEr"], self.known)
        return {name: self._metrics[name] for name in names if name in self._metrics}

    def check_columns(self, columns: Collection[str]) -> None:
        """Refuse columns of a metric that is not set up."""
        for name in giving(columns, self.known):
            if name not in self._metrics:
                raise UserError(f"{name} is off. {_SET_UP.get(name, 'It needs settings.')}")

    def check_judging(self, column: str, may_be_off: bool = False) -> None:
        """Refuse a column in which systems cannot be tested against each other."""
        known = by_column(self.known)
        if column not in known:
            raise unknown("metric", column, known)
        if not known[column].has_interval:
            raise UserError(f"{column} has no interval, so no test can go by it.")
        if not may_be_off:
            self.check_columns([column])

    def further_metrics(self, columns: Columns = None) -> dict[str, Metric]:
        """Return those of them that are not official."""
        chosen = self.metrics_for(columns)
        return {name: metric for name, metric in chosen.items() if not metric.is_official}

    def score(
        self,
        images: Sequence[str],
        captions: Sequence[str],
        references: References,
        decoding: str | None = None,
        of_images: int = 0,
        columns: Columns = None,
    ) -> Scores:
        """Score raw captions with those of the official metrics that give the `columns`.

        `decoding` says how ours were made, and `of_images` how many images these were taken from.
        """
        chosen = self.metrics_for(columns)
        official = {name: metric for name, metric in chosen.items() if metric.is_official}
        self.start(references, columns)
        self.tokenize_ahead([captions])
        candidates = self._tokenized[tuple(captions)]
        references = self._counted(references)
        scores = self._measured(official, candidates, references, About(images))
        shuffled = shuffled_cider(candidates, references) if decoding else []

        more = {
            "signature": _signature(references, decoding, of_images),
            "checks": sanity_checks(candidates, shuffled) if decoding else {},
            "shuffled": shuffled,
        }
        return replaced(scores, **more)

    def score_with(
        self, name: str, captions: Sequence[str], references: References, about: About
    ) -> Scores:
        """Score raw captions with one metric."""
        metric = self._metrics[name]
        candidates = list(captions)
        if not metric.takes_raw_captions:
            self.tokenize_ahead([captions])
            candidates = list(self._tokenized[tuple(captions)])
        return self._measured({name: metric}, candidates, references, about)

    def _measured(
        self,
        metrics: Mapping[str, Metric],
        candidates: Sequence[str],
        references: References,
        about: About,
    ) -> Scores:
        images = about.ids
        meteor = None
        if "METEOR" in metrics:
            meteor = self._beside.submit(metrics["METEOR"].score, candidates, references)

        measurements = {}
        for name in sorted(metrics, key=lambda name: name == "METEOR"):
            if len(images) >= MANY_IMAGES:
                say(f"Scoring {len(images):,} captions: {name}.")
            if meteor and name == "METEOR":
                measurements[name] = meteor.result()
            else:
                measurements[name] = metrics[name].measure(candidates, references, about)
        return _checked_scores(metrics, measurements, images)


def _checked_scores(
    metrics: Mapping[str, Metric], measurements: Mapping[str, Measurement], images: Sequence[str]
) -> Scores:
    scores = {}
    for name, metric in metrics.items():
        values, statistics, _ = measurements[name]
        columns = columns_of(name, type(metric))
        is_even = len(set(map(len, statistics))) == 1 or not metric.has_interval
        has_all = len(statistics) == len(images) and is_even
        if not has_all or len(values) != len(columns) or not np.isfinite(values).all():
            raise BenchError(
                f"The metric {name} must give a finite score for each image, in each of its "
                f"columns: {', '.join(columns)}."
            )
        if not metric.is_official:
            _check_sums(name, metric, measurements[name])
        for column, value in zip(columns, values, strict=True):
            scores[column] = metric.scale * float(value)
    return Scores(
        scores=scores,
        signature="|".join(filter(None, (metric.signed() for metric in metrics.values()))),
        checks={},
        images=list(images),
        statistics={name: measurements[name].statistics for name in metrics},
        marks={name: each.marks for name, each in measurements.items() if each.marks},
    )


def _check_sums(name: str, metric: Metric, measurement: Measurement) -> None:
    """Raise unless the statistics give the score, because its interval is made from them alone."""
    again = metric.of_images(measurement.statistics)
    expected = np.array([measurement.scores])
    if np.shape(again) != expected.shape or not np.allclose(again, expected):
        raise BenchError(
            f"The metric {name} scores {expected.tolist()}, but its `from_sums` gives "
            f"{np.asarray(again).tolist()} for the same images. It must turn summed statistics "
            "[resamples, counts] into the scores [resamples, columns]."
        )


def _signature(references: References, decoding: str | None, of_images: int) -> str:
    """Return all that must be equal for two scores to compare."""
    fewest = min(map(len, references))
    most = max(map(len, references))
    parts = [
        f"pycocoevalcap:{version('pycocoevalcap')}",
        "tok:ptb-3.4.1",
        f"refs:{fewest}" if fewest == most else f"refs:{fewest}-{most}",
        f"images:{len(references)}" + (f"/{of_images}" if of_images > len(references) else ""),
    ]
    return "|".join([*parts, decoding] if decoding else parts)
