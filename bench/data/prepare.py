"""From the `data` settings to a stored manifest."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.config.settings import DEMO, DataSettings
from bench.data.checking import Checked, check_images, locate_images
from bench.data.columns import Wanted
from bench.data.demo import write_demo
from bench.data.download import DATASETS
from bench.data.listing import SPLITS, Listed, Listing
from bench.data.manifest import Dataset
from bench.data.readers import read_listing
from bench.data.splits import settle_splits
from bench.data.text_checks import reference_doubts
from bench.data.tokenizer import tokenize_groups
from bench.doubts import doubt_of
from bench.errors import DamagedError, NewerVersionError, UserError
from bench.progress import note
from bench.store.cache import cached_value
from bench.store.keys import digest
from bench.store.manifests import Manifest, ManifestImage, manifest_path
from bench.store.revisions import revision
from bench.store.stamps import Stamp, stamp
from bench.store.store import Store


def prepare(settings: DataSettings, store: Store) -> Dataset:
    """The dataset as it is on disk now. Images are opened again only if a file has changed."""
    return prepare_listing(read_dataset(settings, store), settings, store)


def read_dataset(settings: DataSettings, store: Store, root: Path = Path()) -> Listing:
    """Return the listing that the `data` settings name. No image is opened."""
    path = Path(settings.path)
    if settings.path == DEMO:
        path = write_demo(settings.demo_images, store)
    elif not (root / path).exists() and len(path.parts) > 1 and path.parts[1] in DATASETS:
        raise UserError(f"{path} does not exist. `bench data download {path.parts[1]}` fetches it.")
    else:
        path = root / path
    columns = (settings.image_column, settings.caption_column, settings.split_column)
    return read_listing(path, Wanted("dataset", *columns, separator=settings.caption_separator))


def prepare_listing(listing: Listing, settings: DataSettings, store: Store) -> Dataset:
    folder = Path(settings.images) if settings.images else None
    paths = None if settings.without_images else locate_images(listing, folder)
    images = listing.images.values()
    default_split = None if listing.has_splits else settings.default_split
    state = digest(
        [revision("data"), settings.skip_bad_images, default_split, repr(listing.doubts)],
        [(i.id, i.split, i.captions, _stamp(paths[i.id]) if paths else i.file) for i in images],
    )

    def build() -> dict[str, Any]:
        manifest = _with_names(_build_manifest(listing, paths, settings), listing)
        key = manifest.content_key()
        manifest.save(manifest_path(store, key))
        for text in listing.notes:
            note(text)
        return {"key": key} | manifest.model_dump(mode="json", exclude={"images"})

    pointer = store.scratch("sources") / state
    with store.lock("data", state):
        known = cached_value(pointer, build)
        stored = _whole_manifest(store, known["key"])
        if stored is None:
            pointer.unlink()
            known = cached_value(pointer, build)
            stored = Manifest.load(manifest_path(store, known["key"]))

        # Two listings can give one key, and differ in all that the key leaves out.
        manifest = _with_names(Manifest.model_validate(known | {"images": stored.images}), listing)
        if manifest != stored:
            manifest.save(manifest_path(store, known["key"]))
    files = [paths[image.id] for image in manifest.images] if paths else None
    return Dataset(known["key"], manifest, files)


def _whole_manifest(store: Store, key: str) -> Manifest | None:
    """Return a stored manifest, unless it has to be made again from its dataset."""
    try:
        manifest = Manifest.load(manifest_path(store, key))
    except NewerVersionError:
        raise
    except DamagedError:
        return None
    return manifest if manifest.has_references else None


def _with_names(manifest: Manifest, listing: Listing) -> Manifest:
    """Return the manifest with the names that this listing gives its images."""
    images = []
    for image in manifest.images:
        listed = listing.images[image.id]
        if (image.listed_file, image.listed_id) != (listed.file, listed.given_id):
            names = {"listed_file": listed.file, "listed_id": listed.given_id}
            image = image.model_copy(update=names)
        images.append(image)
    return manifest.model_copy(update={"images": images})


def _stamp(path: Path) -> Stamp | None:
    try:
        return stamp(path)
    except OSError:
        return None


def tokenized_captions(listing: Listing, images: Sequence[Listed]) -> dict[str, list[str]]:
    """Return these images' captions that have words. The listing gains the doubts about them."""
    texts = {image.id: image.captions for image in images}
    tokens = dict(zip(texts, tokenize_groups(list(texts.values())), strict=True))
    listing.doubts += reference_doubts("captions of the dataset", texts, tokens)
    return {image: [text for text in group if text] for image, group in tokens.items()}


def _build_manifest(
    listing: Listing, paths: dict[str, Path] | None, settings: DataSettings
) -> Manifest:
    unopened = Checked(dict.fromkeys(listing.images, ""), {}, {})
    checksums, pictures, faults = check_images(paths) if paths else unopened
    if faults and not (settings.skip_bad_images and checksums):
        raise UserError(
            f"{len(faults):,} of {len(listing.images):,} images cannot be used:\n  "
            + "\n  ".join(list(faults.values())[:5])
            + "\nSet data.images to their folder, or data.skip_bad_images=true to leave them out."
            " If all features are imported, data.without_images=true does without them."
        )
    settle_splits(listing, pictures, settings.default_split)
    listing.doubts += doubt_of("skipped", sorted(faults))

    kept = [image for image in listing.images.values() if image.id in checksums]
    kept.sort(key=lambda image: digest(image.id))
    tokens = tokenized_captions(listing, kept)
    images = [
        ManifestImage(
            id=image.id, split=split, checksum=checksums[image.id], references=tokens[image.id]
        )
        for split in SPLITS
        for image in kept
        if image.split == split
    ]
    return Manifest(images=images, skipped=sorted(faults), doubts=listing.doubts)
