"""Training one run, phase by phase, into the store."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial

from bench.config.settings import Split
from bench.errors import BenchError, cause
from bench.experiment.execute.phases import set_up_phase, train_phase
from bench.experiment.inputs import RunInputs, open_inputs
from bench.experiment.resources import Resources
from bench.launch import ranks
from bench.launch.device import check_device
from bench.launch.environment import environment
from bench.launch.ranks import making_together
from bench.store.records import (
    RunRecord,
    RunSpec,
    Status,
    attempt_path,
    drop_resume_state,
    is_stored,
    load_checkpoint,
    phases_to_train,
    save_record,
    untrained_phases,
)
from bench.store.store import Store

CHANGED = "Its data, weights or code have changed since the job was planned."

Watcher = Callable[[dict[int, float], bool], None]
"""Is told each epoch's validation CIDEr so far, and whether more training would follow.

Epochs count from 1 through the phases, and each phase starts after the caps of the earlier ones. A
watcher also hears of the epochs that the store already had, so the store cannot sway its decision.
"""


class Pruned(Exception):
    """A watcher gives up on the run."""


def train_run(
    run: RunSpec, resources: Resources, watch: Watcher = lambda curve, more: None
) -> None:
    """Train the phases that the store lacks, and record how the run ended."""
    store = resources.store
    if run.settings.authors:
        if phases_to_train(store, run):
            raise BenchError(f"The store has lost {run.settings.authors.file}. Import it again.")
        record_run(run, store, "finished")
        return
    if untrained_phases(store, run):
        record_run(run, store, "unfinished")  # first, so that a killed run leaves a record too

    curve: dict[int, float] = {}
    first_epoch = 1
    try:
        for name, key in run.checkpoints.items():
            is_trained = partial(_is_trained, key, run, store)
            with making_together(store, "checkpoints", key, is_trained) as is_lacking:
                if is_lacking:
                    setup = set_up_phase(run, name, current_inputs(run, resources))
                    train_phase(
                        setup, resources.workspace, partial(_report, watch, curve, first_epoch)
                    )
            if ranks.leading():
                drop_resume_state(store, key)

            val_ciders = load_checkpoint(store, key).val_ciders
            curve |= dict(enumerate(val_ciders, first_epoch))
            watch(curve, name != run.settings.stage)
            first_epoch += run.settings.phases[name].epochs
    except Exception as error:
        if untrained_phases(store, run):
            if isinstance(error, Pruned):
                record_run(run, store, "pruned", str(error))
            else:
                record_run(run, store, "failed", cause(error))
        raise
    record_run(run, store, "finished")


def _is_trained(key: str, run: RunSpec, store: Store) -> bool:
    return key not in phases_to_train(store, run)


def extract_features(run: RunSpec, splits: Sequence[Split], resources: Resources) -> None:
    """Extract the features that a run needs to train, and to decode these splits."""
    inputs = current_inputs(run, resources)
    inputs.sources.ensure(inputs.dataset, inputs.rows(splits))


def current_inputs(run: RunSpec, resources: Resources) -> RunInputs:
    """Open a run's inputs, unless they are no longer those that its keys were made from.

    A job may wait in a queue for days. Without this check it could store a wrong result.
    """
    check_device(run.profile)
    inputs = open_inputs(run.model, run.settings, resources)
    if inputs.checkpoint_keys(run.checkpoints.values()) != run.checkpoints:
        raise BenchError(CHANGED)
    return inputs


def record_run(run: RunSpec, store: Store, status: Status, why: str = "") -> None:
    """Store what is known of a run. The record of a finished run is written only once."""
    is_recorded = is_stored(store, "runs", run.id) and not attempt_path(store, run.id).exists()
    if status == "finished" and is_recorded:
        return
    record = RunRecord(
        **dict(run),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        environment=environment(),
        status=status,
        cause=why,
    )
    save_record(store, record)


def _report(
    watch: Watcher, earlier: dict[int, float], first_epoch: int, val_ciders: list[float]
) -> None:
    """Tell the watcher of a phase that is about to train another epoch."""
    watch(earlier | dict(enumerate(val_ciders, first_epoch)), True)
