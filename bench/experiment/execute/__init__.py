"""Step 2, `execute`: the only step that extracts features, trains or decodes.

Its results go into the store. Whatever the store already has is not computed again, so after any
interruption the same call goes on where the last one stopped.
"""

from collections.abc import Sequence

from bench.experiment.execute.captions import decode
from bench.experiment.execute.figures import draw_figures
from bench.experiment.execute.scheduling import (
    decoding_tasks,
    extraction_tasks,
    launch_in_waves,
    pretrained_task,
    training_tasks,
)
from bench.experiment.execute.training import record_run, train_run
from bench.experiment.resources import Resources
from bench.experiment.values import Captioning, Execution, PretrainedCaptioning
from bench.launch.job import Failure, Launcher
from bench.store.records import untrained_phases
from bench.store.removal import claim


def execute(
    wanted: Sequence[Captioning],
    resources: Resources,
    launcher: Launcher | None = None,
    pretrained: Sequence[PretrainedCaptioning] = (),
) -> Execution:
    """Make the wanted captions, with the features and checkpoints that they need.

    With a launcher, a job that fails stops only those that need its result, and the failure is
    returned. Without one, this process and its fellow ranks do the work, and a failure is raised.
    """
    store = resources.store
    runs = {run.id: run for captioning in wanted for run in captioning.runs}
    for run_id in runs:
        claim(resources.workspace, run_id, by_id=launcher is None)
    if any(untrained_phases(store, run) for run in runs.values()):
        resources.scorer.check()  # a broken set-up should show before the training, not after it

    if launcher is None:
        for run in runs.values():
            train_run(run, resources)
        for captioning in wanted:
            decode(captioning, resources)
        return Execution()

    # Features come first, then each run with its own captions, and then the ensembles.
    unfinished = [each for each in wanted if not _is_finished(each, resources)]
    ensembles = decoding_tasks([each for each in unfinished if len(each.runs) > 1], resources)
    failed = launch_in_waves(extraction_tasks(unfinished, resources), "features", launcher, {})
    failed = launch_in_waves(training_tasks(unfinished, resources), "runs", launcher, failed)
    failed = launch_in_waves(ensembles, "runs", launcher, failed)

    # Like an extraction, a pretrained captioner takes the whole machine.
    captioners = [pretrained_task(each, store) for each in pretrained]
    failures: dict[str, Failure] = dict(launch_in_waves(captioners, "features", launcher, {}))
    for captioning, task in zip(unfinished, decoding_tasks(unfinished, resources), strict=True):
        failure = task.failure(failed)
        if failure:
            failures[captioning.key] = failure

    # A run has no job of its own if others have done all its work, but it still gets its record.
    for run in runs.values():
        if not untrained_phases(store, run):
            record_run(run, store, "finished")

    figures = {}
    for captioning in wanted:
        if captioning.illustrated and captioning.key not in failures:
            figures[captioning.key] = draw_figures(captioning, resources)
    return Execution(failures, figures)


def _is_finished(captioning: Captioning, resources: Resources) -> bool:
    is_trained = not any(untrained_phases(resources.store, run) for run in captioning.runs)
    return is_trained and captioning.is_stored_in(resources.store)
