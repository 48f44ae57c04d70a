"""Decoding with finished runs under other settings: another dataset, beam or feature file."""

from collections.abc import Sequence
from typing import Any

from bench.config.settings import RunSettings, Split
from bench.data.manifest import Dataset, Manifest
from bench.data.prepare import manifest_path
from bench.experiment.execute.captions import decode_split
from bench.experiment.execute.trained import TrainedRun
from bench.experiment.execute.training import record_run
from bench.experiment.expand.authors import as_resolved, changed_settings
from bench.experiment.expand.ignored import warn_of_doubtful
from bench.experiment.expand.runs import name_run
from bench.experiment.expand.settings import Resolved, Values
from bench.experiment.resources import Resources
from bench.layers.registry import model_settings
from bench.progress import say
from bench.store.records import RunSpec


def evaluation_settings(
    runs: Sequence[RunSpec], typed: Values, resources: Resources
) -> RunSettings:
    """Return the first run's settings with the typed changes, which must need no new training."""
    settings = changed_settings(runs[0], typed)

    resolved = []
    for run in runs:
        own = run.settings.model_copy(update={"data": settings.data, "imported": settings.imported})
        of_model = model_settings(resources.models.entry(run.model), own.model)
        resolved.append(Resolved(run.model, own, of_model, departures=[], notes=[]))
    warn_of_doubtful(resolved, typed)
    return settings


def evaluate_split(
    runs: Sequence[RunSpec], split: Split, settings: RunSettings, resources: Resources
) -> str:
    """Caption a split with the data and decoding of `settings`, and return the captions' key."""
    members = load_members(runs, settings, resources)
    dataset = resources.dataset(settings.data)
    for key in {run.data for run in runs if not run.settings.authors} - {dataset.key}:
        trained_on = Manifest.load(manifest_path(resources.store, key))
        _warn_of_seen_images(trained_on, dataset, split)
    key = decode_split(members, dataset, split, settings.decode)

    # Imported weights have no data of their own. With some they are a run that `compare` can take.
    if len(runs) == 1 and settings.authors:
        run = name_run(as_resolved(runs[0].model, settings, resources), resources)
        record_run(run, resources.store, "finished")
        say(f"With these data and this decoding, the authors' weights are run {run.id}.")
    return key


def load_members(
    runs: Sequence[RunSpec], settings: RunSettings, resources: Resources
) -> list[TrainedRun]:
    """Load the runs. Those that share the first one's feature files read those of `settings`."""
    members = []
    for run in runs:
        changes: dict[str, Any] = {"precision": settings.precision}
        for section in ("imported", "graphs"):
            if getattr(run.settings, section) == getattr(runs[0].settings, section):
                changes[section] = getattr(settings, section)
        redirected = run.model_copy(update={"settings": run.settings.model_copy(update=changes)})
        members.append(TrainedRun(redirected, resources.models, resources.store))
    return members


def _warn_of_seen_images(trained_on: Manifest, dataset: Dataset, split: Split) -> None:
    say("This is not the dataset that the run was trained on.")
    seen = {image.checksum or image.id for image in trained_on.images if image.split == "train"}
    images = [dataset.manifest.images[row] for row in dataset.rows(split)]
    shared = sum((image.checksum or image.id) in seen for image in images)
    if shared:
        say(f"Warning: {shared:,} of these {split} images are in the run's training split.")
