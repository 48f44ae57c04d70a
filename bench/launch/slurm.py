"""Performing jobs on a Slurm cluster, through submitit. The workspace must be on shared storage."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import submitit
from filelock import Timeout

from bench.config.params import MAX_JOBS
from bench.errors import BenchError, UserError, first_few
from bench.launch import ranks, stopping
from bench.launch.allocator import keep_freed_memory
from bench.launch.job import Failure, Job, JobKind, perform
from bench.progress import say
from bench.store.files import write_text
from bench.store.store import Store
from bench.store.workspace import Workspace

MOST_TIMEOUTS = 100
SLOWEST_POLL_SECONDS = 30.0
_QUEUE_SILENCE_SECONDS = 1800.0
_ARRAY_SIZE = 1000  # Slurm's default limit


@dataclass(frozen=True)
class _Task(submitit.helpers.Checkpointable):
    """What a node runs. `Checkpointable` has it queued again as it is: its state is stored."""

    folder: Path
    resources: object
    job: Job

    def __call__(self) -> Failure | None:
        os.chdir(self.folder)
        keep_freed_memory()
        if submitit.JobEnvironment().num_tasks > 1:
            submitit.helpers.TorchDistributedEnvironment().export(set_cuda_visible_devices=False)
        failure = None
        # SIGUSR2 warns of the time limit. After SIGTERM, it is Slurm that requeues or not.
        with (
            stopping.on_signals(signal.SIGUSR2, signal.SIGTERM) as received,
            suppress(stopping.Stopped),
            ranks.joined(),
        ):
            failure = perform(self.job, self.resources)
            if failure is None or not stopping.requested():  # a stop can break a rank's peers
                return failure
        if failure:
            say(f"Stopped by the cluster, and set back to the last save by: {failure.cause}")
        else:
            say("Stopped by the cluster. The state is saved.")
        if signal.SIGUSR2 in received:
            signal.raise_signal(signal.SIGUSR2)  # now to submitit's handler, which requeues
        sys.exit(1)


class SlurmLauncher:
    is_local = False

    def __init__(self, workspace: Workspace, resources: object, jobs: int | None) -> None:
        self.workspace = workspace
        self.resources = resources
        self.slots = jobs or MAX_JOBS
        # TPE learns from finished trials, so a search does not start all of them at once.
        self.search_workers = jobs or 4
        self.threads = self.workspace.params.slurm.cpus_per_task
        self._live: dict[int, submitit.Job[Any]] = {}
        self._others: set[str] = set()
        """The ids of jobs that another living command has sent, which are not ours to cancel."""
        self._submissions = Submissions(self.workspace.store)

    def launch(
        self, jobs: Sequence[Job], kind: JobKind, apart: bool = True
    ) -> Iterator[tuple[int, Failure | None]]:
        check_programs()
        for start in range(0, len(jobs), _ARRAY_SIZE):
            batch = dict(enumerate(jobs[start : start + _ARRAY_SIZE], start))
            with self.workspace.store.file_lock("slurm-submit"):
                self._live = self._still_queued(batch)
                new = {place: job for place, job in batch.items() if place not in self._live}
                tasks = [_Task(self.workspace.root, self.resources, job) for job in new.values()]
                with stopping.deferred():  # or `close` might not know of a submitted job
                    sent = self._submit(tasks, kind == "runs") if tasks else []
                    self._live |= dict(zip(new, sent, strict=True))
                    for place, job in new.items():
                        self._submissions.record(job.key, self._live[place].job_id)
            yield from self._outcomes()

    def _still_queued(self, jobs: dict[int, Job]) -> dict[int, submitit.Job[Any]]:
        """Return the jobs that an earlier command has sent for the same work, and that go on."""
        earlier = {place: self._submissions.slurm_id(job.key) for place, job in jobs.items()}
        queued = _queued(ending=False) if any(earlier.values()) else set()
        folder = self.workspace.store.scratch("slurm")
        found: dict[int, submitit.Job[Any]] = {}
        for place, slurm_id in earlier.items():
            if slurm_id is not None and slurm_id in queued:
                found[place] = submitit.SlurmJob(folder, slurm_id)
                if not self._submissions.take_over(jobs[place].key):
                    self._others.add(slurm_id)
        if found:
            ids = first_few([job.job_id for job in found.values()])
            say(f"Waiting for the Slurm jobs that an earlier command sent: {ids}.")
        return found

    def _submit(self, tasks: list[_Task], shared: bool) -> list[submitit.Job[Any]]:
        """Send the tasks as one job array. With `shared`, each may take several ranks."""
        settings = self.workspace.params.slurm
        folder = self.workspace.store.scratch("slurm")
        per_node = settings.tasks_per_node if shared else 1
        executor = submitit.SlurmExecutor(folder, max_num_timeout=MOST_TIMEOUTS)
        executor.update_parameters(
            job_name="bench",
            time=settings.minutes,
            partition=settings.partition,
            account=settings.account,
            nodes=settings.nodes if shared else 1,
            ntasks_per_node=per_node,
            cpus_per_task=settings.cpus_per_task,
            gpus_per_node=settings.gpus_per_task * per_node or None,
            mem=settings.mem_gb and f"{settings.mem_gb}G",
            array_parallelism=self.slots,
            stderr_to_stdout=True,
            setup=[f"export OMP_NUM_THREADS={self.threads}"],
            srun_args=[f"--cpus-per-task={settings.cpus_per_task}"],
            additional_parameters={"requeue": True, **settings.sbatch},
        )
        try:
            with _outside_any_allocation():
                jobs = executor.submit_array(tasks)
        except submitit.core.utils.FailedJobError as error:
            raise UserError(f"Slurm refused the jobs: {str(error).strip()}") from error
        ids = f"job {jobs[0].job_id}" + (f" to {jobs[-1].job_id}" if jobs[1:] else "")
        say(f"Submitted Slurm {ids}. The logs are in {folder}.")
        return jobs

    def _outcomes(self) -> Iterator[tuple[int, Failure | None]]:
        """Wait for the jobs. This asks `squeue`, since `sacct` needs accounting to be set up."""
        pause = 1.0
        while self._live:
            time.sleep(pause)
            pause = min(1.1 * pause, SLOWEST_POLL_SECONDS)
            queued = _queued(ending=True)
            for place in [place for place, job in self._live.items() if job.job_id not in queued]:
                yield place, _outcome(self._live.pop(place))

    def close(self) -> None:
        ids = [job.job_id for job in self._live.values() if job.job_id not in self._others]
        if ids:
            say(f"Cancelling {len(ids):,} Slurm jobs, which save their state.")
            subprocess.run(["scancel", *ids], check=False)
        self._submissions.close()


@contextmanager
def _outside_any_allocation() -> Iterator[None]:
    """Hide the caller's own Slurm job from new ones, but not the cluster or the user's defaults."""
    kept = {n: v for n, v in os.environ.items() if n == "SLURM_CONF" or n.startswith("SBATCH_")}
    with submitit.helpers.clean_env():
        os.environ.update(kept)
        yield


def check_programs() -> None:
    for program in ("sbatch", "srun", "squeue", "scancel"):
        if not shutil.which(program):
            raise UserError(f"The launcher is slurm, but {program} is not on the PATH.")


def _queued(ending: bool) -> set[str]:
    """Return the ids of the user's jobs. With `ending`, also those that are on their way out."""
    command = ["squeue", "--me", "--all", "--noheader", "--array", "--format=%i %T"]
    deadline = time.monotonic() + _QUEUE_SILENCE_SECONDS
    while True:
        queue = subprocess.run(command, capture_output=True, text=True)
        if not queue.returncode:
            states = (line.partition(" ") for line in queue.stdout.splitlines())
            return {job for job, _, state in states if ending or state != "COMPLETING"}
        if time.monotonic() > deadline:
            raise BenchError(f"Slurm does not answer: {queue.stderr.strip()}")
        time.sleep(SLOWEST_POLL_SECONDS)


