"""Decoding a split with one run or an ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from bench.config.settings import DecodeSettings, Split
from bench.data.manifest import Dataset
from bench.data.names import is_file_name
from bench.decoding.captioning import Member, caption_rows
from bench.errors import UserError
from bench.runs.plan import predictions_key
from bench.runs.scoring import StoredPredictions
from bench.runs.together import once_together
from bench.runs.trained import TrainedRun
from bench.scoring.predictions import Predictions


@dataclass(frozen=True)
class Evaluation:
    members: Sequence[TrainedRun]
    dataset: Dataset
    split: Split
    decode: DecodeSettings

    def __post_init__(self) -> None:
        if not self.dataset.rows(self.split):
            raise UserError(f"The dataset has no {self.split} split.")
        first = self.members[0]
        for other in self.members[1:]:
            same_length = (
                len({run.run.settings.vocabulary.max_words for run in (first, other)}) == 1
            )
            if not same_length or other.vocabulary.words != first.vocabulary.words:
                raise UserError(
                    f"Runs {first.run.id} and {other.run.id} have different vocabularies, "
                    "so they cannot form an ensemble."
                )

    @cached_property
    def key(self) -> str:
        identities = [member.identity for member in self.members]
        return predictions_key(identities, self.dataset, self.split, self.decode)

    @property
    def _ordered(self) -> list[TrainedRun]:
        return sorted(self.members, key=lambda member: member.run.checkpoint)

    def predict(self) -> StoredPredictions:
        store = self.members[0].store
        once_together(store, "predictions", self.key, self._decode)
        return StoredPredictions(self.key, self.dataset, self.split, store)

    def _decode(self) -> Predictions:
        rows, first = self.dataset.rows(self.split), self.members[0]
        readers = [run.sources.reader(self.dataset, rows) for run in self._ordered]
        for run, reader in zip(self._ordered, readers, strict=True):
            widths = run.sources.widths(reader, rows[0])
            if not widths.items() <= run.checkpoint.widths.items():
                raise UserError(
                    f"Run {run.run.id} takes widths {run.checkpoint.widths}, not {widths}."
                )
        members = [Member(r.model, x) for r, x in zip(self._ordered, readers, strict=True)]
        max_words = first.run.settings.vocabulary.max_words
        captions, diagnostics = caption_rows(
            members, rows, first.vocabulary, self.decode, max_words
        )
        images = [self.dataset.manifest.images[row] for row in rows]
        rewarded = any(
            phase.objective == "scst"
            for member in self.members
            for phase in member.run.settings.phases_to_run().values()
        )
        decoding = f"beam:{self.decode.beam}|eos:{'rewarded' if rewarded else 'xe'}"
        return Predictions(
            captions={image.id: text for image, text in zip(images, captions, strict=True)},
            decoding=decoding + (f"|ensemble:{len(members)}" if members[1:] else ""),
            diagnostics=diagnostics,
            files={i.id: i.file for i in images if i.id.isdigit() and is_file_name(i.file)},
        )
