"""Scoring a set of captions with the registered metrics."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from bench.config.schema import replaced
from bench.config.settings import SpiceSettings
from bench.data.text_checks import prediction_doubts
from bench.data.tokenizer import tokenize_groups
from bench.doubts import Doubt
from bench.errors import BenchError
from bench.metrics.checks import sanity_checks, shuffled_cider
from bench.metrics.ngrams import PreparedReferences, prepared
from bench.metrics.registry import Measurement, Metric, References, columns_of, metrics_of
from bench.progress import say
from bench.store.records import Scores

MANY_IMAGES = 2000
"""From this many on, scoring takes long enough to report its steps."""


class Scorer:
    """Scores any number of caption sets. What a metric starts, such as Java, serves them all."""

    def __init__(
        self, spice: SpiceSettings | None = None, workspace: Path | None = None, meteor: bool = True
    ) -> None:
        """With a workspace, it scores with that one's own metrics too."""
        settings = {"SPICE": spice}
        self.known = metrics_of(workspace)
        self._metrics: dict[str, Metric] = {}
        for name, metric in self.known.items():
            if metric.needs_setup and settings.get(name):
                self._metrics[name] = metric(settings[name])
            elif not metric.needs_setup and (meteor or name != "METEOR"):
                self._metrics[name] = metric()

        # METEOR waits for Java, so it starts and scores in this thread while the others compute.
        self._beside = ThreadPoolExecutor(1)
        self._tokenized: dict[tuple[str, ...], list[str]] = {}
        self._prepared: dict[PreparedReferences, PreparedReferences] = {}

    def start(self, references: References) -> None:
        """Begin METEOR's start-up for all the references that are to come, and return at once."""
        if "METEOR" in self._metrics:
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
        return [doubt for doubt in found if not (made_here and doubt.kind == "strangers")]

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

    def further_metrics(self, columns: Collection[str] | None = None) -> dict[str, Metric]:
        """Return the metrics beyond the official ones: all, or those that give these columns."""
        chosen = {}
        for name, metric in self._metrics.items():
            is_wanted = columns is None or set(columns) & set(columns_of(name, type(metric)))
            if is_wanted and not metric.is_official:
                chosen[name] = metric
        return chosen

    def score(
        self,
        images: Sequence[str],
        captions: Sequence[str],
        references: References,
        decoding: str | None = None,
        of_images: int = 0,
    ) -> Scores:
        """Score raw captions with the official metrics.

        `decoding` says how ours were made, and `of_images` how many images these were taken from.
        """
        official = {name: metric for name, metric in self._metrics.items() if metric.is_official}
        self.start(references)
        self.tokenize_ahead([captions])
        candidates = self._tokenized[tuple(captions)]
        references = prepared(references)
        references = self._prepared.setdefault(references, references)  # an equal one has counted
        scores = self._measured(official, images, candidates, references)
        shuffled = shuffled_cider(candidates, references) if decoding else []

        more = {
            "signature": _signature(references, decoding, of_images),
            "checks": sanity_checks(candidates, shuffled) if decoding else {},
            "shuffled": shuffled,
        }
        return replaced(scores, **more)

    def score_all(
        self,
        captions: Mapping[str, str],
        references: References,
        photos: Sequence[Path] | None,
        decoding: str | None,
        of_images: int,
        columns: Collection[str] | None = None,
        kept: Callable[[Metric | None, Callable[[], Scores]], Scores] = lambda _, score: score(),
    ) -> Scores:
        """Score captions by image with the official metrics, and those that give any of `columns`.

        Without `photos`, a metric that needs them is left out. `kept` is given each further metric,
        or None for the official ones, and may return stored scores instead of computing them.
        """
        given = (list(captions), list(captions.values()), references)
        scores = kept(None, partial(self.score, *given, decoding, of_images))
        for name, metric in self.further_metrics(columns).items():
            if photos or not metric.needs_photos:
                scores = scores.joined(kept(metric, partial(self.score_with, name, *given, photos)))
        return scores

    def score_with(
        self,
        name: str,
        images: Sequence[str],
        captions: Sequence[str],
        references: References,
        photos: Sequence[Path] | None = None,
    ) -> Scores:
        """Score raw captions with one of the further metrics."""
        metric = self._metrics[name]
        candidates = list(captions)
        if not metric.takes_raw_captions:
            self.tokenize_ahead([captions])
            candidates = list(self._tokenized[tuple(captions)])
        return self._measured({name: metric}, images, candidates, references, photos)

    def _measured(
        self,
        metrics: Mapping[str, Metric],
        images: Sequence[str],
        candidates: Sequence[str],
        references: References,
        photos: Sequence[Path] | None = None,
    ) -> Scores:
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
                measurements[name] = metrics[name].measure(candidates, references, photos)
        return _checked_scores(metrics, measurements, images)


def _checked_scores(
    metrics: Mapping[str, Metric], measurements: Mapping[str, Measurement], images: Sequence[str]
) -> Scores:
    scores = {}
    for name, metric in metrics.items():
        values, statistics = measurements[name]
        columns = columns_of(name, type(metric))
        has_all = len(statistics) == len(images) and len(set(map(len, statistics))) == 1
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
        signature="|".join(metric.signature for metric in metrics.values() if metric.signature),
        checks={},
        images=list(images),
        statistics={name: measurements[name].statistics for name in metrics},
    )


def _check_sums(name: str, metric: Metric, measurement: Measurement) -> None:
    """Raise unless the statistics give the score, because its interval is made from them alone."""
    table = metric.summable(measurement.statistics)
    again = metric.from_sums(table.sum(0, keepdims=True), len(table))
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
