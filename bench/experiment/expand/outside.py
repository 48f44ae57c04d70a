"""Taking someone's predictions file into the store, as a row of a table."""

from pathlib import Path
from typing import NamedTuple

from bench.config.settings import Split
from bench.data.manifest import Dataset
from bench.doubts import Doubt
from bench.errors import UserError, first_few
from bench.experiment.resources import Resources
from bench.readers.columns import Wanted
from bench.readers.predictions import coverage_doubts, read_predictions
from bench.store.chain import outside_key
from bench.store.records import OUTSIDE, Predictions, once


class Outside(NamedTuple):
    key: str
    images: list[str]
    doubts: list[Doubt]


def store_outside(
    path: Path, wanted: Wanted, dataset: Dataset, split: Split, resources: Resources, whole: bool
) -> Outside:
    """Store a file's captions of a split. It may cover more images, or unless `whole`, fewer."""
    known = [dataset.manifest.images[row] for row in dataset.captioned_rows(split)]
    given = read_predictions(path, wanted)
    by_image = given.by_image(dataset.index, needed=[image.id for image in known])
    missing = [image.id for image in known if image.id not in by_image]
    if missing and (whole or len(missing) == len(known)):
        raise UserError(
            f"{path} lacks {len(missing):,} {split} images: {first_few(missing)}. Add their "
            "captions, or compare it on its own images with `bench compare --shared-images`."
        )

    images = [image for image in known if image.id in by_image]
    captions = {image.id: by_image[image.id] for image in images}
    references = [image.references for image in images]
    doubts = [*given.doubts, *coverage_doubts(given.name, captions, known)]
    doubts += resources.scorer.doubts(given.name, captions, references, given.stored)

    key = outside_key(dataset.key, split, captions)
    predictions = Predictions(captions=captions, decoding=OUTSIDE, diagnostics={})
    once(resources.store, "predictions", key, lambda: predictions)
    return Outside(key, list(captions), doubts)
