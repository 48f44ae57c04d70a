"""Finished runs under other data or decoding, which is how the authors' weights get into tables."""

from bench.authors.keys import keys_of
from bench.config.overrides import Names, layered, with_own_images
from bench.config.schema import validated
from bench.config.settings import RunSettings
from bench.doubts import Doubt
from bench.errors import UserError
from bench.experiment.expand.departures import input_remarks
from bench.experiment.expand.settings import Resolved, Values
from bench.experiment.resources import Resources
from bench.layers.registry import settings_of_run
from bench.store.records import RunSpec

_FREE_AFTER_TRAINING = ("data.", "decode.", "score.", "imported.", "graphs.images", "precision")
_FIXED_BY_TRAINING = ("train_images", "max_regions")


def check_free(dotted: str) -> None:
    """Raise unless a setting can change without new training."""
    if not dotted.startswith(_FREE_AFTER_TRAINING) or dotted.endswith(_FIXED_BY_TRAINING):
        raise UserError(
            f"{dotted} is fixed by training. Evaluation takes data.*, decode.*, score.*, "
            "precision and the imported files, graphs.images among them."
        )


def changed_settings(run: RunSpec, typed: Values) -> RunSettings:
    """Return a run's settings with the typed changes, which must need no new training."""
    values = run.settings.model_dump(mode="json")
    changes = Names(run.model, values).expand(typed)
    for name in changes:
        check_free(name)
    changed = layered(values, with_own_images(changes))
    return validated(RunSettings, changed, f"Settings of {run.model}")


def import_doubts(run: RunSpec) -> list[Doubt]:
    """Return the doubt about authors' weights that an earlier version imported otherwise."""
    pads_regions = run.settings.authors and keys_of(run.model).pads_regions
    if pads_regions and "padded_regions" not in run.settings.model:
        return [Doubt("older_import", run.id, examples=("its padding",))]
    return []


def as_resolved(model: str, settings: RunSettings, resources: Resources) -> Resolved:
    """Return the settings of an imported run, with the notes that go wherever it is shown."""
    assert settings.authors is not None
    own_settings = settings_of_run(resources.models.entry(model), settings)
    notes = [
        f"These are the authors' weights, from {settings.authors.file}, and were not trained here.",
        *settings.authors.notes,
        *input_remarks(settings, own_settings),
    ]
    return Resolved(model, settings, own_settings, departures=notes, notes=notes)
