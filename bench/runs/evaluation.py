"""Decoding a split with one run or an ensemble, and scoring the captions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bench.config.settings import DecodeSettings, Split
from bench.data.manifest import Dataset
from bench.decoding.captioning import Member, caption_rows
from bench.errors import UserError
from bench.progress import say
from bench.runs.plan import predictions_key, scores_key
from bench.runs.records import Predictions, document_path
from bench.runs.trained import TrainedRun
from bench.scoring.metrics import Scorer
from bench.scoring.scores import Scores
from bench.storage.store import Store


@dataclass(frozen=True)
class Evaluation:
    members: Sequence[TrainedRun]
    dataset: Dataset
    split: Split
    decode: DecodeSettings
    store: Store

    def __post_init__(self) -> None:
        if not self.dataset.rows(self.split):
            raise UserError(f"The dataset has no {self.split} split.")
        first = self.members[0]
        for other in self.members[1:]:
            same_length = other.run.settings.vocabulary == first.run.settings.vocabulary
            if not same_length or other.vocabulary.words != first.vocabulary.words:
                raise UserError(
                    f"Runs {first.run.id} and {other.run.id} have different vocabularies, "
                    "so they cannot form an ensemble."
                )

    @cached_property
    def key(self) -> str:
        identities = [member.identity for member in self._ordered]
        return predictions_key(identities, self.dataset, self.split, self.decode)

    @property
    def predictions_path(self) -> Path:
        return document_path(self.store, "predictions", self.key)

    @property
    def _ordered(self) -> list[TrainedRun]:
        return sorted(self.members, key=lambda member: member.run.checkpoint)

    def predict(self) -> Predictions:
        with self.store.lock("predictions", self.key):
            if not self.predictions_path.exists():
                self._decode().save(self.predictions_path)
        return Predictions.load(self.predictions_path)

    def score(self, scorer: Scorer, max_refs: int | None) -> Scores | None:
        """Against each image's first `max_refs` references. None if the split has none."""
        predictions = self.predict()
        if not (rows := self.dataset.captioned_rows(self.split)):
            return None
        if bare := len(predictions.captions) - len(rows):
            say(f"Warning: {bare:,} {self.split} images have no references and are not scored.")
        key = scores_key(self.key, max_refs)
        path = document_path(self.store, "scores", key)
        with self.store.lock("scores", key):
            if not path.exists():
                images = [self.dataset.manifest.images[row].id for row in rows]
                captions = [predictions.captions[image] for image in images]
                references = [texts[:max_refs] for texts in self.dataset.references(rows)]
                scorer.score(images, captions, references, predictions.decoding).save(path)
        return Scores.load(path)

    def _decode(self) -> Predictions:
        rows, first = self.dataset.rows(self.split), self.members[0]
        readers = [run.sources.reader(self.dataset, rows, self.store) for run in self._ordered]
        members = [Member(r.load_model(), x) for r, x in zip(self._ordered, readers, strict=True)]
        max_words = first.run.settings.vocabulary.max_words
        captions, diagnostics = caption_rows(
            members, rows, first.vocabulary, self.decode, max_words
        )
        images = (self.dataset.manifest.images[row].id for row in rows)
        rewarded = any(
            phase.objective == "scst"
            for member in self.members
            for phase in member.run.settings.phases_to_run().values()
        )
        decoding = f"beam:{self.decode.beam}|eos:{'rewarded' if rewarded else 'xe'}"
        return Predictions(
            captions=dict(zip(images, captions, strict=True)),
            decoding=decoding + (f"|ensemble:{len(members)}" if members[1:] else ""),
            diagnostics=diagnostics,
        )
