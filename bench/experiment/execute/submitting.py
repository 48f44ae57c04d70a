"""Captioning all of val2014 and test2014 for the COCO test server."""

from collections.abc import Sequence
from pathlib import Path

from bench.config.settings import DataSettings
from bench.data.manifest import Dataset
from bench.data.prepare import prepare_listing
from bench.errors import UserError
from bench.experiment.execute.captions import decode_split
from bench.experiment.execute.evaluation import evaluation_settings, load_members
from bench.experiment.expand.settings import Values
from bench.experiment.resources import Resources
from bench.launch import ranks
from bench.metrics.submission import LISTS, check_name, write_submission
from bench.readers.datasets import read_listing
from bench.store.records import RunSpec, load_predictions
from bench.store.store import Store


def submit(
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
    every_image = settings.model_copy(update={"images": None, "skip_bad_images": False})
    return prepare_listing(listing, every_image, store)
