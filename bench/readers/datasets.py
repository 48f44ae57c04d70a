"""Reading a dataset into a listing: its files and its splits. `formats/` reads each file."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from bench.config.settings import Split
from bench.config.text import numbered_lines, read_text
from bench.doubts import Doubt, doubt_of
from bench.errors import UserError
from bench.readers.columns import NO_SPLIT, Wanted
from bench.readers.folders import caption_files, image_files, missing_shards, unread_tables
from bench.readers.formats import FLICKR_TOKENS, CaptionFile, FileRecords, read_records
from bench.readers.listing import (
    SPLIT_NAMES,
    ImageName,
    Listing,
    Record,
    base_name,
    collector_paused,
    gather_images,
    image_id,
    image_name,
    known_split,
    without_suffix,
)
from bench.readers.matching import ImageIndex

_FLICKR_LIST = re.compile(
    r"(?:.*[._])?(train|dev|val|valid|validation|test)(?:images)?\.txt", re.IGNORECASE
)


@collector_paused()
def read_listing(path: Path, wanted: Wanted | None = None) -> Listing:
    """Read a caption file, or the folder that holds a dataset. Splits may still be unassigned."""
    if not path.exists():
        raise UserError(f"The dataset {path} does not exist.")
    wanted = wanted or Wanted()
    folder = path if path.is_dir() else path.parent
    root = folder.parent if folder.name == "annotations" else folder
    files = caption_files(path) if path.is_dir() else {path: None}

    sources = [_read_file(file, split, root, wanted) for file, split in files.items()]
    sources = sources or [_read_sidecars(root)]
    records: Iterable[Record] = (record for source in sources for record in source.records)
    splits_matter = wanted.role == "dataset" and (wanted.split or "").lower() != NO_SPLIT
    images = gather_images(records, one_split=splits_matter or wanted.role == "references")
    if not images:
        raise UserError(f"{path} lists no images.")

    notes = [source.note for source in sources if source.note]
    listing = Listing(sources[-1].format, sources[-1].photos or root, images, notes=notes)
    rejected = sum(image.rejected for image in images.values())
    if rejected:
        listing.notes.append(
            f"Left out {rejected:,} captions that {path} marks as rejected or precanned."
        )
    files_listed = Counter(image.file for image in images.values())
    repeated = [base_name(file) for file, count in files_listed.items() if count > 1]
    listing.doubts += doubt_of("several_ids", repeated)
    listing.doubts += [doubt for source in sources for doubt in source.doubts]
    if path.is_dir():
        listing.doubts += _left_unread(path, files, listing, wanted)
    if wanted.separator:
        _part_captions(listing, wanted.separator)
    if splits_matter:
        if len(files) == 1 and not any(image.split for image in images.values()):
            _split_by_lists(listing, next(iter(files)))
        _split_by_folders(listing)
    elif wanted.role == "dataset":
        listing.images = {key: replace(image, split=None) for key, image in images.items()}
    return listing


def _left_unread(
    folder: Path, files: Collection[Path], listing: Listing, wanted: Wanted
) -> list[Doubt]:
    """Return the doubts about parts of a folder's dataset that the listing does not have."""
    unread = []
    for file in unread_tables(folder, files):
        try:
            records = read_records(CaptionFile(file, replace(wanted, split=NO_SPLIT))).records
        except UserError:
            continue  # it is no file of captions
        if any(
            each.captions and image_id(each.name.main) not in listing.images for each in records
        ):
            unread.append(os.path.relpath(file, folder))
    name = folder.absolute().name
    return [
        *doubt_of("unread_files", unread, name),
        *doubt_of("missing_shards", missing_shards(files), name),
    ]


def _part_captions(listing: Listing, separator: str) -> None:
    separator = separator.replace("\\n", "\n").replace("\\t", "\t")  # as a shell passes them on
    for image in listing.images.values():
        parts = [part.strip() for text in image.captions for part in text.split(separator)]
        image.captions = [part for part in parts if part]


