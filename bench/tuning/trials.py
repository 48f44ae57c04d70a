"""A search's trials: the workers that take them from the journal, and those that die."""

from collections import Counter
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import optuna
from filelock import BaseFileLock, Timeout
from optuna.trial import FrozenTrial, TrialState

from bench.config.overrides import shown
from bench.errors import BenchError, UserError, cause
from bench.experiment.execute.captions import decode
from bench.experiment.execute.training import Pruned, train_run
from bench.experiment.expand.naming import name_run, own_captioning
from bench.experiment.expand.rows import MAX_RUNS
from bench.experiment.measure.scores import TrainingCaptions, score_captions
from bench.experiment.resources import Resources
from bench.launch.job import Failure, Job, Launcher, raise_failures
from bench.launch.stopping import Stopped
from bench.metrics.cider import cider
from bench.progress import say
from bench.store.files import write_text
from bench.store.keys import digest
from bench.store.records import RunSpec, load_predictions
from bench.store.removal import claim, trial_marker
from bench.store.store import Store
from bench.tuning.journal import open_study, propose
from bench.tuning.space import Search

_MOST_DEATHS = 2
"""A trial fails when it ends its second worker, since the first may have died by chance."""


class Trials(NamedTuple):
    finished: list[FrozenTrial]
    best: FrozenTrial
    failures: list[Failure]


def run_trials(search: Search, total: int, resources: Resources, launcher: Launcher) -> Trials:
    """Bring the search to `total` trials, counting those that it has."""
    if not 1 <= total <= MAX_RUNS:
        raise UserError(f"A search has at least 1 trial, and at most {MAX_RUNS:,} trials.")
    resources.scorer.check()  # a broken set-up should show before the training, not after it
    study = open_study(resources.store, search.name, search.settings, search.direction)
    say(f"Search {search.name}: {_count_finished(study)} of {total} trials are finished.")

    failures = _supervise(search, study, total, resources.store, launcher)
    trials = study.trials
    for trial in trials:
        if not trial.state.is_finished():
            raise_failures(failures)
            raise BenchError(f"Trial {trial.number} was cut short. The same command resumes it.")
    if len(trials) < total:
        raise_failures(failures)
        say(f"The space has only {len(trials)} points, and all have been tried.")

    for trial in study.get_trials(states=[TrialState.FAIL]):
        failures.append(Failure(f"Trial {trial.number}: {trial.user_attrs.get('cause', 'failed')}"))
    complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    if not complete:
        raise_failures(failures)
        raise BenchError("No trial was completed.")
    best_of = max if search.direction == "maximize" else min
    best = best_of(complete, key=lambda trial: trial.value or 0.0)
    return Trials(trials, best, failures)


def _supervise(
    search: Search, study: optuna.Study, total: int, store: Store, launcher: Launcher
) -> list[Failure]:
    """Launch workers until a round ends in which no trial killed one. Return its failures."""
    deaths: Counter[int] = Counter()  # by the trial's number
    while True:
        # A trial may have killed the last command, in whose own process it ran.
        open_trials = study.get_trials(states=[TrialState.RUNNING])
        apart = bool(deaths) or any(map(got_no_further, open_trials))
        failures = _launch_workers(search, study, total, launcher, apart)
        if not failures:
            return []

        has_killed = False
        for trial in study.get_trials(states=[TrialState.RUNNING]):
            with trial_lock(store, search.name, trial.number):  # another command may be at it
                now = study.trials[trial.number]
                if now.state != TrialState.RUNNING or not was_killed(now):
                    continue
                has_killed = True
                deaths[now.number] += 1
                if deaths[now.number] == _MOST_DEATHS:
                    give_up(study, store, now, f"It ended its worker again. {failures[-1].cause}")
        if not has_killed:
            return failures


def _launch_workers(
    search: Search, study: optuna.Study, total: int, launcher: Launcher, apart: bool
) -> list[Failure]:
    """Let workers take trials until none is left, and return the failures of the workers."""
    left = max(total, len(study.trials)) - _count_finished(study)
    label = f"a worker of {search.name}"
    jobs = []
    for worker in range(min(launcher.search_workers, left)):
        key = digest("trials", search.name, total, worker)
        jobs.append(Job(label, key, [partial(take_trials, search, total)]))

    failures = []
    outcomes = launcher.launch(jobs, "trials", apart) if jobs else []
    for _, failure in outcomes:
        if failure:
            say(f"{label} failed: {failure.cause}")
            failures.append(failure)
    return failures


def _count_finished(study: optuna.Study) -> int:
    return sum(trial.state.is_finished() for trial in study.trials)


_TAKEN_UP_AT = "taken_up_at"
"""The epoch at which a worker last took up a trial. None if that worker left in good order."""

_Claim = tuple[optuna.Trial, BaseFileLock]


def take_trials(search: Search, total: int, resources: Resources) -> None:
    """Work on one trial after another, until the search has `total` of them."""
    default_run = name_run(search.default.varied({}, resources), resources)
    if default_run.id != search.default_run.id:
        raise BenchError("Its data, weights or code have changed since the search began.")

    study = open_study(resources.store, search.name, search.settings, search.direction)
    while True:
        claim = _claim(search, total, study, resources.store)
        if claim is None:
            return
        trial, lock = claim
        try:
            trial.set_user_attr(_TAKEN_UP_AT, _last_epoch(study, trial))
            _finish(search, study, trial, resources)
        except (Stopped, OSError):
            with suppress(OSError):
                if _is_open(study, trial.number):
                    trial.set_user_attr(_TAKEN_UP_AT, None)
            raise
        finally:
            lock.release()


