"""Training a planned run, phase by phase, into the store."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from bench import ranks
from bench.errors import cause
from bench.registry import Models
from bench.runs.attempts import (
    Attempt,
    Outcome,
    attempt_path,
    drop_resume_state,
    unfinished_checkpoints,
)
from bench.runs.environment import environment
from bench.runs.phase import PhaseJob
from bench.runs.plan import Plan
from bench.runs.records import Checkpoint, Run, document_path, once
from bench.runs.together import once_together

Watcher = Callable[[dict[int, float], bool], None]
"""It gets the validation CIDEr of each epoch so far, and whether more training would follow.
Epochs count from 1 through the phases, each of which starts after its forerunners' caps. It hears
of epochs that the store already had too, so what it decides does not depend on the store."""


class Pruned(Exception):
    """A watcher gives up on the run."""


def is_trained(plan: Plan) -> bool:
    return not unfinished_checkpoints(plan.store, plan.checkpoints)


def fit(plan: Plan, models: Models, watch: Watcher = lambda curve, more: None) -> Run:
    """Train the phases that the store lacks, and record the run."""
    run, store = run_record(plan), plan.store
    if not is_trained(plan):
        Attempt(run=run).record(store)
    try:
        _train_phases(plan, models, watch)
    except Exception as error:
        if not is_trained(plan):
            outcome: Outcome = "pruned" if isinstance(error, Pruned) else "failed"
            text = str(error) if isinstance(error, Pruned) else cause(error)
            Attempt(run=run, outcome=outcome, cause=text).record(store)
        raise
    once(store, "runs", run.id, lambda: run)
    attempt_path(store, run.id).unlink(missing_ok=True)
    return run


def _train_phases(plan: Plan, models: Models, watch: Watcher) -> None:
    store, settings = plan.store, plan.spec.settings
    curve: dict[int, float] = {}
    parent, first_epoch = None, 1

    def observe(val_ciders: list[float], more: bool = True) -> None:
        curve.update(enumerate(val_ciders, first_epoch))
        watch(curve, more)

    def train(name: str, parent: str | None) -> Checkpoint:
        reader = plan.sources.reader(plan.dataset, plan.train_rows + plan.val_rows)
        return PhaseJob(plan, name, models, reader).train(parent, observe)

    for name, key in plan.checkpoints.items():
        once_together(store, "checkpoints", key, partial(train, name, parent))
        if ranks.leading():
            drop_resume_state(store, key)
        history = Checkpoint.load(document_path(store, "checkpoints", key)).history
        observe([e["val_cider"] for e in history if "val_cider" in e], name != settings.stage)
        parent, first_epoch = key, first_epoch + settings.phases[name].epochs


def run_record(plan: Plan) -> Run:
    spec = plan.spec
    return Run(
        id=plan.id,
        model=spec.model,
        profile=spec.profile,
        settings=spec.settings,
        departures=spec.departures,
        code=plan.code,
        revisions=plan.revisions(),
        data=plan.dataset.key,
        checkpoints=plan.checkpoints,
        predictions=plan.predictions,
        scores=plan.scores,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        environment=environment(),
    )
