"""Scoring stored captions against a dataset's references. Each score is computed once."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from bench.config.schema import replaced
from bench.config.settings import Split
from bench.data.manifest import Dataset
from bench.experiment.resources import Resources
from bench.metrics.registry import Metric
from bench.progress import warn
from bench.store.chain import scores_key
from bench.store.records import Scores, document_path, is_stored, load_predictions


class Scored(NamedTuple):
    scores: Scores
    keys: list[str]
    """Where the scores are stored: the official ones first, and then each further metric's."""


def start_scorer(dataset: Dataset, resources: Resources) -> None:
    """Begin the scorer's start-up, for both splits at once, so that it need not start again."""
    resources.scorer.start(dataset.references(dataset.rows("val") + dataset.rows("test")))


def tokenize_unscored(
    keys: Iterable[str], dataset: Dataset, split: Split, max_refs: int | None, resources: Resources
) -> None:
    """Tokenize all of these captions that have no scores yet, with one start of Java."""
    images = [dataset.ids[row] for row in dataset.captioned_rows(split)]
    systems = []
    for key in keys:
        if images and not is_stored(resources.store, "scores", scores_key(key, max_refs)):
            captions = load_predictions(resources.store, key).captions
            systems.append([captions[image] for image in images if image in captions])
    if systems:
        start_scorer(dataset, resources)
        resources.scorer.tokenize_ahead(systems)


def score_captions(
    key: str,
    dataset: Dataset,
    split: Split,
    max_refs: int | None,
    resources: Resources,
    columns: Collection[str] | None = None,
) -> Scored | None:
    """Score the captions with this key against each image's first `max_refs` references.

    The official metrics are always computed, and the further ones if they give one of `columns`.
    The result is None if the split has no references.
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

    photos = [dataset.files[row] for row in rows] if dataset.files else None
    for name, metric in scorer.further_metrics(columns).items():
        if metric.needs_photos and photos is None:
            warn(f"{name} is not computed. It needs photos, but data.without_images is set.")

    official_key = scores_key(key, max_refs)
    if not is_stored(store, "scores", official_key):
        start_scorer(dataset, resources)
    keys = []

    def kept(metric: Metric | None, compute: Callable[[], Scores]) -> Scores:
        """Return the stored scores, if they are of captions that these weights made."""
        # A further metric has a key of its own, so that adding one changes no run's id.
        keys.append(metric.key(official_key) if metric else official_key)
        path = document_path(store, "scores", keys[-1])
        with store.lock("scores", keys[-1]):
            scores = Scores.load(path) if path.exists() else None
            if scores is None or scores.weights != predictions.weights:
                scores = replaced(compute(), weights=predictions.weights)
                scores.save(path)
        return scores

    captions = {dataset.ids[row]: predictions.captions[dataset.ids[row]] for row in rows}
    references = [texts[:max_refs] for texts in dataset.references(rows)]
    scores = scorer.score_all(
        captions, references, photos, predictions.decoding, len(captioned), columns, kept
    )
    return Scored(scores, keys)
