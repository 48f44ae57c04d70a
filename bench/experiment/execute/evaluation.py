"""Decoding with finished runs under other settings: another dataset, beam or feature file."""

from collections.abc import Sequence

from bench.config.overrides import Names, layered, with_own_images
from bench.config.schema import validated
from bench.config.settings import RunSettings, Split
from bench.data.manifest import Dataset, Manifest
from bench.data.prepare import manifest_path
from bench.errors import UserError
from bench.experiment.execute.captions import decode_split
from bench.experiment.execute.trained import TrainedRun
from bench.experiment.expand.ignored import warn_of_doubtful
from bench.experiment.expand.settings import Resolved, Values
from bench.experiment.resources import Resources
from bench.layers.registry import model_settings
from bench.progress import say
from bench.store.records import RunSpec

_FREE_AFTER_TRAINING = ("data.", "decode.", "score.", "imported.", "graphs.images")
_FIXED_BY_TRAINING = ("train_images", "max_regions")


def evaluation_settings(
    runs: Sequence[RunSpec], typed: Values, resources: Resources
) -> RunSettings:
    """Return the first run's settings with the typed changes, which must need no new training."""
    first = runs[0]
    values = first.settings.model_dump(mode="json")
    changes = Names(first.model, values).expand(typed)
    for name in changes:
        if not name.startswith(_FREE_AFTER_TRAINING) or name.endswith(_FIXED_BY_TRAINING):
            raise UserError(
                f"{name} is fixed by training. Evaluation takes data.*, decode.*, score.* and the "
                "imported files, graphs.images among them."
            )
    changed = layered(values, with_own_images(changes))
    settings = validated(RunSettings, changed, f"Settings of {first.model}")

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
    dataset = resources.dataset(settings.data)
    for key in {run.data for run in runs} - {dataset.key}:
        trained_on = Manifest.load(manifest_path(resources.store, key))
        _warn_of_seen_images(trained_on, dataset, split)
    return decode_split(load_members(runs, settings, resources), dataset, split, settings.decode)


def load_members(
    runs: Sequence[RunSpec], settings: RunSettings, resources: Resources
) -> list[TrainedRun]:
    """Load the runs. Those that share the first one's feature files read those of `settings`."""
    members = []
    for run in runs:
        files = {}
        for section in ("imported", "graphs"):
            if getattr(run.settings, section) == getattr(runs[0].settings, section):
                files[section] = getattr(settings, section)
        redirected = run.model_copy(update={"settings": run.settings.model_copy(update=files)})
        members.append(TrainedRun(redirected, resources.models, resources.store))
    return members


def _warn_of_seen_images(trained_on: Manifest, dataset: Dataset, split: Split) -> None:
    say("This is not the dataset that the run was trained on.")
    seen = {image.checksum or image.id for image in trained_on.images if image.split == "train"}
    images = [dataset.manifest.images[row] for row in dataset.rows(split)]
    shared = sum((image.checksum or image.id) in seen for image in images)
    if shared:
        say(f"Warning: {shared:,} of these {split} images are in the run's training split.")
