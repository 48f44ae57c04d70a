"""Captioning all of val2014 and test2014 for the COCO test server."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bench import ranks
from bench.data.prepare import prepare_listing
from bench.data.readers import read_listing
from bench.errors import UserError
from bench.runs.evaluation import Evaluation
from bench.runs.records import Run
from bench.runs.runner import Runner, evaluation_settings
from bench.scoring.submission import LISTS, check_name, write_submission


def submit(
    runner: Runner, runs: Sequence[Run], coco: Path, name: str, out: Path, typed: Mapping[str, Any]
) -> dict[str, int]:
    """Write the server's zip, and return how many captions each part has."""
    check_name(name)
    settings = evaluation_settings(runs[0], typed)
    data = settings.data.model_copy(update={"images": None, "skip_bad_images": False})
    runner.warn_of_ignored(runs, settings, typed)
    members = runner.members(runs, settings)
    datasets = {}
    for part, file in LISTS.items():  # both are checked before either is decoded
        if not (path := coco / "annotations" / file).is_file():
            raise UserError(f"{path} is missing. `bench data download coco` fetches it.")
        listing = read_listing(path)
        for image in listing.images.values():
            if not image.id.isdigit():
                raise UserError(f"{path} has the id {image.id}, and the server takes only numbers.")
            image.split, image.captions = "test", []
        datasets[part] = prepare_listing(listing, data, runner.store)
    captions = {
        part: Evaluation(members, dataset, "test", settings.decode).predict().load().captions
        for part, dataset in datasets.items()
    }
    expected = {part: [i.id for i in dataset.manifest.images] for part, dataset in datasets.items()}
    if ranks.leading():
        write_submission(out, name, captions, expected)
    return {part: len(texts) for part, texts in captions.items()}
