"""From the `data` settings to a stored manifest."""

from pathlib import Path

from bench.config.settings import DEMO, DataSettings
from bench.data.checking import check_images, locate_images, shared_pictures
from bench.data.demo import write_demo
from bench.data.download import DATASETS
from bench.data.listing import SPLITS, Listing
from bench.data.manifest import Dataset, Manifest, ManifestImage
from bench.data.readers import read_listing
from bench.data.tokenizer import tokenize_groups
from bench.errors import UserError, first_few
from bench.progress import say
from bench.revisions import REVISIONS
from bench.storage.files import write_text
from bench.storage.keys import digest
from bench.storage.store import Store


def prepare(settings: DataSettings, store: Store) -> Dataset:
    """The dataset as it is on disk now. Images are opened again only if a file has changed."""
    path = Path(settings.path)
    if settings.path == DEMO:
        path = write_demo(settings.demo_images, store)
    elif not path.exists() and len(path.parts) > 1 and path.parts[1] in DATASETS:
        raise UserError(f"{path} does not exist. `bench data download {path.parts[1]}` fetches it.")
    return prepare_listing(read_listing(path), settings, store)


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
        if pointer.exists() and manifest_path(store, key := pointer.read_text()).exists():
            manifest = Manifest.load(manifest_path(store, key))
        else:
            manifest = _build_manifest(listing, paths, settings.skip_bad_images)
            key = manifest.content_key()
            manifest.save(manifest_path(store, key))
            write_text(pointer, key)
            for problem in listing.problems:
                say(f"Warning: {problem}")
    if manifest.skipped:
        say(f"Warning: skipped {len(manifest.skipped):,} images: {first_few(manifest.skipped)}.")
    return Dataset(key, manifest, [paths[image.id] for image in manifest.images] if paths else None)


def manifest_path(store: Store, key: str) -> Path:
    return store.folder("data", key) / "manifest.json"


def _stamp(path: Path) -> tuple[str, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return str(path.absolute()), status.st_size, status.st_mtime_ns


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
    return Manifest(images=images, skipped=sorted(faults))
