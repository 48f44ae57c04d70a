"""Learning rates and stopping rules."""

from collections.abc import Sequence
from math import sqrt

from bench.config.settings import Phase


def learning_rate(phase: Phase, epoch: int, step: int) -> float:
    """Return the learning rate of a step. Epochs and steps count from 1 through the phase."""
    rate = phase.lr

    # Of the listed decays, only the latest that has begun applies.
    begun = [(first_epoch, factor) for first_epoch, factor in phase.decay if first_epoch <= epoch]
    if begun:
        _, factor = max(begun)
        rate *= factor
    if phase.decay_every:
        interval, factor = phase.decay_every
        rate *= factor ** ((epoch - 1) // interval)
    if phase.inverse_sqrt and step > phase.warmup_steps:
        rate *= sqrt(phase.warmup_steps / step)

    if epoch < phase.warmup_epochs:
        rate *= epoch / phase.warmup_epochs
    if step < phase.warmup_steps:
        rate *= step / phase.warmup_steps
    return rate


def best_epoch(val_ciders: Sequence[float]) -> int:
    """Return the first epoch with the highest score, counted from 1. A tie is no new best."""
    return val_ciders.index(max(val_ciders)) + 1


def is_finished(phase: Phase, epochs: int, val_ciders: Sequence[float]) -> bool:
    """Tell whether a phase has reached its last epoch, or `patience` epochs with no new best."""
    if epochs and phase.patience:
        epochs_since_best = epochs - best_epoch(val_ciders)
        if epochs_since_best >= phase.patience:
            return True
    return epochs >= phase.epochs
