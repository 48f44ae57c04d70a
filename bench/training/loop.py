"""The one training loop, for every model and phase, with its stopping rules."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.config.settings import PassSettings, Phase, Precision
from bench.launch import ranks, stopping
from bench.launch.device import choose_precision
from bench.layers import Captioner, Inputs
from bench.progress import progress_bar, say, warn
from bench.store.keys import derived_seed
from bench.training.checkpoints import Progress, copy_weights, load_resume, save_resume
from bench.training.encoder import WATCHED_PHOTOS, TrainedEncoder, encoders_of, is_watched
from bench.training.gradients import Gradients, OnStep, Tally, prepare_blocks
from bench.training.loggers import Loggers
from bench.training.objectives import Item, Objective
from bench.training.optimizers import build_optimizer, learning_rate, set_rate, warm_steps

SAVE_EVERY_SECONDS = 300.0


@dataclass
class Trainer:
    """Trains a model for one phase.

    The order of batches derives from the seed and the epoch, and dropout and sampling from the
    seed and the step. So a resumed phase repeats an uninterrupted one exactly.
    """

    label: str
    model: Captioner[Any]
    phase: Phase
    objective: Objective
    load: Callable[[Sequence[Sequence[int]]], Iterator[Inputs]]
    """Yields the inputs of each batch of training images."""
    validate: Callable[[Precision], float]
    """Returns the validation CIDEr of the model as it is now, decoded in this precision."""
    seed: int
    resume_file: Path
    passes: PassSettings = field(default_factory=PassSettings)
    before_epoch: Callable[[list[float]], None] = lambda val_ciders: None
    """Is given the validation CIDErs so far. If it raises, training ends and the state is kept."""
    open_loggers: Callable[[int], Loggers] = lambda first_step: Loggers()

    def __post_init__(self) -> None:
        self._weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self._optimizer = build_optimizer(self.phase, self.model)
        prepare_blocks(self.model, self.passes)
        self._gradients = Gradients(
            self.model, self.objective, self.passes.micro_batch, self.phase.augment
        )
        self._tally = Tally(self.label, self._gradients.device)
        self._precision = choose_precision(self.passes.precision, self._gradients.device)
        batches = self.objective.batches(np.random.default_rng(0))
        self._steps_per_epoch = len(batches)

        self._encoders = []
        for encoder in encoders_of(self.model):
            images = sorted({item.image for batch in batches for item in batch})[:WATCHED_PHOTOS]
            (inputs,) = self.load([images])
            self._encoders.append(TrainedEncoder(encoder, inputs["pixels"].values))

    def run(self) -> Progress:
        """Train to the end of the phase, and leave the selected weights in the model."""
        spreads = [encoder.spread() for encoder in self._encoders]  # before any weights resume
        progress = self._resume()
        steps_per_epoch = self._steps_per_epoch
        steps = self.phase.epochs * steps_per_epoch
        if self.phase.schedule == "cosine" and warm_steps(self.phase, steps_per_epoch) >= steps:
            warn(f"{self.label} warms up for all its {steps:,} steps, so the cosine never begins.")
        loggers = self.open_loggers(len(progress.history) * steps_per_epoch + progress.step + 1)
        log_step = partial(self._log_step, loggers, progress, steps_per_epoch)
        saver = _Saver(self.resume_file, self.model, self._optimizer, loggers)

        # A signal is only noted here. Training stops at the next point that it can resume from.
        with stopping.deferred(), closing(loggers):
            while not is_finished(self.phase, len(progress.history), progress.val_ciders):
                self.before_epoch(progress.val_ciders)
                epoch = len(progress.history) + 1
                rng = np.random.default_rng(derived_seed(self.seed, epoch))
                batches = self.objective.batches(rng)
                for encoder in self._encoders:
                    encoder.hold(epoch <= self.phase.frozen_epochs)
                # A resumed epoch skips the batches that it has learned.
                remaining = batches[progress.step :]
                loader = self.load(self._gradients.images(remaining))

                # Steps count through the whole phase. So does the bar, whose time left therefore
                # runs to the last epoch allowed.
                step = (epoch - 1) * steps_per_epoch + progress.step
                title = f"{self.label} epoch {epoch}/{self.phase.epochs}"
                with progress_bar(title, self.phase.epochs * steps_per_epoch, "step", step) as bar:
                    for batch in remaining:
                        epochs_done = step / steps_per_epoch
                        step += 1
                        self._train_step(batch, loader, epoch, step, epochs_done)
                        bar.update()
                        is_last = step == epoch * steps_per_epoch
                        if is_last or is_watched(step):
                            for encoder, at_first in zip(self._encoders, spreads, strict=True):
                                encoder.check(at_first, f"{self.label}, step {step}")
                        if is_last or self._tally.due:
                            self._read_and_save(progress, saver, log_step)
                self._finish_epoch(epoch, steps_per_epoch, progress, saver, loggers)

        if progress.best_weights is not None:
            self.model.load_state_dict(progress.best_weights)
        return progress

    def _resume(self) -> Progress:
        """Restore the model and optimizer of an interrupted phase, and return how far it came."""
        if not self.resume_file.exists():
            return Progress(precision=self._precision)
        progress = load_resume(self.resume_file, self.model, self._optimizer)
        say(f"{self.label}: resuming after {len(progress.history)} epochs, {progress.step} steps.")

        if progress.precision is None:  # the first release used bf16 on a GPU only
            device = self._gradients.device
            on_cpu = device.type == "cpu"
            progress.precision = "float32" if on_cpu else choose_precision("auto", device)
        if progress.precision != self._precision:
            say(f"{self.label}: going on in {progress.precision}, as it began.")
            self._precision = progress.precision
        return progress

    def _train_step(
        self,
        batch: Sequence[Item],
        loader: Iterator[Inputs],
        epoch: int,
        step: int,
        epochs_done: float,
    ) -> None:
        """Update the weights with one batch. `epoch` and `step` count from 1 through the phase.

        The loss stays on the device until the tally is read, so that a GPU is not waited for.
        """
        set_rate(self._optimizer, learning_rate(self.phase, epoch, step, self._steps_per_epoch))
        self._optimizer.zero_grad()
        seed = derived_seed(self.seed, "step", step)
        loss, statistics = self._gradients.accumulate(
            batch, loader, epochs_done, seed, self._precision
        )

        # The norm is taken even without clipping, because it reveals a divergence.
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients)
        if self.phase.clip_norm:
            torch.nn.utils.clip_grads_with_norm_(self._weights, self.phase.clip_norm, norm)
        if self.phase.clip_value:
            torch.nn.utils.clip_grad_value_(self._weights, self.phase.clip_value)

        self._optimizer.step()
        self._tally.add(loss, norm, statistics)

    def _log_step(
        self, loggers: Loggers, progress: Progress, steps_per_epoch: int, figures: dict[str, float]
    ) -> None:
        """Log the step that `progress` has just counted."""
        epoch = len(progress.history) + 1
        step = (epoch - 1) * steps_per_epoch + progress.step
        loggers.log(step, figures | {"lr": learning_rate(self.phase, epoch, step, steps_per_epoch)})

    def _read_and_save(self, progress: Progress, saver: "_Saver", log_step: OnStep) -> None:
        """Count the latest steps in `progress`, save if that is due, and stop if a signal came."""
        stop_requested = self._tally.read(progress, log_step)
        if stop_requested or saver.due:
            saver.save(progress)
        if stop_requested:
            # Wait for all ranks, or the exit of one could get the one that saves killed.
            ranks.gathered(None)
            raise stopping.Stopped

    def _finish_epoch(
        self, epoch: int, steps: int, progress: Progress, saver: "_Saver", loggers: Loggers
    ) -> None:
        """Validate the model, add the epoch to `progress`, and save."""
        summary = {name: total / steps for name, total in progress.sums.items()}
        summary["lr"] = self._optimizer.param_groups[0]["lr"]

        if not self.phase.pretraining:
            try:
                # Validation can be repeated, so a signal may cut it short.
                with stopping.deferred(False):
                    summary["val_cider"] = self.validate(self._precision)
            except BaseException:
                saver.save(progress)  # The epoch's steps are done, whatever stopped validation.
                raise
            loggers.log(epoch * steps, {"val_cider": summary["val_cider"]})

        progress.history.append(summary)
        progress.step = 0
        progress.sums = {}
        if self.phase.select == "best" and best_epoch(progress.val_ciders) == epoch:
            progress.best_weights = copy_weights(self.model)
        saver.save(progress)
        say(f"{self.label} {describe_epoch(epoch, summary)}")

    def take_steps(self, batches: Sequence[Sequence[Item]], untimed: int = 0) -> float:
        """Train on the batches without saving, and return the mean seconds of a step.

        The first `untimed` steps warm up, and do not count.
        """
        progress = Progress()
        loader = self.load(self._gradients.images(batches))
        start = time.perf_counter()
        for step, batch in enumerate(batches, 1):
            self._train_step(batch, loader, epoch=1, step=step, epochs_done=0.0)
            # A read waits for the device, so there is one at each end of the timed steps.
            if self._tally.due or step in (untimed, len(batches)):
                self._tally.read(progress)
            if step == untimed:
                start = time.perf_counter()
        seconds = time.perf_counter() - start
        return seconds / (len(batches) - untimed)

    def time_epoch(self, steps: int) -> float:
        """Estimate the seconds of an epoch from `steps` steps, after one that warms up."""
        batches = self.objective.batches(np.random.default_rng(0))
        full_batches = batches[:-1] or batches  # The last one may be short.
        chosen = list(islice(cycle(full_batches), 1 + steps))
        return self.take_steps(chosen, untimed=1) * len(batches)


class _Saver:
    """Writes a phase's resume file, and keeps the time that the phase has taken up to date."""

    def __init__(
        self, path: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer, loggers: Loggers
    ) -> None:
        self._loggers = loggers
        self._path = path
        self._model = model
        self._optimizer = optimizer
        # Writing counts as time taken, but not toward the wait for the next save.
        self._counted_until = time.monotonic()
        self._saved_at = self._counted_until

    @property
    def due(self) -> bool:
        """Whether the last save is long enough ago for another."""
        return time.monotonic() - self._saved_at >= SAVE_EVERY_SECONDS

    def save(self, progress: Progress) -> None:
        """Add the time since the last save to `progress`. The leading rank writes the file."""
        now = time.monotonic()
        progress.seconds += now - self._counted_until
        self._counted_until = now
        if ranks.leading():
            self._loggers.flush()  # first, so that a kill leaves no gap in a curve
            save_resume(self._path, self._model, self._optimizer, progress)
        self._saved_at = time.monotonic()


def describe_epoch(epoch: int, figures: dict[str, float]) -> str:
    """Return an epoch's line in the log, such as `epoch 2: xe 2.24, lr 0.003`."""
    values = ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
    return f"epoch {epoch}: {values}"


def best_epoch(val_ciders: Sequence[float]) -> int:
    """Return the first epoch with the highest score, counted from 1. A tie is no new best."""
    return val_ciders.index(max(val_ciders)) + 1


def is_finished(phase: Phase, epochs: int, val_ciders: Sequence[float]) -> bool:
    """Tell whether a phase has reached its last epoch, or `patience` epochs with no new best."""
    if epochs and phase.patience:
        waited = epochs - max(best_epoch(val_ciders), phase.first_patient_epoch - 1)
        if waited >= phase.patience:
            return True
    return epochs >= phase.epochs
