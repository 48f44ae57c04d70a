"""Decoding with finished runs under other settings, or for the COCO test server."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bench.config.schema import flatten, replaced
from bench.config.settings import DataSettings, PassSettings, RunSettings, ScoreSettings, Split
from bench.data.manifest import Dataset
from bench.data.prepare import prepare_listing
from bench.doubts import Doubt, settle
from bench.errors import UserError
from bench.experiment.execute.captions import TrainedRun, decode_split
from bench.experiment.execute.training import record_run
from bench.experiment.expand.departures import import_doubts
from bench.experiment.expand.ignored import warn_of_ignored
from bench.experiment.expand.naming import name_run
from bench.experiment.expand.settings import Resolved, Values, changed_settings, resolve_imported
from bench.experiment.inputs import seen_images
from bench.experiment.resources import Resources
from bench.launch import ranks
from bench.layers.registry import settings_of_run
from bench.metrics.submission import LISTS, check_name, write_submission
from bench.progress import note
from bench.readers.datasets import read_listing
from bench.store.chain import code_key
from bench.store.records import RunSpec, load_predictions
from bench.store.removal import claim
from bench.store.store import Store
from bench.store.workspace import Workspace


class Evaluated(NamedTuple):
    key: str
    """Of the captions."""
    doubts: list[Doubt]


def evaluation_settings(
    runs: Sequence[RunSpec], typed: Values, resources: Resources
) -> tuple[RunSettings, list[Doubt]]:
    """Return the first run's settings with the typed changes, and the doubts about the runs."""
    settings = changed_settings(runs[0].model, runs[0].settings, typed)

    resolved = []
    doubts = []
    for run in runs:
        entry = resources.models.entry(run.model)
        own = replaced(_redirected(run, runs[0], settings).settings, data=settings.data)
        resolved.append(Resolved(run.model, own, settings_of_run(entry, own), []))
        doubts += [*resolved[-1].doubts, *import_doubts(run)]
        if run.code != code_key(entry):
            doubts.append(Doubt("changed_code", run.id, examples=(run.model,)))
    warn_of_ignored(resolved, typed)
    settle(doubts, resources.as_is)
    return settings, doubts


def data_of_profile(runs: Sequence[RunSpec], typed: Values, workspace: Workspace) -> Values:
    """Return the typed settings, on the profile's data if the runs are of another profile."""
    if runs[0].profile == workspace.profile_name or "data.path" in typed:
        return typed
    data = workspace.profile.data.model_dump(mode="json", exclude={"train_images"})
    max_refs = workspace.profile.shared(ScoreSettings, "score").max_refs
    return {**flatten({"data": data}), "score.max_refs": max_refs, **typed}


def evaluate_split(
    runs: Sequence[RunSpec], split: Split, settings: RunSettings, resources: Resources
) -> Evaluated:
    """Caption a split with the data and decoding of `settings`."""
    members = load_members(runs, settings, resources)
    dataset = resources.dataset(settings.data)
    if any(run.data != dataset.key and not run.settings.authors for run in runs):
        note("This is not the dataset that the run was trained on.")
    doubts = [doubt for run in runs for doubt in seen_images(run, dataset, split, resources.store)]
    settle(doubts, resources.as_is)

    # A run's own captions keep the key that its record gives them.
    is_as_recorded = settings.precision == runs[0].settings.precision
    planned = list(runs[0].predictions.values()) if is_as_recorded else []
    key = decode_split(members, dataset, split, settings.decode, planned)

    # Imported weights have no data of their own. With some they are a run that `compare` can take.
    if len(runs) == 1 and settings.authors:
        run = name_run(resolve_imported(runs[0].model, settings, resources), resources)
        claim(resources.workspace, run.id)
        record_run(run, resources.store, "finished")
        note(f"With these data and this decoding, the authors' weights are run {run.id}.")
    return Evaluated(key, [*dataset.doubts, *doubts])


def load_members(
    runs: Sequence[RunSpec], settings: RunSettings, resources: Resources
) -> list[TrainedRun]:
    """Load the runs. Those that share the first one's feature files read those of `settings`."""
    redirected = [_redirected(run, runs[0], settings) for run in runs]
    return [TrainedRun(run, resources.models, resources.store) for run in redirected]


def _redirected(run: RunSpec, first: RunSpec, settings: RunSettings) -> RunSpec:
    changes = {name: getattr(settings, name) for name in PassSettings.model_fields}
    for section in ("imported", "graphs"):
        if getattr(run.settings, section) == getattr(first.settings, section):
            changes[section] = getattr(settings, section)
    return replaced(run, settings=replaced(run.settings, **changes))


def caption_for_server(
    runs: Sequence[RunSpec], coco: Path, name: str, out: Path, typed: Values, resources: Resources
) -> dict[str, int]:
    """Write the server's zip, and return how many captions each part has."""
    check_name(name)
    settings, _ = evaluation_settings(runs, typed, resources)
    members = load_members(runs, settings, resources)

    # Both parts are checked before either is decoded.
    datasets = {}
    for part, file in LISTS.items():
        datasets[part] = _as_test_split(coco / "annotations" / file, settings.data, resources.store)

    # So are their features. test2014 goes first, because many feature files lack it.
    for part in ("test2014", "val2014"):
        for member in members:
            member.sources.reader(datasets[part], datasets[part].rows("test"))

    captions = {}
    expected = {}
    for part, dataset in datasets.items():
        key = decode_split(members, dataset, "test", settings.decode)
        captions[part] = load_predictions(resources.store, key).captions
        expected[part] = [image.id for image in dataset.manifest.images]
    if ranks.leading():
        write_submission(out, name, captions, expected)
    return {part: len(texts) for part, texts in captions.items()}


def _as_test_split(path: Path, settings: DataSettings, store: Store) -> Dataset:
    """Return every image that a COCO file lists, as a test split without references."""
    if not path.is_file():
        raise UserError(f"{path} is missing. `bench data download coco` fetches it.")
    listing = read_listing(path)
    for image in listing.images.values():
        if not image.id.isdigit():
            raise UserError(f"{path} has the id {image.id}, and the server takes only numbers.")
        image.split = "test"
        image.captions = []
    # The server wants a caption for every image, so none may be skipped.
    every_image = replaced(settings, images=None, skip_bad_images=False)
    return prepare_listing(listing, every_image, store)
