"""Finding a listing's images on disk and checking that they open."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bench.data.folders import image_files
from bench.data.images import open_image
from bench.data.listing import SPLITS, Listed, Listing, collector_paused
from bench.data.matching import NameIndex
from bench.data.names import base_name
from bench.data.text_checks import text_warnings
from bench.errors import UserError, first_few
from bench.progress import progress_bar
from bench.store.keys import file_checksum

_CHUNK = 256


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


def check_images(paths: dict[str, Path]) -> tuple[dict[str, str], dict[str, str]]:
    """Decode every image. Gives the checksums of the good ones and the faults of the others."""

    def check(key: str) -> str | UserError:
        try:
            open_image(paths[key])
        except UserError as error:
            return UserError(str(error))  # without the traceback, which holds the pixels
        return file_checksum(paths[key])[:16]

    checksums, faults = {}, {}
    keys = list(paths)
    with ThreadPoolExecutor() as pool, progress_bar("Checking images", len(keys), "image") as bar:
        for start in range(0, len(keys), _CHUNK):
            chunk = keys[start : start + _CHUNK]
            for key, result in zip(chunk, pool.map(check, chunk), strict=True):
                if isinstance(result, UserError):
                    faults[key] = str(result)
                else:
                    checksums[key] = result
            bar.update(len(chunk))
    return checksums, faults


def survey(listing: Listing, folder: Path | None) -> dict[str, Any]:
    """What `bench data` reports: the images of each split, the captions, and the problems."""
    listing.assign_splits()
    images, problems = list(listing.images.values()), list(listing.problems)
    paths = locate_images(listing, folder)
    if not any(map(os.path.isfile, paths.values())):
        problems.append(
            f"None of the images is in {folder or listing.folder}. Name their folder with --images."
        )
    else:
        checksums, faults = check_images(paths)
        problems += faults.values()
        problems += shared_pictures(listing, checksums)
    if bare := [image.file for image in images if not image.captions]:
        problems.append(f"{len(bare):,} images have no captions: {first_few(bare)}.")
    if blank := [i.file for i in images if not all(map(str.strip, i.captions))]:
        problems.append(f"{len(blank):,} images have an empty caption: {first_few(blank)}.")
    problems += text_warnings("captions", [text for image in images for text in image.captions])
    sizes = Counter(image.split for image in images)
    return {
        "images": {split: sizes[split] for split in SPLITS if sizes[split]},
        "captions": sum(len(image.captions) for image in images),
        "problems": problems,
    }


def shared_pictures(listing: Listing, checksums: dict[str, str]) -> list[str]:
    """A problem if one picture is in two splits under two names. Official splits have a few."""
    first: dict[str, Listed] = {}
    pairs = []
    for key, checksum in checksums.items():
        image = listing.images[key]
        if (twin := first.setdefault(checksum, image)).split != image.split:
            pairs.append(f"{twin.file} ({twin.split}) = {image.file} ({image.split})")
    return [f"Identical files are in different splits: {first_few(pairs, 3)}."] if pairs else []
