"""CHAIR (Rohrbach et al., 2018): how often captions name objects that their images lack."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bench.config.settings import ChairSettings
from bench.metrics.objects import LEMMATISER, TrueObjects
from bench.metrics.registry import Array, Measurement, Percentage, References
from bench.store.keys import digest


class Chair(Percentage):
    name = "CHAIR"
    columns = ("CHAIRs", "CHAIRi", "CHAIR-recall")
    lower_is_better = ("CHAIRs", "CHAIRi")
    position = 6
    needs_setup = True
    needs_ids = True
    takes_raw_captions = True

    def __init__(self, settings: ChairSettings) -> None:
        self.objects = TrueObjects(Path(settings.objects), Path(settings.synonyms))

    def signed(self) -> str:
        return f"chair:{self.objects.words.checksum}|lemma:{LEMMATISER}"

    def key(self, official_key: str) -> str:
        return digest(super().key(official_key), self.objects.key, LEMMATISER)

    def check_images(self, ids: Sequence[str]) -> None:
        self.objects.labelled(ids)

    def score(
        self, candidates: Sequence[str], references: References, ids: Sequence[str] = ()
    ) -> Measurement:
        statistics: list[list[float]] = []
        marks = []
        for caption, shown in zip(candidates, self.objects.of(ids, references), strict=True):
            mentions = self.objects.words.mentions(caption)
            wrong = [mention.span for mention in mentions if mention.object not in shown]
            recalled = shown & {mention.object for mention in mentions}
            statistics.append([bool(wrong), len(wrong), len(mentions), len(recalled), len(shown)])
            marks.append(wrong)
        return Measurement(self.of_images(statistics)[0].tolist(), statistics, marks)

    @staticmethod
    def from_sums(sums: Array, images: int) -> Array:
        with_wrong, wrong, mentions, recalled, shown = sums.T
        shares = [
            with_wrong / images,
            wrong / np.maximum(1, mentions),
            recalled / np.maximum(1, shown),
        ]
        return np.column_stack(shares)
