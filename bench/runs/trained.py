"""A finished run, brought back from the store."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from bench.data.images import open_image
from bench.data.vocabulary import Vocabulary
from bench.decoding.captioning import caption_batch
from bench.device import default_device
from bench.errors import UserError
from bench.features.sources import TRAINING_ONLY, Sources
from bench.layers import Captioner
from bench.progress import say
from bench.registry import Models
from bench.runs.plan import member_identity
from bench.runs.records import WEIGHTS, Checkpoint, Run, document_path
from bench.storage.store import Store
from bench.training.checkpoints import load_weights


class TrainedRun:
    def __init__(self, run: Run, models: Models, store: Store) -> None:
        self.run, self._models, self.store = run, models, store
        self._settings = models.settings(run.model, run.settings.model)
        self.checkpoint = Checkpoint.load(document_path(store, "checkpoints", run.checkpoint))
        self.vocabulary = Vocabulary(self.checkpoint.vocabulary)
        self.sources = Sources(self._settings, run.settings, store, None, self.checkpoint.sources)
        if odd := self.sources.stored.keys() ^ self.checkpoint.sources.keys() - TRAINING_ONLY:
            raise UserError(f"Run {run.id} keeps the inputs it was trained with: see {odd.pop()}.")
        for name, now in self.sources.stored_identities().items():
            then, label = self.checkpoint.sources[name], self.sources.stored[name].label
            if now | {"revision": 0} == then | {"revision": 0}:
                continue
            if "imported" not in now or "imported" not in then:
                raise UserError(f"Run {run.id} was trained on other {name} than these: {label}.")
            # The test images' features often come in a file of their own.
            say(
                f"Warning: run {run.id} was trained on another file. Both must be of one extractor."
            )
        if run.is_outdated(models):
            say(f"Warning: run {run.id} was made by an older revision of the code.")

    @cached_property
    def identity(self) -> list[Any]:
        code = self._models.entry(self.run.model).code
        return member_identity(self.run.checkpoint, code, self.sources)

    @cached_property
    def model(self) -> Captioner[Any]:
        context = self.sources.context(len(self.vocabulary), self.checkpoint.widths, False)
        model = self._models.build(self.run.model, self._settings, context)
        load_weights(model, self.store.folder("checkpoints", self.run.checkpoint) / WEIGHTS)
        return model.to(default_device()).eval()

    def caption_photos(self, files: Sequence[Path]) -> list[str]:
        for file in files:
            open_image(file)  # a bad file is named before the networks load
        model, settings = self.model, self.run.settings
        beam, max_words = settings.decode.beam, settings.vocabulary.max_words
        return [
            caption
            for inputs in self.sources.from_photos(files, default_device())
            for caption in caption_batch([model], [inputs], self.vocabulary, beam, max_words)
        ]
