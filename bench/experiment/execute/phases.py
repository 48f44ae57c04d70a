"""Training one phase of a run: its model, its data and its checkpoint."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from bench.config.settings import DecodeSettings, PassSettings, Precision, ScstPhase, XePhase
from bench.data.vocabulary import Vocabulary
from bench.decoding.captioning import Member, caption_rows
from bench.errors import UserError, first_few
from bench.experiment.inputs import RunInputs
from bench.features.inputs import InputReader
from bench.features.subwords import Subwords
from bench.launch import ranks
from bench.launch.device import default_device
from bench.launch.environment import environment
from bench.layers import Captioner, Inputs
from bench.layers.registry import build_model
from bench.metrics.cider import cider
from bench.metrics.ngrams import PreparedReferences, prepared
from bench.progress import say
from bench.store.files import write_text
from bench.store.keys import derived_seed, file_checksum
from bench.store.records import (
    Checkpoint,
    RunSpec,
    document_path,
    is_stored,
    load_checkpoint,
    resume_path,
    weights_of,
    weights_path,
)
from bench.store.removal import discard_results_of
from bench.store.workspace import Workspace
from bench.training.checkpoints import Progress, load_weights, save_weights, start_with_weights
from bench.training.loggers import LoggedPhase, Loggers, open_loggers
from bench.training.loop import Trainer, best_epoch, describe_epoch
from bench.training.objectives import (
    FurtherLoss,
    Objective,
    TrainingText,
    objective_for,
    start_at_word_frequencies,
)
from bench.training.reward import TextReward


@dataclass(frozen=True)
class PhaseSetup:
    """Everything that a phase's model and trainer are built from."""

    run: RunSpec
    name: str
    phase: XePhase | ScstPhase
    inputs: RunInputs
    reader: InputReader
    widths: dict[str, int]
    text: TrainingText

    def new_model(self, pretrained: bool) -> Captioner[Any]:
        """Return the model with its initial weights. `pretrained` loads those of its ViT."""
        settings = self.run.settings
        torch.manual_seed(derived_seed(settings.seed, "weights"))
        context = self.inputs.sources.context(self.text.vocabulary, self.widths, pretrained)
        model = build_model(self.inputs.entry, self.inputs.model_settings, context)
        if settings.vocabulary.prior:
            start_at_word_frequencies(model, self.text)
        return model.to(default_device())

    def trainer(
        self,
        model: Captioner[Any],
        resume_file: Path,
        before_epoch: Callable[[list[float]], None] = lambda val_ciders: None,
        open_loggers: Callable[[int], Loggers] = lambda first_step: Loggers(),
    ) -> Trainer:
        return Trainer(
            label=f"{self.run.model} {self.run.id[:8]} {self.name}",
            model=model,
            phase=self.phase,
            objective=self._objective(),
            load=self._load,
            validate=partial(self.cider, model, self.inputs.val_rows, self.phase.val_beam),
            seed=derived_seed(self.run.settings.seed, self.name),
            resume_file=resume_file,
            passes=self.run.settings,
            before_epoch=before_epoch,
            open_loggers=open_loggers,
        )

    def _objective(self) -> Objective:
        terms = self.inputs.terms[self.name]
        losses = [FurtherLoss(term.name, term.weight, term.build()) for term in terms.losses]
        others = [term for term in terms.rewards if term.name != "CIDEr"]
        rewards = [TextReward(term.name, term.weight, term.build()) for term in others]
        return objective_for(self.name, self.phase, self.text, losses, rewards)

    def cider(
        self, model: Captioner[Any], rows: list[int], beam: int, precision: Precision
    ) -> float:
        """Caption these images, and return their CIDEr."""
        decode = DecodeSettings(beam=beam, batch_images=self.run.settings.decode.batch_images)
        members = [Member(model, self.reader)]
        captions, _ = caption_rows(
            members,
            rows,
            self.text.vocabulary,
            decode,
            self.text.max_words,
            precision,
            with_diagnostics=False,
        )
        is_whole_split = rows == self.inputs.val_rows
        references = (
            self._val_references if is_whole_split else self.inputs.dataset.references(rows)
        )
        return cider([self.text.vocabulary.tokenized(each) for each in captions], references)

    @cached_property
    def _val_references(self) -> PreparedReferences:
        """Every epoch is validated against these, so their n-grams are counted once."""
        return prepared(self.inputs.dataset.references(self.inputs.val_rows))

    def _load(self, batches: Sequence[Sequence[int]]) -> Iterator[Inputs]:
        """The trainer numbers the training images from 0, and the reader takes manifest rows."""
        train_rows = self.inputs.train_rows
        rows = [[train_rows[image] for image in batch] for batch in batches]
        return self.reader.batches(rows, default_device())


