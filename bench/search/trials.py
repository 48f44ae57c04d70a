"""A worker that takes trials from the journal until the search has enough."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import optuna
from filelock import BaseFileLock, Timeout
from optuna.trial import FrozenTrial, TrialState

from bench.config.overrides import shown
from bench.errors import BenchError, cause
from bench.progress import say
from bench.runs.fitting import Pruned, fit
from bench.runs.plan import Plan
from bench.runs.runner import Runner
from bench.scoring.metrics import cider
from bench.search.journal import open_study
from bench.search.proposals import propose
from bench.search.space import Search
from bench.stopping import Stopped
from bench.storage.files import write_text
from bench.storage.keys import digest
from bench.storage.store import Store
from bench.sweeps.usage import trial_marker

_TAKEN_UP_AT = "taken_up_at"
"""The epoch at which a worker last took up a trial. None if that worker left in good order."""


def was_killed(trial: FrozenTrial) -> bool:
    """Tell whether the worker of an open trial, which nobody holds now, died at it."""
    return trial.user_attrs.get(_TAKEN_UP_AT) is not None


def got_no_further(trial: FrozenTrial) -> bool:
    """Tell whether an open trial has finished no epoch since a worker last took it up."""
    return bool(trial.user_attrs.get(_TAKEN_UP_AT) == (trial.last_step or 0))


def give_up(study: optuna.Study, store: Store, frozen: FrozenTrial, why: str) -> None:
    """End an open trial as failed. The caller holds its lock."""
    optuna.Trial(study, frozen._trial_id).set_user_attr("cause", why)
    study.tell(frozen.number, state=TrialState.FAIL)
    if "run" in frozen.user_attrs:
        trial_marker(store, frozen.user_attrs["run"]).unlink(missing_ok=True)
    say(f"Trial {frozen.number} failed: {why}")


def trial_lock(store: Store, name: str, number: int) -> BaseFileLock:
    """Held by a trial's worker. A running trial that nobody holds was killed."""
    return store.file_lock(f"trial-{name}-{number}")


@dataclass(frozen=True)
class Trials:
    name: str
    search: Search
    base: str
    """The id of the run at the search's base settings."""
    total: int
    worker: int

    @property
    def label(self) -> str:
        return f"a worker of {self.name}"

    @property
    def key(self) -> str:
        return digest("trials", self.name, self.total, self.worker)

    def run(self, runner: Runner) -> None:
        if runner.plan(self.search.spec(runner, {})).id != self.base:
            raise BenchError("Its data, weights or code have changed since the search began.")
        study = open_study(runner.store, self.name, self.search.settings)
        while claimed := self._claim(study, runner.store):
            trial, lock = claimed
            try:
                reached = study.get_trials(deepcopy=False)[trial.number].last_step or 0
                trial.set_user_attr(_TAKEN_UP_AT, reached)
                self._finish(study, trial, runner)
            except (Stopped, OSError):
                with suppress(OSError):
                    if study.get_trials(deepcopy=False)[trial.number].state == TrialState.RUNNING:
                        trial.set_user_attr(_TAKEN_UP_AT, None)
                raise
            finally:
                lock.release()

    def _claim(self, study: optuna.Study, store: Store) -> tuple[optuna.Trial, BaseFileLock] | None:
        """A killed trial goes on from its checkpoint, under its number. Else a new one starts."""
        with store.file_lock(f"search-{self.name}"):
            if claimed := self._abandoned(study, store):
                return claimed
            trials = study.trials
            if len(trials) >= self.total or (params := propose(self.search, trials)) is None:
                return None
            distributions, state = self.search.distributions, TrialState.RUNNING
            study.add_trial(
                optuna.trial.create_trial(state=state, params=params, distributions=distributions)
            )
            return self._abandoned(study, store)

    def _abandoned(
        self, study: optuna.Study, store: Store
    ) -> tuple[optuna.Trial, BaseFileLock] | None:
        for frozen in study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            lock = trial_lock(store, self.name, frozen.number)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                continue
            if study.get_trials(deepcopy=False)[frozen.number].state == TrialState.RUNNING:
                return optuna.Trial(study, frozen._trial_id), lock
            lock.release()  # its worker has finished it meanwhile
        return None

    def _finish(self, study: optuna.Study, trial: optuna.Trial, runner: Runner) -> None:
        value, state, plan = None, TrialState.COMPLETE, None
        try:
            plan = runner.plan(self.search.spec(runner, trial.params))
            write_text(trial_marker(runner.store, plan.id), self.name)
            trial.set_user_attr("run", plan.id)
            value = self._objective(study, trial, plan, runner)
            outcome = f"validation CIDEr {value:.1f}"
        except Pruned as pruned:
            state, outcome = TrialState.PRUNED, str(pruned)
        except OSError:
            raise  # a full disk says nothing about these settings, so the trial stays open
        except Exception as error:
            state, outcome = TrialState.FAIL, f"failed: {cause(error)}"
            trial.set_user_attr("cause", cause(error))
        study.tell(trial.number, value, state)
        if plan:
            trial_marker(runner.store, plan.id).unlink(missing_ok=True)
        settings = " ".join(f"{name}={shown(value)}" for name, value in trial.params.items())
        say(f"Trial {trial.number}, {settings}: {outcome}")

    def _objective(
        self, study: optuna.Study, trial: optuna.Trial, plan: Plan, runner: Runner
    ) -> float:
        run = fit(plan, runner.models, partial(self._watch, study, trial))
        captions = runner.evaluation([run], "val").predict().load().captions
        images, most = plan.dataset.manifest.images, run.settings.score.max_refs
        candidates = [captions[images[row].id] for row in plan.val_rows]
        return cider(candidates, [images[row].references[:most] for row in plan.val_rows])

    def _watch(
        self, study: optuna.Study, trial: optuna.Trial, curve: dict[int, float], more: bool
    ) -> None:
        reported = study.get_trials(deepcopy=False)[trial.number].last_step or 0
        for epoch, value in curve.items():
            if epoch > reported:
                trial.report(value, epoch)
            # The last reported epoch is judged again, as a kill may have come before the verdict.
            judged = epoch >= reported and (more or epoch < max(curve))
            if judged and self.search.settings.prune and trial.should_prune():
                raise Pruned(f"pruned by {self.name} after epoch {epoch}")
