"""The one training loop, for every model and phase."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.config.phases import Phase
from bench.device import autocast
from bench.errors import BenchError
from bench.layers import Captioner, Inputs
from bench.progress import progress_bar, say
from bench.storage.keys import derived_seed
from bench.training.checkpoints import Progress, copy_weights, load_resume, save_resume
from bench.training.objectives import Item, Objective
from bench.training.schedule import best_epoch, is_finished, learning_rate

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

    def run(self) -> Progress:
        """Train to the end, and leave the selected weights in the model."""
        trainable = [weight for weight in self.model.parameters() if weight.requires_grad]
        self._optimizer = _optimizer(self.phase, trainable)
        self._device = trainable[0].device
        self._progress = progress = self._resume()
        self._saved_at = self._counted_at = time.monotonic()
        while not is_finished(self.phase, len(progress.history), progress.val_ciders):
            epoch = len(progress.history) + 1
            steps = self._train_epoch(epoch)
            self._finish_epoch(epoch, steps)
        if progress.best_weights is not None:
            self.model.load_state_dict(progress.best_weights)
        return progress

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
        loader = self.load([[item.image for item in items] for items in left])
        # The bar spans the phase, so its time left runs to the epoch cap.
        label = f"{self.label} epoch {epoch}/{self.phase.epochs}"
        before = (epoch - 1) * steps
        with progress_bar(label, self.phase.epochs * steps, "step", before + progress.step) as bar:
            for items, inputs in zip(left, loader, strict=True):
                self._step(inputs, items, epoch, steps)
                bar.update()
                if time.monotonic() - self._saved_at >= SAVE_EVERY_SECONDS:
                    self._save()
        return steps

    def _step(self, inputs: Inputs, items: Sequence[Item], epoch: int, steps: int) -> None:
        progress, optimizer = self._progress, self._optimizer
        step = (epoch - 1) * steps + progress.step + 1
        torch.manual_seed(derived_seed(self.seed, "step", step))
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(self.phase, epoch, step)
        with autocast(self._device):
            loss, figures = self.objective(self.model, inputs, items, (step - 1) / steps)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        weights = optimizer.param_groups[0]["params"]
        norm = torch.nn.utils.get_total_norm([w.grad for w in weights if w.grad is not None])
        if not (loss.isfinite() & norm.isfinite()):
            raise BenchError(
                f"{self.label} diverged in epoch {epoch}, step {progress.step + 1}: the loss is "
                f"{loss.item():.3g} and its gradient's norm {norm.item():.3g}. The last good "
                "checkpoint is kept. Try a lower learning rate."
            )
        if self.phase.clip_norm:
            torch.nn.utils.clip_grads_with_norm_(weights, self.phase.clip_norm, norm)
        if self.phase.clip_value:
            torch.nn.utils.clip_grad_value_(weights, self.phase.clip_value, foreach=True)
        optimizer.step()
        progress.step += 1
        for name, value in figures.items():
            progress.sums[name] = progress.sums.get(name, 0.0) + value.item()

    def _finish_epoch(self, epoch: int, steps: int) -> None:
        progress = self._progress
        figures = {name: total / steps for name, total in progress.sums.items()}
        figures["lr"] = self._optimizer.param_groups[0]["lr"]
        if not self.phase.pretraining:
            figures["val_cider"] = self.validate()
        progress.history.append(figures)
        progress.step, progress.sums = 0, {}
        if self.phase.select == "best" and best_epoch(progress.val_ciders) == epoch:
            progress.best_weights = copy_weights(self.model)
        self._save()
        say(f"{self.label} {describe_epoch(epoch, figures)}")

    def _save(self) -> None:
        now = time.monotonic()
        self._progress.seconds += now - self._counted_at
        save_resume(self.resume_file, self.model, self._optimizer, self._progress)
        self._counted_at, self._saved_at = now, time.monotonic()


def _optimizer(phase: Phase, weights: list[torch.nn.Parameter]) -> torch.optim.Optimizer:
    if phase.optimizer == "radam":
        return torch.optim.RAdam(weights, phase.lr, phase.betas, phase.epsilon, foreach=True)
    return torch.optim.Adam(weights, phase.lr, phase.betas, phase.epsilon, fused=True)


def describe_epoch(epoch: int, figures: dict[str, float]) -> str:
    return f"epoch {epoch}: " + ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
