"""One phase of a planned run: its model, its data and its checkpoint."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch

from bench import ranks
from bench.config.settings import DecodeSettings, PassSettings
from bench.data.vocabulary import Vocabulary
from bench.decoding.captioning import Member, caption_rows
from bench.device import default_device
from bench.features.inputs import InputReader
from bench.layers import Captioner
from bench.registry import Models
from bench.runs.attempts import resume_path
from bench.runs.environment import environment
from bench.runs.plan import Plan
from bench.runs.records import WEIGHTS, Checkpoint
from bench.scoring.metrics import cider
from bench.storage.files import write_text
from bench.storage.keys import derived_seed
from bench.training.checkpoints import load_weights, save_weights
from bench.training.loop import Trainer, describe_epoch
from bench.training.objectives import TrainingText, objective_for
from bench.training.prior import start_at_word_frequencies
from bench.training.schedule import best_epoch


class PhaseJob:
    def __init__(self, plan: Plan, name: str, models: Models, reader: InputReader) -> None:
        self.plan, self.name, self.models, self.reader = plan, name, models, reader
        self.settings, self.key = plan.spec.settings, plan.checkpoints[name]
        self.phase = self.settings.phases[name]
        self.device = default_device()
        self.widths = plan.sources.widths(reader, plan.train_rows[0])

    @cached_property
    def text(self) -> TrainingText:
        references = self.plan.dataset.references(self.plan.train_rows)
        captions = (caption for texts in references for caption in texts)
        vocabulary = Vocabulary.from_captions(captions, self.settings.vocabulary.min_count)
        extra = {name: s.by_caption() for name, s in self.plan.sources.per_caption.items()}
        return TrainingText(references, vocabulary, self.settings.vocabulary.max_words, extra)

    def train(self, parent: str | None, before_epoch: Callable[[list[float]], None]) -> Checkpoint:
        """From the checkpoint `parent`. This saves the weights, and the caller the document."""
        store, model = self.plan.store, self.model(pretrained=parent is None)
        if parent is not None:
            load_weights(model, store.folder("checkpoints", parent) / WEIGHTS)
        trainer = self.trainer(model)
        trainer.before_epoch = before_epoch
        progress = trainer.run()

        folder, epochs = store.folder("checkpoints", self.key), progress.history
        if ranks.leading():
            save_weights(model, folder / WEIGHTS)
            lines = (f"{describe_epoch(*epoch)}\n" for epoch in enumerate(epochs, 1))
            write_text(folder / "log.txt", "".join(lines))
        best = self.phase.select == "best"
        return Checkpoint(
            phase=self.name,
            vocabulary=self.text.vocabulary.words,
            widths=self.widths,
            sources=self.plan.sources.identities(),
            history=epochs,
            selected_epoch=best_epoch(progress.val_ciders) if best else len(epochs),
            seconds=progress.seconds,
            environment=environment()
            | self.settings.model_dump(include=set(PassSettings.model_fields)),
        )

    def model(self, pretrained: bool) -> Captioner[Any]:
        spec = self.plan.spec
        torch.manual_seed(derived_seed(self.settings.seed, "weights"))
        context = self.plan.sources.context(len(self.text.vocabulary), self.widths, pretrained)
        model = self.models.build(spec.model, spec.model_settings, context)
        if self.settings.vocabulary.prior:
            start_at_word_frequencies(model, self.text)
        return model.to(self.device)

    def trainer(self, model: Captioner[Any]) -> Trainer:
        plan, rows = self.plan, self.plan.train_rows
        return Trainer(
            label=f"{plan.spec.model} {plan.id[:8]} {self.name}",
            model=model,
            phase=self.phase,
            objective=objective_for(self.name, self.phase, self.text),
            load=lambda batches: self.reader.batches(
                [[rows[image] for image in batch] for batch in batches], self.device
            ),
            validate=lambda: self.cider(model, plan.val_rows, self.phase.val_beam),
            seed=derived_seed(self.settings.seed, self.name),
            resume_file=resume_path(plan.store, self.key),
            passes=self.settings,
        )

    def cider(self, model: Captioner[Any], rows: Sequence[int], beam: int) -> float:
        decode = DecodeSettings(beam=beam, batch_images=self.settings.decode.batch_images)
        members, text = [Member(model, self.reader)], self.text
        captions, _ = caption_rows(members, rows, text.vocabulary, decode, text.max_words)
        return cider(captions, self.plan.dataset.references(list(rows)))
