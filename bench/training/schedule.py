"""Learning rates and stopping rules."""

from collections.abc import Sequence
from math import sqrt

from bench.config.phases import Phase


def learning_rate(phase: Phase, epoch: int, step: int) -> float:
    """Epochs and steps count from 1, and steps run on through the phase."""
    reached = [(first, factor) for first, factor in phase.decay if first <= epoch]
    rate = phase.lr * (max(reached)[1] if reached else 1)
    if phase.decay_every:
        epochs, factor = phase.decay_every
        rate *= factor ** ((epoch - 1) // epochs)
    if phase.inverse_sqrt and step > phase.warmup_steps:
        rate *= sqrt(phase.warmup_steps / step)
    for position, warmup in ((epoch, phase.warmup_epochs), (step, phase.warmup_steps)):
        if position < warmup:
            rate *= position / warmup
    return rate


def best_epoch(val_ciders: Sequence[float]) -> int:
    """The first epoch with the highest score: a tie is no new best."""
    return val_ciders.index(max(val_ciders)) + 1


def is_finished(phase: Phase, epochs: int, val_ciders: Sequence[float]) -> bool:
    """At the epoch cap, or after `patience` epochs with no new best."""
    if epochs and phase.patience and epochs - best_epoch(val_ciders) >= phase.patience:
        return True
    return epochs >= phase.epochs
