"""Step 2, `execute`: the only step that extracts features, trains or decodes.

Its results go into the store. Whatever the store already has is not computed again, so after any
interruption the same call goes on where the last one stopped.
"""

from collections.abc import Collection, Sequence
from functools import partial

from bench.config.schema import replaced
from bench.experiment.execute.captions import decode
from bench.experiment.execute.figures import store_figures
from bench.experiment.execute.scheduling import (
    decoding_tasks,
    extraction_tasks,
    launch_in_waves,
    pretrained_task,
    training_tasks,
)
from bench.experiment.execute.training import record_run, train_run
from bench.experiment.resources import Resources
from bench.experiment.values import (
    AnyCaptioning,
    Captioning,
    FileCaptioning,
    HubCaptioning,
    of_runs,
    unfinished_of,
)
from bench.launch.job import Failure, Launcher, raise_failures
from bench.store.records import OUTSIDE, Predictions, RunSpec, once, untrained_phases
from bench.store.removal import claim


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
