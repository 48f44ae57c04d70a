"""Choosing where a command's jobs run, and performing them on this machine's cores and GPUs.

The workers are plain subprocesses that run this module. In a `ProcessPoolExecutor`, one that the
system kills for memory would take all the others' runs with it.
"""

import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from multiprocessing.connection import Connection, Pipe, wait

from bench import progress
from bench.config.params import MAX_JOBS
from bench.errors import UserError, unknown
from bench.launch import ranks, stopping
from bench.launch.allocator import keep_freed_memory
from bench.launch.device import cards, release_memory, threads, threads_for
from bench.launch.job import Failure, Job, JobKind, Launcher, perform
from bench.store.workspace import Workspace

SECONDS_TO_SAVE = 60.0


def open_launcher(
    workspace: Workspace, resources: object, jobs: int | None = None, name: str | None = None
) -> closing[Launcher]:
    """Return the launcher to use in a `with` block. `params.yaml` gives the defaults.

    `resources` is what each job's steps are called with.
    """
    if ranks.launched():
        raise UserError(
            "Under torchrun, use train, evaluate or submit. "
            "Sweeps spread over GPUs with --jobs, and over nodes with --launcher slurm."
        )
    if jobs is not None and not 1 <= jobs <= MAX_JOBS:
        raise UserError(f"jobs is {jobs:,}, and must be from 1 to {MAX_JOBS:,}.")
    jobs = jobs or workspace.profile.jobs
    name = name or workspace.params.launcher
    if name == "local":
        return closing(LocalLauncher(resources, jobs))
    if name == "slurm":
        from bench.launch.slurm import SlurmLauncher

        return closing(SlurmLauncher(workspace, resources, jobs))
    raise unknown("launcher", name, ["local", "slurm"])


class _Worker:
    """A process that performs one job after another."""

    def __init__(self, resources: object, environment: dict[str, str]) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=2,  # standard output is for the command's result
                pass_fds=[theirs.fileno()],
                env=os.environ | environment,
            )
        self.send(resources)

    def send(self, value: object) -> None:
        with suppress(ConnectionError):  # `answer` reports a dead worker
            self.connection.send(value)

    def answer(self) -> Failure | None:
        """Return how its job ended."""
        try:
            failure: Failure | None = self.connection.recv()
        except (EOFError, ConnectionError):
            status = self.process.wait()
            if status == -signal.SIGKILL:
                return Failure("Its process was killed, which often means too little memory.")
            return Failure(f"Its process ended with status {status}.")
        return failure

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
        self.connection.close()


class LocalLauncher:
    """Performs jobs on this machine: in this process, or in a worker for each slot."""

    is_local = True

    def __init__(self, resources: object, jobs: int | None) -> None:
        self.resources = resources
        self._cards = cards()
        self.slots = jobs or max(1, len(self._cards))
        self.search_workers = self.slots
        # Another number of threads rounds differently. So a job's threads depend on the slots
        # alone, and not on how many jobs an interruption has left.
        self.threads = threads_for(self.slots)
        self._workers: dict[int, _Worker] = {}

    def launch(
        self, jobs: Sequence[Job], kind: JobKind, apart: bool = False
    ) -> Iterator[tuple[int, Failure | None]]:
        one_at_a_time = kind == "features" or min(self.slots, len(jobs)) == 1
        if apart or not one_at_a_time:
            release_memory()
            yield from self._in_workers(jobs)
            return
        for place, job in enumerate(jobs):
            with threads(threads_for(1) if kind == "features" else self.threads):
                failure = perform(job, self.resources)
            release_memory()
            yield place, failure

    def _in_workers(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Failure | None]]:
        waiting = deque(enumerate(jobs))
        busy: dict[int, int] = {}  # the place of each slot's job
        while waiting or busy:
            for slot in range(self.slots):
                if waiting and slot not in busy:
                    place, job = waiting.popleft()
                    busy[slot] = place
                    self._worker(slot).send(job)
            ready = wait([self._workers[slot].connection for slot in busy])
            for slot in list(busy):
                if self._workers[slot].connection in ready:
                    yield busy.pop(slot), self._workers[slot].answer()

    def _worker(self, slot: int) -> _Worker:
        """Return a slot's worker, and start one if it has none or that one has died."""
        if slot in self._workers and self._workers[slot].process.poll() is not None:
            self._workers.pop(slot).close()
        if slot not in self._workers:
            environment = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(self.threads))
            if self._cards:
                environment["CUDA_VISIBLE_DEVICES"] = self._cards[slot % len(self._cards)]
            self._workers[slot] = _Worker(self.resources, environment)
        return self._workers[slot]

    def close(self) -> None:
        """End the workers. Those that are training get time to save their state."""
        try:
            for worker in self._workers.values():
                worker.process.terminate()
            for worker in self._workers.values():
                with suppress(subprocess.TimeoutExpired):
                    worker.process.wait(SECONDS_TO_SAVE)
        finally:
            while self._workers:
                self._workers.popitem()[1].close()


def _end_with_parent() -> None:
    """Stop this process once standard input closes, as it does however the parent dies."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _work(descriptor: int) -> None:
    """Be a worker: perform the jobs that come on this file descriptor, until the parent ends."""
    keep_freed_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets Ctrl-C too, and passes it on
    progress.silence(False, bars=True)
    ending = (stopping.Stopped, EOFError, ConnectionError)
    with stopping.on_signals(signal.SIGTERM), suppress(*ending), progress.collecting_notes(str):
        threading.Thread(target=_end_with_parent, daemon=True).start()
        parent = Connection(descriptor)
        resources = parent.recv()
        while True:
            failure = perform(parent.recv(), resources)
            release_memory()  # before the answer, on which the next job starts
            parent.send(failure)


if __name__ == "__main__":
    _work(int(sys.argv[1]))
