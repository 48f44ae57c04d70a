"""Performing jobs on this machine, with its cores and GPUs shared out.

The workers are plain subprocesses. In a `ProcessPoolExecutor`, one that the system kills for
memory would take all the others' runs with it.
"""

import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Pipe, wait

from bench.config.workspace import Workspace
from bench.device import cards, threads, threads_for
from bench.jobs.job import Failure, Job, Kind, perform
from bench.runs.runner import Runner

SECONDS_TO_SAVE = 60.0


class _Worker:
    def __init__(self, workspace: Workspace, environment: dict[str, str]) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "bench.jobs.worker", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=2,  # standard output is for the command's result
                pass_fds=[theirs.fileno()],
                env=os.environ | environment,
            )
        self.send(workspace)

    def send(self, value: object) -> None:
        with suppress(ConnectionError):  # `answer` reports a dead worker
            self.connection.send(value)

    def answer(self) -> Failure | None:
        try:
            failure: Failure | None = self.connection.recv()
        except (EOFError, ConnectionError):
            if (status := self.process.wait()) == -signal.SIGKILL:
                return Failure("Its process was killed, which often means too little memory.")
            return Failure(f"Its process ended with status {status}.")
        return failure

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
        self.connection.close()


class LocalLauncher:
    def __init__(self, runner: Runner, jobs: int | None) -> None:
        self.runner, self._cards = runner, cards()
        self.slots = jobs or max(1, len(self._cards))
        self.threads = threads_for(self.slots)
        self._workers: dict[int, _Worker] = {}

    def launch(
        self, jobs: Sequence[Job], kind: Kind, apart: bool = False
    ) -> Iterator[tuple[int, Failure | None]]:
        """Each job's place and outcome, as it ends.

        Another number of threads rounds differently, so a job's threads depend on `slots` alone,
        and not on how many jobs an interruption has left. With `apart`, even a single job gets a
        worker, so that its death is not this process's.
        """
        shared = kind != "features"
        if not apart and (not shared or min(self.slots, len(jobs)) == 1):
            for place, job in enumerate(jobs):
                with threads(self.threads if shared else threads_for(1)):
                    failure = perform(job, self.runner)
                yield place, failure
            return
        waiting, busy = deque(enumerate(jobs)), dict[int, int]()
        while waiting or busy:
            for slot in range(self.slots):
                if waiting and slot not in busy:
                    busy[slot], job = waiting.popleft()
                    self._worker(slot).send(job)
            ready = wait([self._workers[slot].connection for slot in busy])
            for slot in [slot for slot in busy if self._workers[slot].connection in ready]:
                yield busy.pop(slot), self._workers[slot].answer()

    def _worker(self, slot: int) -> _Worker:
        if slot in self._workers and self._workers[slot].process.poll() is not None:
            self._workers.pop(slot).close()
        if slot not in self._workers:
            environment = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(self.threads))
            if self._cards:
                environment["CUDA_VISIBLE_DEVICES"] = self._cards[slot % len(self._cards)]
            self._workers[slot] = _Worker(self.runner.workspace, environment)
        return self._workers[slot]

    def close(self) -> None:
        """Workers that are training get time to save their state."""
        try:
            for worker in self._workers.values():
                worker.process.terminate()
            for worker in self._workers.values():
                with suppress(subprocess.TimeoutExpired):
                    worker.process.wait(SECONDS_TO_SAVE)
        finally:
            while self._workers:
                self._workers.popitem()[1].close()
