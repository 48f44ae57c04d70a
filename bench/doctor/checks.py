"""`bench doctor`: finding what would stop a profile's studies, before hours are spent on them.

The checks go on after a problem, so that one call names all of them. A check whose inputs are
broken is listed as skipped, and never as passed.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

import torch

from bench.config.settings import DataSettings
from bench.data.manifest import Dataset
from bench.doctor import machine
from bench.doctor.cost import Estimator, project_cost
from bench.doctor.machine import Checkup
from bench.experiment.expand import expand
from bench.experiment.expand.naming import name_run
from bench.experiment.expand.rows import first_runs, resolve_rows
from bench.experiment.expand.settings import Resolved, Values
from bench.experiment.resources import Resources
from bench.experiment.study import Study, load_study
from bench.experiment.values import of_runs
from bench.features.sources import Sources
from bench.launch.device import cards, release_memory
from bench.launch.job import Launcher
from bench.progress import say


def examine(
    names: Sequence[str], typed: Values, resources: Resources, launcher: Launcher
) -> Checkup:
    """Check all that these studies need, and project their time and disk."""
    checkup = Checkup()
    workspace = resources.workspace
    studies, runs = _check_studies(names, typed, resources, checkup)

    machine.check_store(workspace, checkup)
    machine.check_gpu(workspace, checkup)
    machine.check_slurm(workspace, checkup)
    machine.check_java(checkup)
    machine.check_spice(workspace, list(studies.values()), checkup)

    datasets = _check_data(runs, resources, checkup)
    ready = []
    for run in runs:
        dataset = datasets[run.settings.data]
        if _check_inputs(run, dataset, resources, checkup):
            ready.append(run)

    estimator = Estimator(resources, launcher)
    _try_models(ready, estimator, resources, launcher, checkup)
    if len(ready) < len(runs):
        checkup.skip("models", "Those whose data, weights or features are missing were not tried.")

    if checkup.blocks_projection:
        checkup.skip("disk", "Time and disk can be projected once the studies can run.")
    else:
        say("Projecting time and disk.")
        with checkup.checking("models", _MODEL_REMEDY):
            experiments = [expand(name, studies[name], resources, None, typed) for name in studies]
            rows = [of_runs(seeds) for experiment in experiments for seeds in experiment.seeds]
            checkup.projection = project_cost(rows, estimator)
            machine.check_disk(checkup.projection, checkup)
    machine.check_shared_memory(estimator.loads, checkup)
    return checkup


def _check_studies(
    names: Sequence[str], typed: Values, resources: Resources, checkup: Checkup
) -> tuple[dict[str, Study], list[Resolved]]:
    """Return the studies whose settings are valid, and the first run of each of their rows."""
    studies = {}
    runs: list[Resolved] = []
    for name in names:
        with checkup.checking("settings", "Correct params.yaml, or the study's or model's file."):
            study = load_study(resources.workspace.ablations, name)
            runs += first_runs(resolve_rows(study, {}, typed, resources))
            studies[name] = study
        if name not in studies:
            checkup.skip(
                f"study {name}", "What it needs is not known until its settings are valid."
            )
    return studies, runs


def _check_data(
    runs: Sequence[Resolved], resources: Resources, checkup: Checkup
) -> dict[DataSettings, Dataset | None]:
    """Return the dataset of each distinct `data` setting, or None where it cannot be used."""
    remedy = "Get or repair the files, or name others in the profile's `data`."
    datasets: dict[DataSettings, Dataset | None] = {}
    for run in runs:
        settings = run.settings.data
        if settings not in datasets:
            datasets[settings] = None
            with checkup.checking("data", remedy):
                datasets[settings] = resources.dataset(settings)
    return datasets


def _check_inputs(
    run: Resolved, dataset: Dataset | None, resources: Resources, checkup: Checkup
) -> bool:
    """Check a run's weights and feature files, and return whether it has all that it reads."""
    weights_remedy = "Correct the name, or run `bench features --weights-only` with a network."
    files_remedy = "Correct the profile's `imported`. With `path: null`, a detector makes features."

    sources = None
    with checkup.checking("weights", weights_remedy):
        sources = Sources(
            run.model_settings, run.settings, resources.store, root=resources.workspace.root
        )
    if sources is None:
        return False

    # Many runs read the same files, and opening those can take minutes.
    passed = []
    if sources.trained_vit:
        vit = sources.trained_vit
        passed.append(checkup.once("weights", vit.label, vit.identity, weights_remedy))
    for source in sources.stored.values():
        passed.append(checkup.once("weights", source.label, source.fetch_weights, weights_remedy))
        subject = f"{source.label} {dataset.key if dataset else ''}"
        passed.append(
            checkup.once("features", subject, partial(source.check, dataset), files_remedy)
        )
    return dataset is not None and all(passed)


_MODEL_REMEDY = (
    "If memory ran out, set micro_batch or activation_checkpointing. Otherwise correct the "
    "model's settings or its code."
)


def _try_models(
    runs: Sequence[Resolved],
    estimator: Estimator,
    resources: Resources,
    launcher: Launcher,
    checkup: Checkup,
) -> None:
    """On each device, take steps of every phase of each model, and decode with it."""
    first_of_model: dict[str, Resolved] = {}
    for run in runs:
        first_of_model.setdefault(run.model, run)

    gpu_count = len(cards())
    for number in range(max(1, gpu_count)):
        device = f"GPU {number}" if gpu_count else "the CPU"
        # The first device's timings serve the projection too.
        own_estimator = estimator if number == 0 else Estimator(resources, launcher)
        with torch.cuda.device(number) if gpu_count else nullcontext():
            for model, run in first_of_model.items():
                say(f"Trying {model} on {device}.")
                with checkup.checking("models", _MODEL_REMEDY, about=f"{model} on {device}"):
                    own_estimator.try_every_phase(name_run(run, resources))
                release_memory()