def trial_lock(store: Store, name: str, number: int) -> BaseFileLock:
    """Return the lock that a trial's worker holds. An open trial that nobody holds was killed."""
    return store.file_lock(f"trial-{name}-{number}")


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


def _claim(search: Search, total: int, study: optuna.Study, store: Store) -> _Claim | None:
    """Take up a killed trial, which goes on from its checkpoint, or else start a new one."""
    with store.file_lock(f"search-{search.name}"):
        abandoned = _claim_open_trial(search.name, study, store)
        if abandoned:
            return abandoned

        trials = study.trials
        params = propose(search, trials) if len(trials) < total else None
        if params is None:
            return None
        new_trial = optuna.trial.create_trial(
            state=TrialState.RUNNING, params=params, distributions=search.distributions
        )
        study.add_trial(new_trial)
        return _claim_open_trial(search.name, study, store)


def _claim_open_trial(name: str, study: optuna.Study, store: Store) -> _Claim | None:
    for frozen in study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
        lock = trial_lock(store, name, frozen.number)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        if _is_open(study, frozen.number):
            return optuna.Trial(study, frozen._trial_id), lock
        lock.release()  # its worker has finished it meanwhile
    return None


def _finish(search: Search, study: optuna.Study, trial: optuna.Trial, resources: Resources) -> None:
    """Train a trial's run, and tell the journal how it ended."""
    run = None
    value = None
    try:
        run = name_run(search.default.varied(trial.params, resources), resources)
        write_text(trial_marker(resources.store, run.id), search.name)
        claim(resources.workspace, run.id, by_id=False)
        trial.set_user_attr("run", run.id)
        train_run(run, resources, partial(_report_and_prune, search, study, trial))
        validation_cider = _validation_cider(run, resources)
        if search.study.metric == "CIDEr":
            value = validation_cider
        else:
            trial.set_user_attr("CIDEr", validation_cider)
            value = _validation_score(run, search.study.metric, resources)
        state = TrialState.COMPLETE
        outcome = f"validation {search.study.metric} {value:.1f}"
    except Pruned as pruned:
        state = TrialState.PRUNED
        outcome = str(pruned)
    except OSError:
        raise  # a full disk says nothing about these settings, so the trial stays open
    except Exception as error:
        state = TrialState.FAIL
        outcome = f"failed: {cause(error)}"
        trial.set_user_attr("cause", cause(error))

    study.tell(trial.number, value, state)
    if run:
        trial_marker(resources.store, run.id).unlink(missing_ok=True)
    settings = " ".join(f"{name}={shown(value)}" for name, value in trial.params.items())
    say(f"Trial {trial.number}, {settings}: {outcome}")


def _validation_cider(run: RunSpec, resources: Resources) -> float:
    """Return a trial's CIDEr. CIDEr alone needs no Java, which a cluster's nodes may lack."""
    captioning = own_captioning(run, "val")
    decode(captioning, resources)
    by_image = load_predictions(resources.store, captioning.key).captions

    dataset = resources.dataset(run.settings.data)
    images = [dataset.manifest.images[row] for row in dataset.captioned_rows("val")]
    candidates = [by_image[image.id] for image in images]
    references = [image.references[: run.settings.score.max_refs] for image in images]
    return cider(candidates, references)


def _validation_score(run: RunSpec, metric: str, resources: Resources) -> float:
    """Return a decoded trial's score in any other metric."""
    dataset = resources.dataset(run.settings.data)
    max_refs = run.settings.score.max_refs
    training = TrainingCaptions(dataset, run.settings.data.train_images)
    key = run.predictions["val"]
    scored = score_captions(key, dataset, "val", max_refs, resources, [metric], training)
    if scored is None or metric not in scored.scores.scores:
        raise UserError(f"{metric} cannot be computed on this validation split.")
    return scored.scores.scores[metric]


def _report_and_prune(
    search: Search, study: optuna.Study, trial: optuna.Trial, curve: dict[int, float], more: bool
) -> None:
    """Report the epochs that the journal lacks, and raise `Pruned` if Optuna gives up."""
    reported = _last_epoch(study, trial)
    # Epochs are validated by CIDEr, which says nothing certain of another objective.
    may_prune = search.settings.prune and search.study.metric == "CIDEr"
    for epoch, value in curve.items():
        if epoch > reported:
            trial.report(value, epoch)
        # The last reported epoch is judged again, as a kill may have come before the verdict.
        is_judged = epoch >= reported and (more or epoch < max(curve))
        if is_judged and may_prune and trial.should_prune():
            raise Pruned(f"pruned by {search.name} after epoch {epoch}")


def _last_epoch(study: optuna.Study, trial: optuna.Trial) -> int:
    return study.get_trials(deepcopy=False)[trial.number].last_step or 0


def _is_open(study: optuna.Study, number: int) -> bool:
    return study.get_trials(deepcopy=False)[number].state == TrialState.RUNNING
