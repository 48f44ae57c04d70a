"""The processes that share one run, as `torchrun` or Slurm starts them. Usually there is one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from bench import progress
from bench.errors import UserError

_PATIENCE = timedelta(days=7)
"""A rank may wait for features, or for a run that another command holds. A dead one is noticed."""

T = TypeVar("T")


def launched() -> bool:
    return "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", "1")) > 1


@contextmanager
def joined() -> Iterator[None]:
    """Join the other ranks, if there are any. Only the first one reports progress."""
    if not launched():
        yield
        return
    if cuda := torch.cuda.is_available():
        if (card := int(os.environ["LOCAL_RANK"])) >= (cards := torch.cuda.device_count()):
            raise UserError(f"This node has more ranks than its {cards} GPUs.")
        torch.cuda.set_device(card)
    distributed.init_process_group("cpu:gloo,cuda:nccl" if cuda else "gloo", timeout=_PATIENCE)
    progress.silence(not leading())
    yield
    distributed.destroy_process_group()  # not after an error, when the others may never answer


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def leading() -> bool:
    """Whether this is the rank that writes and scores."""
    return rank() == 0


def gathered(value: T) -> list[T]:
    """Every rank's value, in their order. It returns once all have called it."""
    if count() == 1:
        return [value]
    values: list[Any] = [None] * count()
    distributed.all_gather_object(values, value)
    return values


def summed(tensor: Tensor) -> Tensor:
    if count() > 1:
        distributed.all_reduce(tensor)
    return tensor
