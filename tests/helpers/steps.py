"""The steps on single runs, for tests that look between them."""

from bench.experiment.execute import execute_here
from bench.experiment.execute.captions import TrainedRun
from bench.experiment.execute.training import train_run
from bench.experiment.expand import expand
from bench.experiment.expand.naming import name_run, own_captioning
from bench.experiment.expand.settings import resolve
from bench.experiment.inputs import open_inputs
from bench.experiment.study import load_study
from bench.reporting.wording import departure_text
from bench.store.records import load_predictions


def named(resources, model, typed=None):
    return name_run(resolve(model, resources, typed=typed), resources)


def inputs_of(run, resources):
    return open_inputs(run.model, run.settings, resources)


def trained(run, resources):
    train_run(run, resources)
    return TrainedRun(run, resources.models, resources.store)


def captions_of(run, split, resources):
    captioning = own_captioning(run, split)
    execute_here([captioning], resources)
    return load_predictions(resources.store, captioning.key)


def expanded(resources, study, typed=None):
    return expand(study, load_study(resources.workspace.ablations, study), resources, typed=typed)


def departures_of(run):
    return list(map(departure_text, run.departures))
