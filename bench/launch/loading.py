"""Worker processes that read batches ahead, so that a GPU does not wait for the disk."""

import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, Dataset

from bench.errors import BenchError
from bench.progress import size, warn

SHARED_MEMORY = Path("/dev/shm")
_MARGIN = 2
"""For batches that are larger than the first, and for other runs on the machine."""
_MAX_WORKERS = 8
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR2}

Arrays = dict[str, Sequence[Any]]
"""One batch: for each input, a few arrays or tensors."""

ReadBatch = Callable[[Sequence[int]], Arrays]


def loader_workers(device: torch.device) -> int:
    """Return the default number of workers. On a CPU they would only take cores from the model."""
    if device.type == "cpu":
        return 0
    return max(1, min(_MAX_WORKERS, _own_cores() - 1))


def _own_cores() -> int:
    """Return this rank's share of the machine's cores."""
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1

    # Slurm gives each of its tasks cores of its own. Under torchrun, the ranks share one task.
    per_task = os.environ.get("SLURM_CPUS_PER_TASK")
    if per_task and "TORCHELASTIC_RUN_ID" not in os.environ:
        return min(usable, int(per_task))
    return usable // _ranks_on_this_machine()


def _ranks_on_this_machine() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


class Load(NamedTuple):
    """What a loader asks of shared memory."""

    batch_bytes: int
    workers: int

    @property
    def bytes_in_flight(self) -> int:
        """Each worker is two batches ahead, and the trainer holds two more."""
        return (2 * self.workers + 2) * self.batch_bytes if self.workers else 0


def bytes_of(batch: Arrays) -> int:
    return sum(array.nbytes for arrays in batch.values() for array in arrays)


def shared_memory_shortage(load: Load) -> str | None:
    """Say why the batches in flight do not fit into shared memory, or return None if they do."""
    if not SHARED_MEMORY.is_dir():
        return None
    needed = _MARGIN * load.bytes_in_flight * _ranks_on_this_machine()
    free = shutil.disk_usage(SHARED_MEMORY).free
    if needed <= free:
        return None
    return (
        f"Shared memory ({SHARED_MEMORY}) has {size(free)} free, and {load.workers} loader workers "
        f"need {size(needed)}. Batches go through pipes instead, which is slower."
    )


def read_ahead(
    read: ReadBatch, batches: Sequence[Sequence[int]], workers: int, device: torch.device
) -> Iterator[Arrays]:
    """Yield `read` of each batch in order, with this many processes working ahead."""
    workers = min(workers, len(batches) - 1)
    if workers <= 0:
        yield from map(read, batches)
        return

    first = read(batches[0])
    shortage = shared_memory_shortage(Load(bytes_of(first), workers))
    if shortage:
        warn(f"{shortage} Docker's --shm-size enlarges it.")

    loader: DataLoader[Any] = DataLoader(
        _Batches(read, batches[1:]),
        batch_size=None,
        num_workers=workers,
        # By default arrays become tensors, which torch sends through shared memory.
        collate_fn=_unchanged if shortage else None,
        multiprocessing_context="fork",  # so that they inherit the blocked signals
        worker_init_fn=_obey_only_the_parent,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # or starting it would draw from the global generator
    )

    # Slurm signals every process of a job. A worker that died of it would crash the trainer before
    # it has saved, so the workers start with these signals blocked.
    blocked_before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        later_batches = iter(loader)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked_before)

    yield first
    for arrays in later_batches:
        if isinstance(arrays, BenchError):
            raise arrays
        yield arrays


def _unchanged(batch: Any) -> Any:
    return batch


def _obey_only_the_parent(worker: int) -> None:
    """Leave the terminal's process group, and end on SIGTERM only if the trainer has sent it."""
    os.setpgrp()
    if sys.platform != "linux":  # only Linux says who has sent a signal
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        return
    parent = os.getppid()

    def wait() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent:
            pass
        os._exit(0)

    threading.Thread(target=wait, daemon=True).start()


@dataclass(frozen=True)
class _Batches(Dataset[Arrays | BenchError]):
    read: ReadBatch
    batches: Sequence[Sequence[int]]

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> Arrays | BenchError:
        try:
            return self.read(self.batches[index])
        except BenchError as error:  # raised in a worker, it would reach the user as a traceback
            return error
