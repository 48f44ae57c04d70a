"""Turning what sweeps want into jobs, in an order in which nothing is computed twice."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol, Self

from bench import ranks
from bench.config.settings import Split
from bench.config.workspace import Launcher
from bench.errors import BenchError, UserError, first_few
from bench.jobs.job import Captioning, Extraction, Failure, Job, Kind, Request
from bench.jobs.local import LocalLauncher
from bench.progress import say
from bench.runs.attempts import Attempt, unfinished_checkpoints
from bench.runs.fitting import is_trained, run_record
from bench.runs.plan import Plan, ensemble_key
from bench.runs.records import document_path
from bench.runs.runner import Runner

Wanted = tuple[Sequence[Plan], Split]
"""The captions of a split, from one run or an ensemble."""


class Launching(Protocol):
    slots: int

    def launch(
        self, jobs: Sequence[Job], kind: Kind, apart: bool = ...
    ) -> Iterator[tuple[int, Failure | None]]: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class _Task:
    job: Job
    plans: Sequence[Plan]
    lacking: Callable[[], Iterable[str]]
    """The keys that it would make now, in that order."""


class Dispatcher:
    """A job that fails stops only itself and those that need its result."""

    def __init__(
        self, runner: Runner, jobs: int | None = None, launcher: Launcher | None = None
    ) -> None:
        if ranks.launched():
            raise UserError(
                "Under torchrun, use train, evaluate or submit. "
                "Sweeps spread over GPUs with --jobs, and over nodes with --launcher slurm."
            )
        self.runner, self.jobs = runner, jobs or runner.workspace.profile.jobs
        self.on_cluster = (launcher or runner.workspace.params.launcher) == "slurm"
        self.failures: dict[str, Failure] = {}
        """By the key that could not be made, or the label of a job that makes none."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if "launcher" in vars(self):
            self.launcher.close()

    @cached_property
    def launcher(self) -> Launching:
        if not self.on_cluster:
            return LocalLauncher(self.runner, self.jobs)
        from bench.jobs.slurm import SlurmLauncher

        return SlurmLauncher(self.runner, self.jobs)

    def extract(self, needs: Iterable[tuple[Plan, tuple[Split, ...]]]) -> None:
        tasks = [
            _Task(Extraction(Request.of(plan), splits), [plan], partial(_features, plan, splits))
            for plan, splits in needs
        ]
        self._in_waves(tasks, "features")

    def caption(self, wanted: Sequence[Wanted]) -> None:
        """Features first, then each run, then the ensembles."""
        wanted = [(plans, split) for plans, split in wanted if _results(plans, (split,))]
        read: dict[str, tuple[Plan, dict[Split, bool]]] = {}
        for plans, split in wanted:
            for plan in plans:
                alone = read.setdefault(plan.id, (plan, {}))[1]
                alone[split] = alone.get(split, False) or len(plans) == 1
        self.runner.check_spice([plan for plan, _ in read.values()])
        self.extract((plan, tuple(splits)) for plan, splits in read.values())
        singles = [([p], tuple(s for s in splits if splits[s])) for p, splits in read.values()]
        ensembles = [(plans, (split,)) for plans, split in wanted if plans[1:]]
        for group in (singles, ensembles):
            tasks = [
                _Task(
                    Captioning(tuple(map(Request.of, plans)), splits),
                    plans,
                    partial(_all, plans, splits),
                )
                for plans, splits in group
            ]
            self._in_waves(tasks, "runs")

    def failure(self, plans: Sequence[Plan], split: Split) -> Failure | None:
        return self._known_failure(_all(plans, (split,))) if self.failures else None

    def raise_failures(self) -> None:
        if failures := list(dict.fromkeys(self.failures.values())):
            kind = UserError if all(failure.users_mistake for failure in failures) else BenchError
            causes = first_few([failure.cause for failure in failures], 3)
            raise kind(f"{causes}\nWhatever did not depend on this is done and kept.")

    def _known_failure(self, keys: Iterable[str]) -> Failure | None:
        return next((self.failures[key] for key in keys if key in self.failures), None)

    def _in_waves(self, tasks: list[_Task], kind: Kind) -> None:
        """Of tasks that lack the same key, one goes first: the others would only wait for it."""
        while tasks:
            wave, later, claimed = [], [], set[str]()
            for task in tasks:
                keys = list(task.lacking())
                if failure := self._known_failure(keys):
                    self._record(task, failure)
                elif claimed.intersection(keys):
                    later.append(task)
                elif keys:
                    wave.append(task)
                    claimed.update(keys)
            jobs = [task.job for task in wave]
            for place, failure in self.launcher.launch(jobs, kind) if jobs else []:
                if failure:
                    self._fail(wave[place], failure)
            tasks = later

    def _fail(self, task: _Task, failure: Failure) -> None:
        say(f"{task.job.label} failed: {failure.cause}")
        self.failures[next(iter(task.lacking()), task.job.label)] = failure
        self._record(task, failure)

    def _record(self, task: _Task, failure: Failure) -> None:
        plan, *others = task.plans  # an ensemble's members have tasks of their own
        if not others and not is_trained(plan):
            Attempt(run=run_record(plan), outcome="failed", cause=failure.cause).record(plan.store)


def _features(plan: Plan, splits: Sequence[Split]) -> list[str]:
    return list(plan.sources.lacking(plan.dataset, plan.rows(splits)))


def _results(plans: Sequence[Plan], splits: Sequence[Split]) -> list[str]:
    store = plans[0].store
    keys = [key for plan in plans for key in unfinished_checkpoints(store, plan.checkpoints)]
    captions = (ensemble_key(plans, split) for split in splits)
    return keys + [key for key in captions if not document_path(store, "predictions", key).exists()]


def _all(plans: Sequence[Plan], splits: Sequence[Split]) -> list[str]:
    if not (results := _results(plans, splits)):
        return []
    return [key for plan in plans for key in _features(plan, splits)] + results
