"""Finding a listing's images on disk and checking that they open."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from bench.data.folders import image_files
from bench.data.images import open_image
from bench.data.listing import Listing, collector_paused
from bench.data.matching import NameIndex
from bench.data.names import base_name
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


class Checked(NamedTuple):
    """What opening the images has shown, by their ids."""

    checksums: dict[str, str]
    """Of the files."""
    pictures: dict[str, str]
    """Of the pixels, which a copy keeps in another format or with other metadata."""
    faults: dict[str, str]


def check_images(paths: dict[str, Path]) -> Checked:
    """Decode every image."""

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
