"""Scoring stored captions against a dataset's references. Each score is computed once."""

from collections.abc import Collection, Iterable
from functools import reduce
from typing import NamedTuple

from bench.config.schema import replaced
from bench.config.settings import Split
from bench.data.manifest import Dataset
from bench.experiment.resources import Resources
from bench.metrics.registry import About, all_columns, in_metrics
from bench.progress import warn
from bench.store.chain import scores_key, training_key
from bench.store.records import Scores, document_path, is_stored, load_predictions


class Scored(NamedTuple):
    scores: Scores
    keys: list[str]
    """Where the scores are stored: the official ones first, and then each further metric's."""


class TrainingCaptions(NamedTuple):
    """Those of a dataset's first so many training images, or with None of all."""

    dataset: Dataset
    images: int | None

    @property
    def rows(self) -> list[int]:
        return self.dataset.captioned_rows("train")[: self.images]

    @property
    def key(self) -> str:
        return training_key(self.dataset.key, self.images)

    def texts(self) -> set[str]:
        return {text for texts in self.dataset.references(self.rows) for text in texts}


def start_scorer(dataset: Dataset, columns: Collection[str], resources: Resources) -> None:
    """Begin the scorer's start-up, for both splits at once, so that it need not start again."""
    resources.scorer.start(dataset.references(dataset.rows("val") + dataset.rows("test")), columns)


def tokenize_unscored(
    keys: Iterable[str],
    dataset: Dataset,
    split: Split,
    max_refs: int | None,
    columns: Collection[str],
    resources: Resources,
) -> None:
    """Tokenize all of these captions that have no scores yet, with one start of Java."""
    images = [dataset.ids[row] for row in dataset.captioned_rows(split)]
    systems = []
    for key in keys:
        if images and not is_stored(resources.store, "scores", scores_key(key, max_refs)):
            captions = load_predictions(resources.store, key).captions
            systems.append([captions[image] for image in images if image in captions])
    if systems:
        start_scorer(dataset, columns, resources)
        resources.scorer.tokenize_ahead(systems)


def score_captions(
    key: str,
    dataset: Dataset,
    split: Split,
    max_refs: int | None,
    resources: Resources,
    columns: Collection[str],
    training: TrainingCaptions | None = None,
) -> Scored | None:
    """Score the captions with this key against each image's first `max_refs` references.

    Only CIDEr and the metrics that give the `columns` are computed. The result is None if the split
    has no references.
    """
    captioned = dataset.captioned_rows(split)
    if not captioned:
        return None
    store = resources.store
    scorer = resources.scorer
    predictions = load_predictions(store, key)
    rows = [row for row in captioned if dataset.ids[row] in predictions.captions]
    unscored = len(predictions.captions) - len(rows)
    if unscored:
        warn(f"{unscored:,} {split} images have no references and are not scored.")

    ids = [dataset.ids[row] for row in rows]
    captions = [predictions.captions[image] for image in ids]
    references = [texts[:max_refs] for texts in dataset.references(rows)]
    training = training if training and training.rows else None
    photos = [dataset.files[row] for row in rows] if dataset.files else None
    about = About(ids, photos, training.texts if training else None)

    # The official metrics share one entry, which gains each when it is first asked for.
    keys = {}
    official_key = scores_key(key, max_refs)
    for name, metric in scorer.metrics_for(columns).items():
        if metric.needs_photos and photos is None:
            warn(f"{name} is not computed. It needs photos, but data.without_images is set.")
        elif metric.needs_training and training is None:
            warn(f"{name} is not computed. It needs the captions that the model was trained on.")
        else:
            keys[name] = metric.entry(official_key, training.key if training else "")

    def compute(entry: str, names: list[str], stored: Scores | None) -> Scores:
        if entry == official_key:
            start_scorer(dataset, all_columns(names, scorer.known), resources)
        if entry == official_key and stored is None:
            return scorer.score(
                ids, captions, references, predictions.decoding, len(captioned), columns
            )
        parts = [scorer.score_with(name, captions, references, about) for name in names]
        return reduce(Scores.joined, [stored, *parts] if stored else parts)

    entries = list(dict.fromkeys([official_key, *keys.values()]))
    found = []
    for entry in entries:
        path = document_path(store, "scores", entry)
        with store.lock("scores", entry):
            scores = Scores.load(path) if path.exists() else None
            if scores and scores.weights != predictions.weights:  # other weights made its captions
                scores = None
            has = scores.statistics if scores else {}
            lacking = [name for name in keys if keys[name] == entry and name not in has]
            if scores is None or lacking:
                scores = replaced(compute(entry, lacking, scores), weights=predictions.weights)
                scores.save(path)
        found.append(scores)
    return Scored(in_metrics(reduce(Scores.joined, found), keys, scorer.known), entries)