def _outcome(job: submitit.Job[Any]) -> Failure | None:
    """Return how a job that has left the queue ended."""
    first = job.task(0)
    for _ in range(10):  # a network file system shows a new file late
        if first.paths.result_pickle.exists():
            with suppress(submitit.core.utils.FailedJobError):
                failure: Failure | None = first.result()
                return failure
            break
        time.sleep(1)
    return Failure(f"Slurm job {job.job_id} was cancelled or crashed: see {first.paths.stdout}.")


class Submissions:
    """One command's access to the notes. It holds a lock that shows the command to be alive."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._command = uuid.uuid4().hex
        self._alive = store.file_lock(f"command-{self._command}")
        self._alive.acquire()

    def record(self, key: str, slurm_id: str) -> None:
        write_text(self._path(key), json.dumps({"job": slurm_id, "command": self._command}))

    def slurm_id(self, key: str) -> str | None:
        """Return the job that was last sent for this work."""
        path = self._path(key)
        return str(json.loads(path.read_text())["job"]) if path.exists() else None

    def take_over(self, key: str) -> bool:
        """Make a job ours to cancel, unless the command that sent it is still waiting for it."""
        note = json.loads(self._path(key).read_text())
        try:
            with self._store.file_lock(f"command-{note['command']}").acquire(blocking=False):
                self.record(key, note["job"])
        except Timeout:
            return False
        return True

    def close(self) -> None:
        self._alive.release()

    def _path(self, key: str) -> Path:
        return self._store.scratch("slurm") / "submitted" / key