def _read_file(path: Path, split: Split | None, root: Path, wanted: Wanted) -> FileRecords:
    """Read one caption file. `split` is the one that its name or its folder stands for."""
    source = read_records(CaptionFile(path, replace(wanted, guess_split=split is None)))
    records = source.records
    if split is not None:
        records = [record._replace(split=record.split or split) for record in records]
    if (
        path.parent != root
        and path.parent.name not in ("annotations", "data")
        and not source.photos
    ):
        # Hugging Face's `train/metadata.jsonl` names its images from its own folder.
        inside = path.parent.relative_to(root).as_posix()
        records = [record._replace(name=_inside(inside, record.name)) for record in records]
    return source._replace(records=records)


def _inside(folder: str, name: ImageName) -> ImageName:
    if name.file is None:
        return name
    file = f"{folder}/{name.file}"
    return ImageName(file if name.main == name.file else name.main, name.id, file)


def _read_sidecars(root: Path) -> FileRecords:
    """Read images with a text file beside each, a caption a line. A folder may give the split."""
    records = []
    for path in image_files(root):
        file = path.relative_to(root)
        names = (path.with_suffix(".txt"), path.with_suffix(".TXT"), Path(f"{path}.txt"))
        sidecar = next(filter(Path.is_file, names), None)
        lines = numbered_lines(read_text(sidecar, empty=True)) if sidecar else []
        split = SPLIT_NAMES.get(file.parts[0].lower())
        records.append(Record(image_name(file.as_posix()), [line for _, line in lines], split))
    if not any(record.captions for record in records):
        raise UserError(
            f"Found no captions in {root}: no Karpathy, COCO or Flickr file, no "
            "captions.csv, and no .txt files beside images. Name the caption file itself."
        )
    doubts = doubt_of("unused_text", _unused_text_files(root, records))
    return FileRecords("Images with text files", records, doubts=doubts)


def _unused_text_files(root: Path, records: list[Record]) -> list[str]:
    used = {record.name.main for record in records}
    used |= {without_suffix(name) for name in used}
    names = (path.relative_to(root).as_posix() for path in root.rglob("[!.]*.[tT][xX][tT]"))
    return sorted(name for name in names if name[: -len(".txt")] not in used)


def _split_by_lists(listing: Listing, captions: Path) -> None:
    """If train, dev and test lists lie beside the captions, keep the images that they name."""
    lists = {}
    for file in sorted(captions.parent.glob("[!.]*")):
        named = _FLICKR_LIST.fullmatch(file.name)
        # Beside any other format, `train.txt` may be anything, so only Flickr's own names count.
        is_list = listing.format == FLICKR_TOKENS or file.name.lower().endswith("images.txt")
        if named and is_list and file != captions:
            lists[file] = known_split(named[1])
    if not lists:
        return

    index = ImageIndex(listing.images.values())
    records = []
    for file, split in lists.items():
        names = [image_name(line) for _, line in numbered_lines(read_text(file))]
        for name, key in zip(names, index.match(names, str(file)), strict=True):
            if key is not None:
                image = listing.images[key]
                name = ImageName(image.id, image.given_id, image.file)
            if key is not None or listing.format == FLICKR_TOKENS:
                records.append((key, Record(name, [], split)))

    unsplit = dict(listing.images)
    listing.images = gather_images(
        record._replace(captions=unsplit.pop(key).captions) if key in unsplit else record
        for key, record in records
    )
    if unsplit:
        files = sorted(image.file for image in unsplit.values())
        files.sort(key=lambda name: name.lower().endswith(".jpg"))
        listing.doubts += doubt_of("in_no_split", [base_name(file) for file in files])


def _split_by_folders(listing: Listing) -> None:
    """If no image has a split, and all lie in folders such as `train/` and `val/`, take those."""
    splits = {}
    for image in listing.images.values():
        folders = image.file.lower().split("/")[:-1]
        named = [SPLIT_NAMES[folder] for folder in folders if folder in SPLIT_NAMES]
        if image.split is not None or not named:
            return
        splits[image.id] = named[0]
    if len(set(splits.values())) > 1:
        for key, split in splits.items():
            listing.images[key].split = split
        listing.notes.append("The splits were taken from the images' folders.")
