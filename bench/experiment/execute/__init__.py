"""Step 2, `execute`: the only step that extracts features, trains or decodes.

Its results go into the store. Whatever the store already has is not computed again, so after any
interruption the same call goes on where the last one stopped.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from bench.config.schema import replaced
from bench.config.settings import Split
from bench.experiment.execute.captions import decode
from bench.experiment.execute.figures import store_figures
from bench.experiment.execute.pretrained import caption_with_pretrained
from bench.experiment.execute.training import extract_features, record_run, train_run
from bench.experiment.inputs import RunInputs, open_inputs
from bench.experiment.resources import Resources
from bench.experiment.values import (
    AnyCaptioning,
    Captioning,
    FileCaptioning,
    HubCaptioning,
    of_runs,
    unfinished_of,
)
from bench.launch.job import Failure, Job, JobKind, Launcher, raise_failures
from bench.progress import say
from bench.store.keys import digest
from bench.store.records import (
    OUTSIDE,
    Predictions,
    RunSpec,
    is_stored,
    once,
    phases_to_train,
    untrained_phases,
)
from bench.store.removal import claim
from bench.store.store import Store


def execute(
    wanted: Sequence[AnyCaptioning], resources: Resources, launcher: Launcher
) -> dict[str, Failure]:
    """Make the wanted captions, with the features and checkpoints that they need.

    A job that fails stops only those that need its result. Return the failures, by the keys of the
    captions that they have cost.
    """
    store = resources.store
    runs = {run.id: run for captioning in wanted for run in captioning.runs}
    _begin(runs.values(), resources, by_id=False)

    captioners = []
    for each in wanted:
        if isinstance(each, FileCaptioning):
            predictions = Predictions(captions=each.captions, decoding=OUTSIDE, diagnostics={})
            once(store, "predictions", each.key, partial(replaced, predictions))
        elif isinstance(each, HubCaptioning):
            captioners.append(pretrained_task(each, store))

    # A second round is needed if weights that were left out have come out otherwise.
    failures: dict[str, Failure] = {}
    unfinished = unfinished_of(wanted, store)
    while unfinished:
        # Features come first, then each run with its own captions, and then the ensembles.
        ensembles = decoding_tasks([each for each in unfinished if len(each.runs) > 1], resources)
        failed = launch_in_waves(extraction_tasks(unfinished, resources), "features", launcher, {})
        failed = launch_in_waves(training_tasks(unfinished, resources), "runs", launcher, failed)
        failed = launch_in_waves(ensembles, "runs", launcher, failed)
        for captioning, task in zip(unfinished, decoding_tasks(unfinished, resources), strict=True):
            failure = task.failure(failed)
            if failure:
                failures[captioning.key] = failure
        tried = {captioning.key for captioning in unfinished} | failures.keys()
        unfinished = [each for each in unfinished_of(wanted, store) if each.key not in tried]

    # Like an extraction, a pretrained captioner takes the whole machine.
    failures |= launch_in_waves(captioners, "features", launcher, {})

    # A run has no job of its own if others have done all its work, but it still gets its record.
    for run in runs.values():
        if not untrained_phases(store, run):
            record_run(run, store, "finished")
    # A job draws the figures of its own captions. These are of captions that needed no job.
    for captioning in of_runs(wanted):
        if captioning.illustrated and captioning.key not in failures:
            store_figures(captioning, resources)
    return failures


def execute_here(wanted: Sequence[Captioning], resources: Resources) -> None:
    """Do the same in this process and its fellow ranks, and raise any failure."""
    runs = {run.id: run for captioning in wanted for run in captioning.runs}
    _begin(runs.values(), resources, by_id=True)
    for run in runs.values():
        train_run(run, resources)
    for captioning in wanted:
        decode(captioning, resources)


def extract(wanted: Sequence[Captioning], resources: Resources, launcher: Launcher) -> None:
    """Make only the features that the wanted captions need."""
    failed = launch_in_waves(extraction_tasks(wanted, resources), "features", launcher, {})
    raise_failures(failed.values())


def _begin(runs: Collection[RunSpec], resources: Resources, by_id: bool) -> None:
    for run in runs:
        claim(resources.workspace, run.id, by_id)
    if any(untrained_phases(resources.store, run) for run in runs):
        resources.scorer.check()  # a broken set-up should show before the training, not after it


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
    tasks: Sequence[Task], kind: JobKind, launcher: Launcher, earlier: Failed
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
    elsewhere = [each.key for each in captionings if each.elsewhere]
    inputs = [open_inputs(run.model, run.settings, resources) for run in runs]
    steps: list[Callable[[Resources], object]] = [partial(train_run, run) for run in runs]
    steps += [partial(decode, captioning) for captioning in captionings]
    # Figures need the weights, which an archive of the unfinished study would leave out.
    steps += [partial(store_figures, each) for each in captionings if each.illustrated]
    job = Job(
        label=f"{runs[0].model} {'+'.join(run.id[:8] for run in runs)}",
        key=digest("captioning", [run.id for run in runs], splits, *elsewhere),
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
            if captioning.illustrated or captioning.key not in captionings[run.id]:
                captionings[run.id][captioning.key] = captioning
    return [(run, list(captionings[run.id].values())) for run in runs.values()]


def _splits(captionings: Sequence[Captioning]) -> list[Split]:
    return list(dict.fromkeys(split for each in captionings for split in each.own_splits))


def _lacking_features(inputs: Sequence[RunInputs], splits: Sequence[Split]) -> list[str]:
    return [key for each in inputs for key in each.lacking_features(splits)]


def _record_failure(run: RunSpec, store: Store, failure: Failure) -> None:
    """Record the cause of a failed run. A worker that was killed, or never started, cannot."""
    if untrained_phases(store, run):
        record_run(run, store, "failed", failure.cause)
