"""From the `data` settings to a stored manifest."""

from itertools import chain
from pathlib import Path

from bench.config.settings import DEMO, DataSettings
from bench.data.checking import check_images, locate_images, shared_pictures
from bench.data.columns import Wanted
from bench.data.demo import write_demo
from bench.data.download import DATASETS
from bench.data.listing import SPLITS, Listing
from bench.data.manifest import Dataset, Manifest, ManifestImage
from bench.data.readers import read_listing
from bench.data.text_checks import dropped_letter_warnings, text_warnings
from bench.data.tokenizer import tokenize_groups
from bench.errors import UserError, first_few
from bench.progress import say
from bench.store.files import write_text
from bench.store.keys import digest
from bench.store.revisions import REVISIONS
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
    wanted = Wanted(
        "dataset", settings.image_column, settings.caption_column, settings.split_column
    )
    return read_listing(path, wanted)


def prepare_listing(listing: Listing, settings: DataSettings, store: Store) -> Dataset:
    listing.assign_splits()
    folder = Path(settings.images) if settings.images else None
    paths = None if settings.without_images else locate_images(listing, folder)
    images = listing.images.values()
    state = digest(
        REVISIONS["data"],
        settings.skip_bad_images,
        [(i.id, i.split, i.captions, _stamp(paths[i.id]) if paths else "unused") for i in images],
    )
    pointer = store.scratch("sources") / state
    with store.lock("data", state):
        key = pointer.read_text() if pointer.exists() else ""
        stored = _stored_manifest(store, key)
        manifest = stored or _build_manifest(listing, paths, settings.skip_bad_images)
        manifest = _with_names(manifest, listing)
        if manifest != stored:
            key = manifest.content_key()
            manifest.save(manifest_path(store, key))
            write_text(pointer, key)
            for note in listing.notes:
                say(note)
            for problem in listing.problems:
                say(f"Warning: {problem}")
    if manifest.skipped:
        say(f"Warning: skipped {len(manifest.skipped):,} images: {first_few(manifest.skipped)}.")
    return Dataset(key, manifest, [paths[image.id] for image in manifest.images] if paths else None)


def _stored_manifest(store: Store, key: str) -> Manifest | None:
    path = manifest_path(store, key)
    return Manifest.load(path) if key and path.exists() else None


def _with_names(manifest: Manifest, listing: Listing) -> Manifest:
    """Two listings can give one manifest and call its images differently. Take this one's names."""
    images = []
    for image in manifest.images:
        listed = listing.images[image.id]
        if (image.listed_file, image.listed_id) != (listed.file, listed.given_id):
            names = {"listed_file": listed.file, "listed_id": listed.given_id}
            image = image.model_copy(update=names)
        images.append(image)
    return manifest.model_copy(update={"images": images})


def manifest_path(store: Store, key: str) -> Path:
    return store.folder("data", key) / "manifest.json"


def _stamp(path: Path) -> Stamp | None:
    try:
        return stamp(path)
    except OSError:
        return None


def _build_manifest(listing: Listing, paths: dict[str, Path] | None, skip_bad: bool) -> Manifest:
    checksums, faults = check_images(paths) if paths else (dict.fromkeys(listing.images, ""), {})
    if faults and not (skip_bad and checksums):
        raise UserError(
            f"{len(faults):,} of {len(listing.images):,} images cannot be used:\n  "
            + "\n  ".join(list(faults.values())[:5])
            + "\nSet data.images to their folder, or data.skip_bad_images=true to leave them out."
            " If all features are imported, data.without_images=true does without them."
        )
    listing.problems += shared_pictures(listing, checksums) if paths else []
    kept = sorted((listing.images[key] for key in checksums), key=lambda image: digest(image.id))
    tokens = tokenize_groups([image.captions for image in kept])
    images = [
        ManifestImage(id=image.id, split=split, checksum=checksums[image.id], references=texts)
        for split in SPLITS
        for image, texts in zip(kept, ([t for t in texts if t] for texts in tokens), strict=True)
        if image.split == split
    ]
    if empty := [image.id for image, texts in zip(kept, tokens, strict=True) if "" in texts]:
        listing.problems.append(f"Left out captions with no words, of: {first_few(empty)}.")
    raw = [caption for image in kept for caption in image.captions]
    listing.problems += text_warnings("captions", raw)
    listing.problems += dropped_letter_warnings("captions", raw, list(chain(*tokens)))
    return Manifest(images=images, skipped=sorted(faults))
