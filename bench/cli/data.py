"""Commands on datasets."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bench.cli.common import AsIs, Json, Mirror, Profile, show
from bench.errors import UserError
from bench.reporting.wording import doubt_cause

if TYPE_CHECKING:
    from bench.config.settings import VocabularySettings


def data(
    path: Annotated[
        Path, typer.Argument(help="A caption file, a dataset's folder, or `download`.")
    ],
    name: Annotated[str | None, typer.Argument(help="After `download`: coco or flickr8k.")] = None,
    images: Annotated[Path | None, typer.Option(help="The folder of the images.")] = None,
    image_column: Annotated[str | None, typer.Option(help="A table's column of images.")] = None,
    caption_column: Annotated[str | None, typer.Option(help="Its column of captions.")] = None,
    split_column: Annotated[
        str | None, typer.Option(help="Its column of splits, or `none` for a seeded split.")
    ] = None,
    caption_separator: Annotated[
        str | None, typer.Option(help="The text between captions that share a cell.")
    ] = None,
    to: Annotated[Path | None, typer.Option(help="Download here. Default: data/NAME.")] = None,
    mirror: Mirror = None,
    as_is: AsIs = False,
    profile: Profile = None,
    as_json: Json = False,
) -> None:
    """Detect a dataset's format and check it, or download one and check that."""
    from bench.data.download import download_dataset
    from bench.data.survey import survey
    from bench.doubts import settle
    from bench.progress import note
    from bench.readers.columns import Wanted
    from bench.readers.datasets import read_listing

    vocabulary = _vocabulary_settings(profile)
    if str(path) == "download" and name:
        path = to or Path("data", name)
        download_dataset(name, path, mirror)
    elif name or to or mirror or (str(path) == "download" and not path.exists()):
        raise UserError("Use `bench data PATH`, or `bench data download coco` or `flickr8k`.")
    wanted = Wanted(
        "dataset", image_column, caption_column, split_column, separator=caption_separator
    )
    listing = read_listing(path, wanted)
    for text in listing.notes:
        note(text)
    found = survey(listing, images, vocabulary)
    settle([doubt for doubt in listing.doubts if doubt.stops], as_is)

    found = found._replace(problems=[*map(doubt_cause, listing.doubts), *found.problems])
    sizes = ", ".join(f"{count:,} {split}" for split, count in found.images.items())
    lines = [f"{listing.format}: {sizes} images; {found.captions:,} captions."]
    lines += found.words.lines() if found.words else []
    lines += [f"Problem: {text}" for text in found.problems]
    words = found.words.model_dump(mode="json") if found.words else None
    show(as_json, found._asdict() | {"words": words}, "\n".join(lines))


def _vocabulary_settings(profile: str | None) -> "VocabularySettings":
    """Return a profile's, or else the defaults. Outside one, the profiles are the shipped ones."""
    from bench.config.overrides import flatten
    from bench.config.params import BUNDLED
    from bench.config.schema import validated
    from bench.config.settings import VocabularySettings
    from bench.store.workspace import Workspace

    if profile is None:
        return VocabularySettings()
    workspace = Workspace.open(profile, None if Path("params.yaml").is_file() else BUNDLED)
    values = {}
    for name, value in flatten(workspace.profile.set).items():
        if name.startswith("vocabulary."):
            values[name.removeprefix("vocabulary.")] = value
    return validated(VocabularySettings, values, f"params.yaml, profile {profile}")
