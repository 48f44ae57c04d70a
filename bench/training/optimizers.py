"""A phase's optimizer, and its learning rate at each step."""

from math import cos, pi, sqrt
from typing import Any

import torch
from torch import nn

from bench.config.settings import Phase
from bench.training.encoder import encoders_of


def build_optimizer(phase: Phase, model: nn.Module) -> torch.optim.Optimizer:
    """Return the optimizer of a model's trainable weights. Its first group has the phase's rate."""
    of_encoder = {weight for encoder in encoders_of(model) for weight in encoder.parameters()}
    groups: dict[tuple[bool, bool], list[nn.Parameter]] = {}
    for weight in model.parameters():
        if weight.requires_grad:
            has_own_rate = phase.encoder_lr is not None and weight in of_encoder
            decays = phase.weight_decay > 0 and weight.ndim > 1  # norms and biases have one axis
            groups.setdefault((has_own_rate, decays), []).append(weight)

    listed: list[dict[str, Any]] = []
    for (has_own_rate, decays), weights in sorted(groups.items(), key=lambda group: group[0]):
        share = phase.encoder_lr / phase.lr if phase.encoder_lr and has_own_rate else 1.0
        listed.append(
            {"params": weights, "share": share, "weight_decay": decays * phase.weight_decay}
        )

    if phase.optimizer == "radam":
        return torch.optim.RAdam(listed, phase.lr, phase.betas, phase.epsilon, foreach=True)
    kind = torch.optim.AdamW if phase.optimizer == "adamw" else torch.optim.Adam
    return kind(listed, phase.lr, phase.betas, phase.epsilon, fused=True)


def set_rate(optimizer: torch.optim.Optimizer, rate: float) -> None:
    """Give each group its share of the phase's rate."""
    for group in optimizer.param_groups:
        group["lr"] = rate * group.get("share", 1.0)  # a release's resume file has no shares


def warm_steps(phase: Phase, steps_per_epoch: int) -> int:
    return max(phase.warmup_steps, phase.warmup_epochs * steps_per_epoch)


def learning_rate(phase: Phase, epoch: int, step: int, steps_per_epoch: int) -> float:
    """Return the learning rate of a step. Epochs and steps count from 1 through the phase."""
    rate = phase.lr
    if phase.schedule == "cosine":
        warm = warm_steps(phase, steps_per_epoch)
        left = max(1, phase.epochs * steps_per_epoch - warm)
        rate *= (1 + cos(pi * max(0, step - 1 - warm) / left)) / 2
    else:
        # Of the listed decays, only the latest that has begun applies.
        begun = [(first, factor) for first, factor in phase.decay if first <= epoch]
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