def set_up_phase(
    run: RunSpec, name: str, inputs: RunInputs, reader: InputReader | None = None
) -> PhaseSetup:
    """Prepare a phase. Unless a reader is given, the features that are missing are extracted."""
    reader = reader or inputs.sources.reader(inputs.dataset, inputs.rows())
    widths = inputs.sources.widths(reader, inputs.train_rows[0])

    references = inputs.dataset.references(inputs.train_rows)
    vocabulary = _vocabulary(inputs, references)
    files = inputs.dataset.files
    photos = [files[row] for row in inputs.train_rows] if files else None
    extra = {key: source.by_caption() for key, source in inputs.sources.per_caption.items()}
    ids = [inputs.dataset.ids[row] for row in inputs.train_rows]
    max_words = run.settings.vocabulary.max_words
    text = TrainingText(references, vocabulary, max_words, extra, photos, ids)
    return PhaseSetup(run, name, run.settings.phases[name], inputs, reader, widths, text)


def _vocabulary(inputs: RunInputs, references: Sequence[Sequence[str]]) -> Vocabulary:
    """Return a tokenizer's subwords, the words of the run that it starts from, or else its own."""
    settings = inputs.settings.vocabulary
    subwords = Subwords(settings.tokenizer) if settings.tokenizer else None
    if inputs.start is None:
        captions = (caption for of_image in references for caption in of_image)
        return subwords or Vocabulary.from_captions(captions, settings.min_count)

    theirs = load_checkpoint(inputs.store, inputs.start.checkpoint)
    identities = inputs.sources.identities()
    if not theirs.has_weights:
        raise UserError(f"start_from names run {inputs.start.id}, which came without its weights.")
    if any(
        theirs.sources.get(name) != identities.get(name) for name in ("tokenizer", "language_model")
    ):
        raise UserError(f"Run {inputs.start.id} has another vocabulary.tokenizer. Give the same.")
    return subwords or Vocabulary(theirs.vocabulary)


def train_phase(
    setup: PhaseSetup, workspace: Workspace, before_epoch: Callable[[list[float]], None]
) -> None:
    """Train a phase, starting from the one before it, and store its checkpoint."""
    store = workspace.store
    keys = list(setup.run.checkpoints.values())
    key = setup.run.checkpoints[setup.name]
    earlier_keys = keys[: keys.index(key)]

    model = setup.new_model(pretrained=not earlier_keys)
    if earlier_keys:
        load_weights(model, weights_path(store, earlier_keys[-1]))
    elif setup.inputs.start:
        start = setup.inputs.start
        fresh = start_with_weights(model, weights_path(store, start.checkpoint), start.id)
        if fresh:
            say(f"Run {start.id} lacks {first_few(fresh, 3)}, which start as in a new run.")
    loggers = partial(_open_loggers, setup, workspace)
    progress = setup.trainer(model, resume_path(store, key), before_epoch, loggers).run()

    if ranks.leading():
        # A record that came without its weights must not be taken for that of the new ones.
        earlier = weights_of(store, [key]) if is_stored(store, "checkpoints", key) else []
        document_path(store, "checkpoints", key).unlink(missing_ok=True)
        save_weights(model, weights_path(store, key))
        checksum = file_checksum(weights_path(store, key))
        if earlier != [checksum]:
            discard_results_of(store, key)
        log = [describe_epoch(number, epoch) for number, epoch in enumerate(progress.history, 1)]
        write_text(store.folder("checkpoints", key) / "log.txt", "\n".join(log) + "\n")
        # The document comes last, because it marks the checkpoint as finished.
        _checkpoint(setup, progress, checksum).save(document_path(store, "checkpoints", key))


def _open_loggers(setup: PhaseSetup, workspace: Workspace, first_step: int) -> Loggers:
    if not ranks.leading():
        return Loggers()
    run = setup.run
    phase = LoggedPhase(
        run=run.id,
        model=run.model,
        phase=setup.name,
        settings=run.settings.flat(),
        folder=workspace.root / "logs" / run.profile / f"{run.model}-{run.id[:8]}" / setup.name,
        first_step=first_step,
    )
    return open_loggers(phase, workspace.root, workspace.params.tensorboard)


def _checkpoint(setup: PhaseSetup, progress: Progress, checksum: str) -> Checkpoint:
    selected_epoch = len(progress.history)
    if setup.phase.select == "best":
        selected_epoch = best_epoch(progress.val_ciders)
    how_computed = setup.run.settings.model_dump(include=set(PassSettings.model_fields))
    how_computed["precision"] = progress.precision
    how_computed["feature_precision"] = setup.inputs.sources.precisions(setup.inputs.dataset)
    return Checkpoint(
        phase=setup.name,
        vocabulary=setup.text.vocabulary.words,
        widths=setup.widths,
        sources=setup.inputs.sources.identities(),
        history=progress.history,
        selected_epoch=selected_epoch,
        seconds=progress.seconds,
        environment=environment() | how_computed,
        checksum=checksum,
    )
