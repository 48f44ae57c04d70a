"""The processes that share one run, as `torchrun` or Slurm starts them. Usually there is one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from bench import progress
from bench.errors import UserError
from bench.launch.device import has_gpu
from bench.store.store import Kind, Store

_PATIENCE = timedelta(days=7)
"""A rank may wait for features, or for a run that another command holds. A dead one is noticed."""

_Value = TypeVar("_Value")


def launched() -> bool:
    """Return whether this process was started as one of several ranks."""
    return "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", "1")) > 1


@contextmanager
def joined() -> Iterator[None]:
    """Join the other ranks, if there are any. Only the first one reports progress."""
    if not launched() or distributed.is_initialized():
        yield
        return

    backend = "gloo"
    if has_gpu():
        card = int(os.environ["LOCAL_RANK"])
        card_count = torch.cuda.device_count()
        if card >= card_count:
            raise UserError(f"This node has more ranks than its {card_count} GPUs.")
        torch.cuda.set_device(card)
        backend = "cpu:gloo,cuda:nccl"

    distributed.init_process_group(backend, timeout=_PATIENCE)
    progress.silence(not leading())
    yield
    # This is skipped after an error, because the other ranks may then never answer.
    distributed.destroy_process_group()


def rank() -> int:
    """Return this process's number among the ranks, from 0."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def count() -> int:
    """Return the number of ranks that share the run."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def leading() -> bool:
    """Return whether this is the rank that writes and scores."""
    return rank() == 0


def gathered(value: _Value) -> list[_Value]:
    """Return every rank's value, in the order of the ranks, once all of them have called this."""
    if count() == 1:
        return [value]
    values: list[Any] = [None] * count()
    distributed.all_gather_object(values, value)
    return values


def added_up(tensor: Tensor) -> Tensor:
    """Add up a tensor over all ranks, in place, and return it."""
    if count() > 1:
        distributed.all_reduce(tensor)
    return tensor


@contextmanager
def making_together(
    store: Store, kind: Kind, key: str, is_made: Callable[[], bool]
) -> Iterator[bool]:
    """Yield whether an entry is still to be made. Every rank gets the leading rank's answer.

    The leading rank holds the entry's lock meanwhile, and is the one that must save it. No rank
    leaves the block before that is done.
    """
    needs_lock = leading() and not is_made()
    with store.lock(kind, key) if needs_lock else nullcontext():
        answers = gathered(is_made())
        yield not answers[0]
    gathered(None)
