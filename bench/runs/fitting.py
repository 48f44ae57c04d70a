"""Training a planned run, phase by phase, into the store."""

from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

import torch

from bench.config.settings import DecodeSettings
from bench.data.vocabulary import Vocabulary
from bench.decoding.captioning import Member, caption_rows
from bench.device import default_device
from bench.layers import Captioner
from bench.registry import Models
from bench.runs.environment import environment
from bench.runs.plan import Plan
from bench.runs.records import WEIGHTS, Checkpoint, Run, document_path, once
from bench.scoring.metrics import cider
from bench.storage.files import write_text
from bench.storage.keys import derived_seed
from bench.storage.store import Store
from bench.training.checkpoints import load_weights, save_weights
from bench.training.loop import Trainer, describe_epoch
from bench.training.objectives import TrainingText, objective_for
from bench.training.schedule import best_epoch


def is_trained(plan: Plan, store: Store) -> bool:
    last = plan.checkpoints[plan.spec.settings.stage]
    return document_path(store, "checkpoints", last).exists()


def fit(plan: Plan, models: Models, store: Store) -> Run:
    """Train the phases that the store lacks, and record the run."""
    parent = None
    for name, key in plan.checkpoints.items():
        once(store, "checkpoints", key, partial(_train_phase, plan, name, parent, models))
        for file in store.scratch("resume").glob(f"{key}.*"):
            file.unlink(missing_ok=True)
        parent = key
    spec = plan.spec
    run = Run(
        id=plan.id,
        model=spec.model,
        profile=spec.profile,
        settings=spec.settings,
        departures=spec.departures,
        code=plan.code,
        revisions=plan.revisions(),
        data=plan.dataset.key,
        checkpoints=plan.checkpoints,
        predictions=plan.predictions,
        scores=plan.scores,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        environment=environment(),
    )
    once(store, "runs", run.id, lambda: run)
    return run


def _train_phase(plan: Plan, name: str, parent: str | None, models: Models) -> Checkpoint:
    return _PhaseJob(plan, name, models, plan.store).train(parent)


class _PhaseJob:
    def __init__(self, plan: Plan, name: str, models: Models, store: Store) -> None:
        self.plan, self.name, self.models, self.store = plan, name, models, store
        self.settings = plan.spec.settings
        self.phase = self.settings.phases[name]
        self.device = default_device()
        self.val_rows = plan.dataset.captioned_rows("val")
        self.reader = plan.sources.reader(plan.dataset, plan.train_rows + self.val_rows)
        self.widths = plan.sources.widths(self.reader, plan.train_rows[0])

    @cached_property
    def text(self) -> TrainingText:
        references = self.plan.dataset.references(self.plan.train_rows)
        captions = (caption for texts in references for caption in texts)
        vocabulary = Vocabulary.from_captions(captions, self.settings.vocabulary.min_count)
        extra = {name: s.by_caption() for name, s in self.plan.sources.per_caption.items()}
        return TrainingText(references, vocabulary, self.settings.vocabulary.max_words, extra)

    def train(self, parent: str | None) -> Checkpoint:
        plan, key, rows = self.plan, self.plan.checkpoints[self.name], self.plan.train_rows
        model = self._model(parent)
        resume_file = self.store.scratch("resume") / f"{key}.pt"
        progress = Trainer(
            label=f"{plan.spec.model} {plan.id[:8]} {self.name}",
            model=model,
            phase=self.phase,
            objective=objective_for(self.name, self.phase, self.text),
            load=lambda batches: self.reader.batches(
                [[rows[image] for image in batch] for batch in batches], self.device
            ),
            validate=lambda: self._validate(model),
            seed=derived_seed(self.settings.seed, self.name),
            resume_file=resume_file,
        ).run()

        folder, epochs = self.store.folder("checkpoints", key), progress.history
        save_weights(model, folder / WEIGHTS)
        lines = (f"{describe_epoch(*epoch)}\n" for epoch in enumerate(epochs, 1))
        write_text(folder / "log.txt", "".join(lines))
        best = self.phase.select == "best"
        return Checkpoint(
            phase=self.name,
            vocabulary=self.text.vocabulary.words,
            widths=self.widths,
            sources=plan.sources.identities(),
            history=epochs,
            selected_epoch=best_epoch(progress.val_ciders) if best else len(epochs),
            seconds=progress.seconds,
            environment=environment(),
        )

    def _model(self, parent: str | None) -> Captioner[Any]:
        spec = self.plan.spec
        torch.manual_seed(derived_seed(self.settings.seed, "weights"))
        context = self.plan.sources.context(len(self.text.vocabulary), self.widths, parent is None)
        model = self.models.build(spec.model, spec.model_settings, context)
        if parent is not None:
            load_weights(model, self.store.folder("checkpoints", parent) / WEIGHTS)
        return model.to(self.device)

    def _validate(self, model: Captioner[Any]) -> float:
        decode = DecodeSettings(
            beam=self.phase.val_beam, batch_images=self.settings.decode.batch_images
        )
        members, text = [Member(model, self.reader)], self.text
        captions, _ = caption_rows(members, self.val_rows, text.vocabulary, decode, text.max_words)
        return cider(captions, self.plan.dataset.references(self.val_rows))
