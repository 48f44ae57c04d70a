"""Cutting the work into jobs, and launching them in an order in which nothing is made twice."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from bench.config.settings import Split
from bench.experiment.execute.captions import decode
from bench.experiment.execute.pretrained import caption_with_pretrained
from bench.experiment.execute.training import extract_features, record_run, train_run
from bench.experiment.inputs import RunInputs, open_inputs
from bench.experiment.resources import Resources
from bench.experiment.values import Captioning, HubCaptioning
from bench.launch.job import Failure, Job, Kind, Launcher
from bench.progress import say
from bench.store.keys import digest
from bench.store.records import RunSpec, is_stored, phases_to_train, untrained_phases
from bench.store.store import Store

Failed = Mapping[str, Failure]
"""Failures by the key that could not be made."""


@dataclass(frozen=True)
class Task:
    """A job, with what is needed to decide whether and when to launch it."""

    job: Job
    lacking: Callable[[], list[str]]
    """Returns the keys that the job would make now, in that order."""
    on_failure: Callable[[Failure], None] = lambda failure: None

    def failure(self, failed: Failed) -> Failure | None:
        """Return the failure that keeps this job from its result, if there is one."""
        if not failed:
            return None
        keys = [*self.lacking(), self.job.key]
        return next((failed[key] for key in keys if key in failed), None)


def launch_in_waves(
    tasks: Sequence[Task], kind: Kind, launcher: Launcher, earlier: Failed
) -> Failed:
    """Launch the tasks, and return their failures together with the earlier ones.

    Of several tasks that lack the same key, one goes first. The others would only wait for it.
    """
    failed = dict(earlier)
    while tasks:
        wave = []
        later = []
        claimed: set[str] = set()
        for task in tasks:
            keys = task.lacking()
            failure = task.failure(failed)
            if failure:
                task.on_failure(failure)
            elif claimed.intersection(keys):
                later.append(task)
            elif keys:
                wave.append(task)
                claimed.update(keys)

        outcomes = launcher.launch([task.job for task in wave], kind) if wave else []
        for place, failure in outcomes:
            if failure:
                task = wave[place]
                say(f"{task.job.label} failed: {failure.cause}")
                # The job failed at the first key that it still lacks.
                failed[next(iter(task.lacking()), task.job.key)] = failure
                task.on_failure(failure)
        tasks = later
    return failed


def extraction_tasks(wanted: Sequence[Captioning], resources: Resources) -> list[Task]:
    """Return a task for each run, which extracts all the features that it reads."""
    tasks = []
    for run, captionings in _by_run(wanted):
        splits = _splits(captionings)
        inputs = open_inputs(run.model, run.settings, resources)
        job = Job(
            label=f"features of {run.model}",
            key=digest("extraction", run.id, splits),
            steps=[partial(extract_features, run, splits)],
        )
        lacking = partial(_lacking_features, [inputs], splits)
        tasks.append(Task(job, lacking, partial(_record_failure, run, resources.store)))
    return tasks


def training_tasks(wanted: Sequence[Captioning], resources: Resources) -> list[Task]:
    """Return a task for each run, which trains it and decodes what it captions alone."""
    tasks = []
    for run, captionings in _by_run(wanted):
        alone = [captioning for captioning in captionings if len(captioning.runs) == 1]
        job, lacking = _captioning_job([run], alone, resources)
        tasks.append(Task(job, lacking, partial(_record_failure, run, resources.store)))
    return tasks


def decoding_tasks(wanted: Sequence[Captioning], resources: Resources) -> list[Task]:
    """Return a task for each captioning, which makes all that it lacks."""
    return [Task(*_captioning_job(each.runs, [each], resources)) for each in wanted]


def pretrained_task(wanted: HubCaptioning, store: Store) -> Task:
    """Return the task of captioning a split with a pretrained captioner."""
    job = Job(wanted.settings.model, wanted.key, [partial(caption_with_pretrained, wanted)])
    return Task(job, lambda: [] if is_stored(store, "predictions", wanted.key) else [wanted.key])


def _captioning_job(
    runs: Sequence[RunSpec], captionings: Sequence[Captioning], resources: Resources
) -> tuple[Job, Callable[[], list[str]]]:
    """Return the job that trains these runs and decodes, and a function for what it lacks."""
    store = resources.store
    splits = _splits(captionings)
    inputs = [open_inputs(run.model, run.settings, resources) for run in runs]
    steps: list[Callable[[Resources], object]] = [partial(train_run, run) for run in runs]
    steps += [partial(decode, captioning) for captioning in captionings]
    job = Job(
        label=f"{runs[0].model} {'+'.join(run.id[:8] for run in runs)}",
        key=digest("captioning", [run.id for run in runs], splits),
        steps=steps,
    )

    def lacking() -> list[str]:
        keys = [key for run in runs for key in phases_to_train(store, run)]
        keys += [each.key for each in captionings if not each.is_stored_in(store)]
        return _lacking_features(inputs, splits) + keys if keys else []

    return job, lacking


def _by_run(wanted: Sequence[Captioning]) -> list[tuple[RunSpec, list[Captioning]]]:
    """Return each distinct run, with the distinct captionings that it takes part in."""
    runs: dict[str, RunSpec] = {}
    captionings: dict[str, dict[str, Captioning]] = defaultdict(dict)
    for captioning in wanted:
        for run in captioning.runs:
            runs.setdefault(run.id, run)
            captionings[run.id][captioning.key] = captioning
    return [(run, list(captionings[run.id].values())) for run in runs.values()]


def _splits(captionings: Sequence[Captioning]) -> list[Split]:
    return list(dict.fromkeys(captioning.split for captioning in captionings))


def _lacking_features(inputs: Sequence[RunInputs], splits: Sequence[Split]) -> list[str]:
    return [key for each in inputs for key in each.lacking_features(splits)]


def _record_failure(run: RunSpec, store: Store, failure: Failure) -> None:
    """Record the cause of a failed run. A worker that was killed, or never started, cannot."""
    if untrained_phases(store, run):
        record_run(run, store, "failed", failure.cause)
