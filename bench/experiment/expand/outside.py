"""Taking someone's predictions file into the store, as a row of a table."""

from pathlib import Path

from bench.config.settings import Split
from bench.data.columns import Wanted
from bench.data.manifest import Dataset
from bench.errors import UserError, first_few
from bench.metrics.files import read_predictions
from bench.store.chain import outside_key
from bench.store.predictions import OUTSIDE, Predictions
from bench.store.records import once
from bench.store.store import Store


def store_outside(path: Path, wanted: Wanted, dataset: Dataset, split: Split, store: Store) -> str:
    """Store a file's captions of a split, and return their key. It may cover more images."""
    images = [dataset.manifest.images[row].id for row in dataset.captioned_rows(split)]
    given = read_predictions(path, wanted).by_image(dataset.index, needed=images)
    missing = [image for image in images if image not in given]
    if missing:
        raise UserError(f"{path} lacks {len(missing):,} {split} images: {first_few(missing)}.")

    captions = {image: given[image] for image in images}
    key = outside_key(dataset.key, split, captions)
    predictions = Predictions(captions=captions, decoding=OUTSIDE, diagnostics={})
    once(store, "predictions", key, lambda: predictions)
    return key
