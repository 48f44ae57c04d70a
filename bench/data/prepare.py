"""From the `data` settings to a stored manifest: checked images, splits and tokenized captions."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from bench.config.settings import DEMO, DataSettings, Split, VocabularySettings
from bench.data.demo import write_demo
from bench.data.download import DATASETS
from bench.data.images import open_image
from bench.data.manifest import Dataset
from bench.data.text_checks import reference_doubts
from bench.data.tokenizer import tokenize_groups
from bench.data.words import WordSummary, summarise_words
from bench.doubts import Doubt, doubt_of
from bench.errors import DamagedError, NewerVersionError, UserError, first_few
from bench.progress import note, progress_bar
from bench.readers.columns import Wanted
from bench.readers.datasets import read_listing
from bench.readers.listing import SPLITS, Listed, Listing, base_name, collector_paused, image_files
from bench.readers.matching import NameIndex
from bench.store.cache import cached_value
from bench.store.keys import Stamp, digest, file_checksum, stamp
from bench.store.manifests import Manifest, ManifestImage, manifest_path
from bench.store.revisions import revision
from bench.store.store import Store

_CHUNK = 256
# The field's own splits have a few copies. They stay, so that scores compare with published ones.
_OFFICIAL_TEST_IDS = ("058199352b6550c2", "5b18d5c12a1ca2f3")  # Karpathy's COCO, and Flickr8k
_KARPATHYS_FLICKR30K = {"train": 29_000, "val": 1_014, "test": 1_000}


def prepare(settings: DataSettings, store: Store, root: Path = Path()) -> Dataset:
    """Return the dataset as it is on disk now.

    `root` is the workspace: its readers are asked, and the settings' paths are relative to it.
    """
    return prepare_listing(read_dataset(settings, store, root), settings, store, root)


def read_dataset(
    settings: DataSettings, store: Store, root: Path = Path(), group: str | None = None
) -> Listing:
    """Return the listing that the `data` settings name, with the further column `group`."""
    path = Path(settings.path)
    if settings.path == DEMO:
        path = write_demo(settings.demo_images, store)
    elif not (root / path).exists() and len(path.parts) > 1 and path.parts[1] in DATASETS:
        raise UserError(f"{path} does not exist. `bench data download {path.parts[1]}` fetches it.")
    else:
        path = root / path
    columns = (settings.image_column, settings.caption_column, settings.split_column)
    wanted = Wanted("dataset", *columns, separator=settings.caption_separator, group=group)
    return read_listing(path, wanted, root)


def prepare_listing(
    listing: Listing, settings: DataSettings, store: Store, root: Path = Path()
) -> Dataset:
    """Return a listing's dataset. Its images are opened again only if something has changed.

    The cache's key has all that the listing holds, and so covers whichever reader made it.
    """
    folder = root / settings.images if settings.images else None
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


@collector_paused()
def locate_images(listing: Listing, folder: Path | None) -> dict[str, Path]:
    """Return each image's path: as listed if that exists, else the file of that name nearby.

    An image that is nowhere keeps its listed path, and `check_images` reports it.
    """
    if folder is not None and not folder.is_dir():
        raise UserError(f"The image folder {folder} does not exist.")
    root = folder or listing.folder
    paths = {key: root / image.file for key, image in listing.images.items()}
    lost = {key: listing.images[key].file for key in paths if not os.path.isfile(paths[key])}
    if not lost:
        return paths

    on_disk = NameIndex(path.relative_to(root).as_posix() for path in image_files(root))
    found = _find_files(lost, on_disk, root)
    addresses = {key: listing.images[key].given_id or key for key in lost if "://" in lost[key]}
    if not found:  # pictures that were downloaded from their addresses are named by their ids
        found = _find_files(addresses, on_disk, root)
    folders = {path.parent for key, path in paths.items() if key not in lost}
    folders |= {path.parent for key, path in found.items() if path.name == base_name(lost[key])}
    if folders:  # where the others have their listed names, `masks/2.png` is no guess for `2.jpg`
        found = {key: path for key, path in found.items() if path.parent in folders}

    # A file that the listing gives to one image is never a guess for another.
    owners = {paths[key]: listing.images[key].file for key in paths if key not in lost}
    for key in sorted(found, key=lambda key: found[key].name != base_name(lost[key])):
        if owners.setdefault(found[key], lost[key]) == lost[key]:
            paths[key] = found[key]
    return paths


def _find_files(names: dict[str, str], on_disk: NameIndex, root: Path) -> dict[str, Path]:
    found = {}
    for key, name in names.items():
        candidates = [root / file for file in on_disk.find(name)]
        if len(candidates) > 1 and len({path.resolve() for path in candidates}) > 1:
            files = first_few([str(path) for path in candidates])
            raise UserError(f"Several files could be the image {name}: {files}.")
        if candidates:
            found[key] = candidates[0]
    return found


class Checked(NamedTuple):
    """What opening the images has shown, by their ids."""

    checksums: dict[str, str]
    """Of the files."""
    pictures: dict[str, str]
    """Of the pixels, which a copy keeps in another format or with other metadata."""
    faults: dict[str, str]


def check_images(paths: dict[str, Path]) -> Checked:
    """Decode every image, and return its checksums or its fault."""

    def check(key: str) -> tuple[str, str] | str:
        try:
            image = open_image(paths[key])
        except UserError as error:
            return str(error)
        pixels = hashlib.sha256(image.tobytes()).hexdigest()
        return file_checksum(paths[key])[:16], f"{image.size} {pixels}"

    checked = Checked({}, {}, {})
    keys = list(paths)
    with ThreadPoolExecutor() as pool, progress_bar("Checking images", len(keys), "image") as bar:
        for start in range(0, len(keys), _CHUNK):
            chunk = keys[start : start + _CHUNK]
            for key, result in zip(chunk, pool.map(check, chunk), strict=True):
                if isinstance(result, str):
                    checked.faults[key] = result
                else:
                    checked.checksums[key], checked.pictures[key] = result
            bar.update(len(chunk))
    return checked


def settle_splits(listing: Listing, pictures: Mapping[str, str], default: Split | None) -> None:
    """Split a listing that has no splits, or else drop the training copies of held-out photos.

    `pictures` has a hash of each image's pixels. Without one, the name of its file stands for it.
    `default` is the split of all the images, instead of a seeded split.
    """
    images = list(listing.images.values())
    by_picture = defaultdict(list)
    for image in images:
        by_picture[pictures.get(image.id, image.file)].append(image)
    copies = list(by_picture.values())

    without = [image for image in images if image.split is None]
    if not without:
        _part_copies(listing, copies)
    elif len(without) < len(images):
        raise UserError(f"{without[0].file} has no split, but other images do.")
    elif default:
        for image in images:
            image.split = default
        listing.doubts.append(Doubt("unsplit", count=len(images)))
    else:
        _split_by_seed(copies)
        listing.doubts.append(Doubt("invented_split"))


def _split_by_seed(copies: list[list[Listed]]) -> None:
    """Split the pictures 80/10/10, each with all its copies. The ids alone decide the order."""
    held_out = max(1, len(copies) // 10) if len(copies) >= 3 else 0
    ordered = sorted(copies, key=lambda same: min(digest("split", image.id) for image in same))
    for rank, same in enumerate(ordered):
        for image in same:
            image.split = "test" if rank < held_out else "val" if rank < 2 * held_out else "train"


def _part_copies(listing: Listing, copies: list[list[Listed]]) -> None:
    is_official = _is_official(listing)
    dropped = []
    kept = []
    for same in copies:
        if len({image.split for image in same}) > 1 and not is_official:
            dropped += [image for image in same if image.split == "train"]
            same = [image for image in same if image.split != "train"]
        kept += [image for image in same if image.split != same[0].split]

    for image in dropped:
        del listing.images[image.id]
    listing.doubts += doubt_of("twins_dropped", [base_name(image.file) for image in dropped])
    listing.doubts += doubt_of("twins_kept", [base_name(image.file) for image in kept])


def _is_official(listing: Listing) -> bool:
    test_ids = sorted(image.id for image in listing.images.values() if image.split == "test")
    sizes = Counter(str(image.split) for image in listing.images.values())
    return digest(test_ids) in _OFFICIAL_TEST_IDS or sizes == _KARPATHYS_FLICKR30K


class Survey(NamedTuple):
    images: dict[str, int]
    captions: int
    problems: list[str]
    words: WordSummary | None


def survey(listing: Listing, folder: Path | None, vocabulary: VocabularySettings) -> Survey:
    """Count a listing's images and words, and name its problems. The listing gains its doubts."""
    problems: list[str] = []
    pictures: dict[str, str] = {}
    paths = locate_images(listing, folder)
    if any(map(os.path.isfile, paths.values())):
        _, pictures, faults = check_images(paths)
        problems += faults.values()
    else:
        problems.append(
            f"None of the images is in {folder or listing.folder}. Name their folder with --images."
        )
    settle_splits(listing, pictures, None)

    images = list(listing.images.values())
    bare = [image.file for image in images if not image.captions]
    if bare:
        problems.append(f"{len(bare):,} images have no captions: {first_few(bare)}.")
    tokens = tokenized_captions(listing, images)
    by_split: dict[str, list[str]] = {split: [] for split in SPLITS}
    for image in images:
        by_split[str(image.split)] += tokens[image.id]

    sizes = Counter(image.split for image in images)
    return Survey(
        images={split: sizes[split] for split in SPLITS if sizes[split]},
        captions=sum(len(image.captions) for image in images),
        problems=problems,
        words=summarise_words(by_split, vocabulary),
    )
