"""A finished run, brought back from the store."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from bench.config.settings import Precision
from bench.data.images import open_image
from bench.data.vocabulary import Vocabulary
from bench.decoding.captioning import caption_batch
from bench.errors import UserError
from bench.features.sources import TRAINING_ONLY, Sources
from bench.launch.device import choose_precision, default_device
from bench.layers import Captioner
from bench.layers.registry import build_model, settings_of_run
from bench.progress import warn
from bench.store.chain import MemberIdentity, code_key
from bench.store.records import Checkpoint, RunSpec, document_path, weights_path
from bench.store.store import Store
from bench.training.checkpoints import load_weights
from bench.workspace.models import Models

# Features that differ only in these parts of their identity are still of the same kind.
_NO_OTHER_KIND = {"revision": None, "code": None, "unreadable": None}


class TrainedRun:
    """A run's vocabulary and sources of features. Its weights load when `model` is first used."""

    def __init__(self, run: RunSpec, models: Models, store: Store) -> None:
        self.run = run
        self.store = store
        self._entry = models.entry(run.model)
        self._settings = settings_of_run(self._entry, run.settings)
        self.checkpoint = Checkpoint.load(document_path(store, "checkpoints", run.checkpoint))
        self.vocabulary = Vocabulary(self.checkpoint.vocabulary)
        self.sources = Sources(self._settings, run.settings, store, None, self.checkpoint.sources)

        if not run.settings.authors:  # of their features, only the width is known
            self._check_sources()
        if run.is_outdated(code_key(self._entry), self._entry.setting_names):
            warn(f"Run {run.id} was made by an older revision of the code.")

    @property
    def identity(self) -> MemberIdentity:
        features = self.sources.stored_identities()
        return MemberIdentity(self.run.checkpoint, code_key(self._entry), features)

    @property
    def precision(self) -> Precision:
        """The precision in which the run decodes on this machine."""
        return choose_precision(self.run.settings.precision, default_device())

    @cached_property
    def model(self) -> Captioner[Any]:
        widths = self.checkpoint.widths
        context = self.sources.context(len(self.vocabulary), widths, pretrained=False)
        model = build_model(self._entry, self._settings, context)
        load_weights(model, weights_path(self.store, self.run.checkpoint))
        return model.to(default_device()).eval()

    def caption_photos(self, files: Sequence[Path]) -> list[str]:
        for file in files:
            open_image(file)  # so that a bad file is named before the networks load
        model = self.model
        beam = self.run.settings.decode.beam
        max_words = self.run.settings.vocabulary.max_words
        captions = []
        for inputs in self.sources.from_photos(files, default_device()):
            captions += caption_batch(
                [model], [inputs], self.vocabulary, beam, max_words, self.precision
            )
        return captions

    def _check_sources(self) -> None:
        """Refuse features of another kind than those that the run was trained on."""
        run = self.run.id
        recorded = self.checkpoint.sources
        odd = self.sources.stored.keys() ^ (recorded.keys() - TRAINING_ONLY)
        if odd:
            raise UserError(f"Run {run} keeps the inputs it was trained with: see {odd.pop()}.")

        for name, now in self.sources.stored_identities().items():
            then = recorded[name]
            if now | _NO_OTHER_KIND == then | _NO_OTHER_KIND:
                continue
            if "imported" not in now or "imported" not in then:
                label = self.sources.stored[name].label
                raise UserError(f"Run {run} was trained on other {name} than these: {label}.")
            # The test images' features often come in a file of their own.
            warn(f"Run {run} was trained on another file. Both must be of one extractor.")
