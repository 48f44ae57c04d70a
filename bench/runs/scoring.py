"""Scoring stored predictions against a dataset's references, once. Nothing here imports torch."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.config.settings import Split
from bench.data.columns import Wanted
from bench.data.manifest import Dataset
from bench.errors import UserError, first_few
from bench.progress import say
from bench.revisions import REVISIONS
from bench.runs.records import document_path, once
from bench.scoring.files import read_predictions
from bench.scoring.metrics import OUTSIDE, Scorer
from bench.scoring.predictions import Predictions
from bench.scoring.scores import Scores
from bench.storage.keys import digest
from bench.storage.store import Store


def scores_key(predictions: str, max_refs: int | None) -> str:
    return digest("scores", REVISIONS["score"], predictions, max_refs)


def spice_key(predictions: str, max_refs: int | None) -> str:
    """Apart from the other scores, so that switching SPICE on changes no run's id."""
    return digest("spice", scores_key(predictions, max_refs))


@dataclass(frozen=True)
class StoredPredictions:
    key: str
    dataset: Dataset
    split: Split
    store: Store

    @property
    def path(self) -> Path:
        return document_path(self.store, "predictions", self.key)

    def load(self) -> Predictions:
        return Predictions.load(self.path)

    def score(self, scorer: Scorer, max_refs: int | None, spice: bool = True) -> Scores | None:
        """Against each image's first `max_refs` references. None if the split has none."""
        if not (rows := self.dataset.captioned_rows(self.split)):
            return None
        predictions = self.load()
        if bare := len(predictions.captions) - len(rows):
            say(f"Warning: {bare:,} {self.split} images have no references and are not scored.")
        images = [self.dataset.manifest.images[row].id for row in rows]
        captions = [predictions.captions[image] for image in images]
        references = [texts[:max_refs] for texts in self.dataset.references(rows)]
        scores = self._once(
            scores_key(self.key, max_refs),
            lambda: scorer.score(images, captions, references, predictions.decoding),
        )
        if spice and (jar := scorer.spice):
            key = spice_key(self.key, max_refs)
            return scores.joined(self._once(key, lambda: jar.score(images, captions, references)))
        return scores

    def _once(self, key: str, compute: Callable[[], Scores]) -> Scores:
        return Scores.load(once(self.store, "scores", key, compute))


def store_outside(
    path: Path, wanted: Wanted, dataset: Dataset, split: Split, store: Store
) -> StoredPredictions:
    """Take in someone's predictions file. It may cover more images than the split, not fewer."""
    images = [dataset.manifest.images[row].id for row in dataset.captioned_rows(split)]
    given = read_predictions(path, wanted).by_image(dataset.index, needed=images)
    if missing := [image for image in images if image not in given]:
        raise UserError(f"{path} lacks {len(missing):,} {split} images: {first_few(missing)}.")
    captions = {image: given[image] for image in images}
    key = digest("outside", dataset.key, split, captions)
    predictions = Predictions(captions=captions, decoding=OUTSIDE, diagnostics={})
    once(store, "predictions", key, lambda: predictions)
    return StoredPredictions(key, dataset, split, store)
