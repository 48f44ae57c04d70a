"""Commands on files, which need no workspace."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from bench.cli.common import Json, columns, show


def data(
    path: Annotated[Path, typer.Argument(help="A caption file, or a dataset's folder.")],
    images: Annotated[Path | None, typer.Option(help="The folder of the images.")] = None,
    as_json: Json = False,
) -> None:
    """Detect a dataset's format and check it."""
    from bench.data.checking import survey
    from bench.data.readers import read_listing

    listing = read_listing(path)
    found = survey(listing, images)
    sizes = ", ".join(f"{count:,} {split}" for split, count in found["images"].items())
    lines = [f"{listing.format}: {sizes} images; {found['captions']:,} captions."]
    show(as_json, found, "\n".join(lines + [f"Problem: {text}" for text in found["problems"]]))


def score(
    preds: Annotated[Path, typer.Argument(help="Predictions: one caption for each image.")],
    refs: Annotated[Path, typer.Option(help="References, in any dataset format.")],
    max_refs: Annotated[
        int | None, typer.Option(min=1, help="Use each image's first N references.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Score anyone's captions."""
    from bench.scoring.files import align, read_predictions
    from bench.scoring.metrics import Scorer

    aligned = align(read_predictions(preds), refs, max_refs)
    with closing(Scorer()) as scorer:
        result = scorer.score(aligned.images, aligned.captions, aligned.references)
    value = {"images": len(result.images), "scores": result.scores, "signature": result.signature}
    show(as_json, value, f"{columns([result.scores])}\n{result.signature}")
