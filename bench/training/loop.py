"""The one training loop, for every model and phase."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench import ranks, stopping
from bench.config.phases import Phase
from bench.config.settings import PassSettings
from bench.layers import Captioner, Inputs
from bench.progress import progress_bar, say
from bench.storage.keys import derived_seed
from bench.training.blocks import prepare_blocks
from bench.training.checkpoints import Progress, copy_weights, load_resume, save_resume
from bench.training.gradients import Gradients
from bench.training.objectives import Item, Objective
from bench.training.schedule import best_epoch, is_finished, learning_rate
from bench.training.tally import Tally

SAVE_EVERY_SECONDS = 300.0


@dataclass
class Trainer:
    """Trains one phase. The order of batches derives from the seed and epoch, and dropout and
    sampling from the seed and step, so a resumed phase repeats an uninterrupted one exactly."""

    label: str
    model: Captioner[Any]
    phase: Phase
    objective: Objective
    load: Callable[[Sequence[Sequence[int]]], Iterator[Inputs]]
    """The inputs of each batch of training images."""
    validate: Callable[[], float]
    """The model's validation CIDEr, as it is now."""
    seed: int
    resume_file: Path
    passes: PassSettings = field(default_factory=PassSettings)
    before_epoch: Callable[[list[float]], None] = lambda val_ciders: None
    """It may raise, which ends the training and keeps the state."""

    def __post_init__(self) -> None:
        trainable = [weight for weight in self.model.parameters() if weight.requires_grad]
        self._optimizer = _optimizer(self.phase, trainable)
        prepare_blocks(self.model, self.passes)
        self._gradients = Gradients(self.model, self.objective, self.passes.micro_batch)
        self._tally = Tally(self.label, self._gradients.device)
        self._progress = Progress()

    def run(self) -> Progress:
        """Train to the end, and leave the selected weights in the model."""
        self._progress = progress = self._resume()
        self._saved_at = self._counted_at = time.monotonic()
        with stopping.deferred():
            while not is_finished(self.phase, len(progress.history), progress.val_ciders):
                self.before_epoch(progress.val_ciders)
                epoch = len(progress.history) + 1
                self._finish_epoch(epoch, self._train_epoch(epoch))
        if progress.best_weights is not None:
            self.model.load_state_dict(progress.best_weights)
        return progress

    def take_steps(self, batches: Sequence[Sequence[Item]], untimed: int = 0) -> float:
        """For measuring: it saves nothing. Returns the seconds of a step after the first few."""
        loader = self.load(self._gradients.images(batches))
        for number, items in enumerate(batches):
            if number == untimed:
                start = time.perf_counter()
            self._step(loader, items, 1, number + 1, 0.0)
            if self._tally.due or number + 1 in (untimed, len(batches)):
                self._tally.read(self._progress)
        return (time.perf_counter() - start) / (len(batches) - untimed)

    def time_epoch(self, steps: int, untimed: int = 1) -> float:
        """Seconds, projected from so many steps after those that warm up."""
        batches = self.objective.batches(np.random.default_rng(0))
        timed = [batches[step % max(1, len(batches) - 1)] for step in range(untimed + steps)]
        return self.take_steps(timed, untimed) * len(batches)

    def _resume(self) -> Progress:
        if not self.resume_file.exists():
            return Progress()
        progress = load_resume(self.resume_file, self.model, self._optimizer)
        say(f"{self.label}: resuming after {len(progress.history)} epochs, {progress.step} steps.")
        return progress

    def _train_epoch(self, epoch: int) -> int:
        progress = self._progress
        batches = self.objective.batches(np.random.default_rng(derived_seed(self.seed, epoch)))
        steps, left = len(batches), batches[progress.step :]
        loader = self.load(self._gradients.images(left))
        # The bar spans the phase, so its time left runs to the epoch cap.
        label = f"{self.label} epoch {epoch}/{self.phase.epochs}"
        before = (epoch - 1) * steps
        with progress_bar(label, self.phase.epochs * steps, "step", before + progress.step) as bar:
            for done, items in enumerate(left, before + progress.step):
                self._step(loader, items, epoch, done + 1, done / steps)
                bar.update()
                if self._tally.due or items is left[-1]:
                    self._take_stock()
        return steps

    def _step(
        self, loader: Iterator[Inputs], items: Sequence[Item], epoch: int, step: int, epochs: float
    ) -> None:
        """The phase's `step`, which starts `epochs` into it. It reads nothing from the device."""
        optimizer = self._optimizer
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(self.phase, epoch, step)
        optimizer.zero_grad()
        seed = derived_seed(self.seed, "step", step)
        loss, figures = self._gradients.accumulate(items, loader, epochs, seed)
        weights = optimizer.param_groups[0]["params"]
        norm = torch.nn.utils.get_total_norm([w.grad for w in weights if w.grad is not None])
        if self.phase.clip_norm:
            torch.nn.utils.clip_grads_with_norm_(weights, self.phase.clip_norm, norm)
        if self.phase.clip_value:
            torch.nn.utils.clip_grad_value_(weights, self.phase.clip_value)
        optimizer.step()
        self._tally.add(loss, norm, figures)

    def _take_stock(self) -> None:
        stop = self._tally.read(self._progress)
        if stop or time.monotonic() - self._saved_at >= SAVE_EVERY_SECONDS:
            self._save()
        if stop:
            ranks.gathered(None)  # or a rank's exit could get the saving one killed
            raise stopping.Stopped

    def _finish_epoch(self, epoch: int, steps: int) -> None:
        progress = self._progress
        figures = {name: total / steps for name, total in progress.sums.items()}
        figures["lr"] = self._optimizer.param_groups[0]["lr"]
        if not self.phase.pretraining:
            try:
                with stopping.deferred(False):
                    figures["val_cider"] = self.validate()
            except BaseException:
                self._save()  # the epoch's steps are done, whatever stopped its validation
                raise
        progress.history.append(figures)
        progress.step, progress.sums = 0, {}
        if self.phase.select == "best" and best_epoch(progress.val_ciders) == epoch:
            progress.best_weights = copy_weights(self.model)
        self._save()
        say(f"{self.label} {describe_epoch(epoch, figures)}")

    def _save(self) -> None:
        now = time.monotonic()
        self._progress.seconds += now - self._counted_at
        if ranks.leading():
            save_resume(self.resume_file, self.model, self._optimizer, self._progress)
        self._counted_at, self._saved_at = now, time.monotonic()


def _optimizer(phase: Phase, weights: list[torch.nn.Parameter]) -> torch.optim.Optimizer:
    if phase.optimizer == "radam":
        return torch.optim.RAdam(weights, phase.lr, phase.betas, phase.epsilon, foreach=True)
    return torch.optim.Adam(weights, phase.lr, phase.betas, phase.epsilon, fused=True)


def describe_epoch(epoch: int, figures: dict[str, float]) -> str:
    return f"epoch {epoch}: " + ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
