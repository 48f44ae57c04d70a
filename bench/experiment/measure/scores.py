"""Scoring stored captions against a dataset's references. Each score is computed once."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from bench.config.settings import Split
from bench.data.manifest import Dataset
from bench.experiment.resources import Resources
from bench.progress import say
from bench.store.chain import scores_key
from bench.store.records import load_predictions, once
from bench.store.scores import Scores


class Scored(NamedTuple):
    scores: Scores
    keys: list[str]
    """Where the scores are stored: the official ones first, and then each further metric's."""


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
    rows = dataset.captioned_rows(split)
    if not rows:
        return None
    store = resources.store
    scorer = resources.scorer
    predictions = load_predictions(store, key)
    unscored = len(predictions.captions) - len(rows)
    if unscored:
        say(f"Warning: {unscored:,} {split} images have no references and are not scored.")

    images = [dataset.manifest.images[row].id for row in rows]
    captions = [predictions.captions[image] for image in images]
    references = [texts[:max_refs] for texts in dataset.references(rows)]

    official_key = scores_key(key, max_refs)
    compute = partial(scorer.score, images, captions, references, predictions.decoding)
    scores = Scores.load(once(store, "scores", official_key, compute))

    # A further metric has a key of its own, so that adding one changes no run's id.
    keys = [official_key]
    photos = [dataset.files[row] for row in rows] if dataset.files else None
    for name, metric in scorer.further_metrics(columns).items():
        if metric.needs_photos and photos is None:
            say(
                f"Warning: {name} is not computed. It needs photos, but data.without_images is set."
            )
            continue
        own_key = metric.key(official_key)
        compute = partial(scorer.score_with, name, images, captions, references, photos)
        scores = scores.joined(Scores.load(once(store, "scores", own_key, compute)))
        keys.append(own_key)
    return Scored(scores, keys)
