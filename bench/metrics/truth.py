"""The references that systems are scored against: given ones, a profile's, or some runs' own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bench.config.settings import DataSettings, Split
from bench.data.prepare import locate_images, prepare, read_dataset
from bench.data.text_checks import reference_doubts
from bench.data.tokenizer import tokenize_groups
from bench.doubts import Doubt
from bench.errors import UserError, first_few
from bench.metrics.registry import References
from bench.progress import note, warn
from bench.readers.columns import Wanted
from bench.readers.datasets import read_listing
from bench.readers.listing import Listed, Listing
from bench.readers.predictions import (
    mapped_references,
)
from bench.store.cache import cached_value, user_cache
from bench.store.keys import digest
from bench.store.manifests import load_manifest
from bench.store.records import (
    RunRecord,
)
from bench.store.revisions import revision
from bench.store.workspace import Workspace

_WORTH_KEEPING = 500
"""The tokenized references of so many images are cached."""


def _no_columns(column: str) -> Mapping[str, Listed]:
    raise UserError(f"These references are no file, so they have no column {column!r}.")


class Truth(NamedTuple):
    """The images that predictions are matched with."""

    name: str
    """Of the file or the dataset."""
    images: dict[str, Listed]
    split: Split | None = None
    """The only split whose images count, where the references are a run's or a profile's."""
    max_refs: int | None = None
    tokenized: bool = False
    find_photos: Callable[[], dict[str, Path]] = dict
    """Returns where each image's file would be."""
    with_column: Callable[[str], Mapping[str, Listed]] = _no_columns
    """Reads the images again, with this column as their `groups`."""
    doubts: Sequence[Doubt] = ()
    is_as_is: bool = False
    """Whether the dataset's own settings, or the runs on it, have overridden those doubts."""

    @property
    def in_split(self) -> dict[str, Listed]:
        return {
            key: image for key, image in self.images.items() if self.split in (None, image.split)
        }

    def training_captions(self, images: int | None) -> set[str] | None:
        """Return those of the first so many training images, tokenized, if there are any."""
        listed = [each for each in self.images.values() if each.split == "train" and each.captions]
        if not listed:
            return None
        groups: References = [image.captions for image in listed[:images]]
        if not self.tokenized:
            groups, _ = tokenized_references(listed)
        return {text for texts in groups for text in texts}


def truth_of_mapping(references: Mapping[Any, Sequence[str]], photos: Path | None) -> Truth:
    images = mapped_references(references)
    if photos is None:
        return Truth("the references", images)
    find_photos = partial(locate_images, Listing("mapping", photos, images), None)
    return Truth("the references", images, find_photos=find_photos)


def truth_of_file(path: Path, wanted: Wanted, photos: Path | None, root: Path) -> Truth:
    listing = read_listing(path, wanted, root)
    for text in listing.notes:
        note(text)
    return Truth(
        path.absolute().name,
        listing.images,
        find_photos=partial(locate_images, listing, photos),
        with_column=lambda column: read_listing(path, replace(wanted, group=column), root).images,
        doubts=listing.doubts,
    )


def truth_of_profile(workspace: Workspace, split: Split, photos: Path | None) -> Truth:
    data = workspace.profile.data
    listing = read_dataset(data, workspace.store, workspace.root)
    for text in [*listing.notes, f"The references are the {split} split of {data.path}."]:
        note(text)
    if not listing.has_splits:  # a seeded split depends on which photos are copies
        manifest = prepare(data, workspace.store, workspace.root).manifest
        for image in manifest.images:
            listing.images[image.id].split = image.split
        listing.doubts = manifest.doubts
    return Truth(
        Path(data.path).name,
        listing.images,
        split,
        find_photos=partial(locate_images, listing, photos or _images_folder(data, workspace)),
        with_column=partial(_with_column, data, workspace),
        doubts=listing.doubts,
        is_as_is=data.as_is,
    )


def truth_of_runs(
    runs: Sequence[RunRecord], split: Split, max_refs: int | None, photos: Path | None, root: Path
) -> Truth:
    choices = {(run.data, max_refs or run.settings.score.max_refs) for run in runs}
    if len(choices) != 1:
        raise UserError("Name the references with --refs: there is no one run's to use.")
    key, max_refs = choices.pop()
    workspace = Workspace.open(root=root)
    manifest = load_manifest(workspace.store, key)
    if not manifest.has_references:
        raise UserError("These runs came without their references. Name them with --refs.")
    images = {
        image.id: Listed(image.id, image.file, image.given_id, image.split, image.references)
        for image in manifest.images
    }
    data = runs[0].settings.data

    def find_photos() -> dict[str, Path]:
        if data.without_images and not photos:
            return {}
        listing = read_dataset(data, workspace.store, workspace.root)
        return locate_images(listing, photos or _images_folder(data, workspace))

    return Truth(
        Path(data.path).name,
        images,
        split,
        max_refs,
        tokenized=True,
        find_photos=find_photos,
        with_column=partial(_with_column, data, workspace),
        doubts=manifest.doubts,
        is_as_is=all(doubt in runs[0].doubts for doubt in manifest.doubts if doubt.stops),
    )


def _with_column(data: DataSettings, workspace: Workspace, column: str) -> dict[str, Listed]:
    return read_dataset(data, workspace.store, workspace.root, column).images


def _images_folder(settings: DataSettings, workspace: Workspace) -> Path | None:
    return workspace.root / settings.images if settings.images else None


def references_of(
    images: list[str], truth: Truth
) -> tuple[list[str], list[list[str]], list[Doubt]]:
    """Return the images that can be scored, their tokenized references, and any doubts of those."""
    known = truth.in_split
    elsewhere = [image for image in images if image not in known]
    if elsewhere:
        raise UserError(
            f"There are no references for: {first_few(elsewhere)}. "
            f"They are not in the {truth.split} split, and --split picks another."
        )

    chosen = [
        known[image] for image in images if known[image].captions or not known[image].rejected
    ]
    if not chosen:
        raise UserError("All the references of these images are marked as rejected.")
    if len(chosen) < len(images):
        note(f"Left out {len(images) - len(chosen):,} images whose references are all rejected.")

    ids = [image.id for image in chosen]
    groups = [image.captions for image in chosen]
    doubts: list[Doubt] = []
    if not truth.tokenized:
        groups, doubts = tokenized_references(chosen)
    return ids, select_references(ids, groups, truth.max_refs), doubts


def tokenized_references(images: Sequence[Listed]) -> tuple[list[list[str]], list[Doubt]]:
    """Return each image's tokenized references, and what is doubtful about them."""
    texts = {image.id: image.captions for image in images}
    groups = list(texts.values())
    if len(groups) < _WORTH_KEEPING:
        tokenized = tokenize_groups(groups)
    else:
        path = user_cache("references", f"{digest(revision('data'), groups)}.json")
        tokenized = cached_value(path, lambda: tokenize_groups(groups))
    tokens = dict(zip(texts, tokenized, strict=True))
    return tokenized, reference_doubts("references", texts, tokens)


def select_references(
    images: Sequence[str], groups: Sequence[Sequence[str]], max_refs: int | None
) -> list[list[str]]:
    """Return the first `max_refs` of each image's tokenized references."""
    texts = [[text for text in group if text][:max_refs] for group in groups]
    if bare := [image for image, group in zip(images, texts, strict=True) if not group]:
        raise UserError(f"There are no references for: {first_few(bare)}.")
    if max_refs and (short := sum(len(group) < max_refs for group in texts)):
        warn(f"{short:,} images have fewer than {max_refs} references.")
    return texts
