"""Reading a dataset into a listing: finding its caption files, and its splits."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from bench.config.settings import Split
from bench.config.text import numbered_lines, read_text
from bench.doubts import doubt_of
from bench.errors import UserError, first_few
from bench.readers.columns import NO_SPLIT, Wanted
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
)
from bench.readers.matching import ImageIndex
from bench.readers.reader import CaptionFile, Contents, ReaderError, read_file, workspace_reader

_SPLIT = "(?P<split>train|restval|val|valid|validation|dev|test)"
_TABLE = r"\.(json|jsonl|csv|tsv)"
_FAMILIES = [  # the first family that matches any file is the dataset
    r"dataset_.*\.json",
    r"(?!.*lemma).*\.token(\.txt)?",
    rf"captions_{_SPLIT}[0-9]{{4}}\.json",
    rf"(.*[._-])?{_SPLIT}{_TABLE}",
    rf"(captions|results|metadata|annotations)({_TABLE}|\.txt)",
    rf"{_SPLIT}[._-](captions|annotations){_TABLE}",
]
# These come last, so that a packed or converted copy beside a text file is no second dataset.
_FAMILIES += [rf"{family}\.gz" for family in _FAMILIES]
_FAMILIES += [
    rf"(.*[._-])?{_SPLIT}(-[0-9]+-of-[0-9]+(-[0-9a-f]+)?)?\.(parquet|xlsx)",
    r"(captions|results|metadata|annotations)\.(parquet|xlsx)",
    rf"(.*[._-])?{_SPLIT}[._-].*{_TABLE}",
]
_OUTPUT = re.compile(
    "(?<![a-z])(pred|preds|predictions?|generated|outputs?)(?![a-z])", re.IGNORECASE
)
_SHARD = re.compile(r"(.*-)([0-9]{1,6})-of-([0-9]{1,6})\b")
_METADATA = rf"metadata({_TABLE}|\.parquet)"
_FLICKR_LIST = re.compile(
    r"(?:.*[._])?(train|dev|val|valid|validation|test)(?:images)?\.txt", re.IGNORECASE
)


@collector_paused()
def read_listing(path: Path, wanted: Wanted | None = None, root: Path = Path()) -> Listing:
    """Read a caption file, or the folder that holds a dataset. Splits may still be unassigned.

    `root` is the workspace whose readers are asked. `path` is not relative to it.
    """
    if not path.exists():
        raise UserError(f"The dataset {path} does not exist.")
    wanted = wanted or Wanted()
    folder = path if path.is_dir() else path.parent
    folder = folder.parent if folder.name == "annotations" else folder
    files: dict[Path, Split | None] = {} if path.is_dir() else {path: None}
    if path.is_dir() and workspace_reader(CaptionFile(path, wanted), root):
        folder = path
    elif path.is_dir():
        files = _caption_files(path)
    sources = [_read_part(file, split, folder, wanted, root) for file, split in files.items()]
    sources = sources or [read_file(CaptionFile(folder, wanted), root)]
    records = (record for source in sources for record in source.records)
    splits_matter = wanted.role == "dataset" and not wanted.ignores_splits
    images = gather_images(records, one_split=splits_matter or wanted.role == "references")
    if not images:
        raise UserError(f"{path} lists no images.")

    notes = [source.note for source in sources if source.note]
    listing = Listing(sources[-1].format, sources[-1].photos or folder, images, notes=notes)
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
        unread = _unread_files(path, files, listing, wanted, root)
        listing.doubts += doubt_of("unread_files", unread, path.absolute().name)
        listing.doubts += doubt_of("missing_shards", _missing_shards(files), path.absolute().name)
    if wanted.separator:
        _part_captions(listing, wanted.separator)
    if splits_matter:
        if len(files) == 1 and not listing.has_splits:
            _split_by_lists(listing, next(iter(files)), sources[0].has_split_lists)
        _split_by_folders(listing)
    elif wanted.role == "dataset":
        listing.images = {key: replace(image, split=None) for key, image in images.items()}
    return listing


def _caption_files(folder: Path) -> dict[Path, Split | None]:
    """Return one file that holds everything, or several that each stand for a split."""
    places = [*folder.glob("[!.]*"), *folder.glob("annotations/*"), *folder.glob("data/*.parquet")]
    files = sorted(file for file in places if file.is_file())
    for family in _FAMILIES:
        found = {f: m for f in files if (m := re.fullmatch(family, f.name, re.IGNORECASE))}
        if _SPLIT in family:  # a model's output beside the dataset is no part of it
            found = {f: match for f, match in found.items() if not _OUTPUT.search(f.name)}
        if len({file.with_suffix("") for file in found}) < len(found):
            raise _several(folder, found)  # one file in two formats
        if len(found) == 1:
            return dict.fromkeys(found)
        if found and _SPLIT not in family:
            raise _several(folder, found)
        if found:
            return _of_several_splits({f: known_split(m["split"]) for f, m in found.items()})
    return _metadata_files(folder)


def _metadata_files(folder: Path) -> dict[Path, Split | None]:
    """Return the files of Hugging Face's folders: `train/metadata.jsonl`, `val/0000.parquet`."""
    files: dict[Path, Split | None] = {}
    for part in sorted(folder.iterdir()):
        split = known_split(part.name)
        if split is None or not part.is_dir():
            continue
        found = [f for f in sorted(part.iterdir()) if re.fullmatch(_METADATA, f.name.lower())]
        if len(found) > 1:
            raise _several(part, found)
        files |= dict.fromkeys(found or sorted(part.glob("[!.]*.parquet")), split)
    return _of_several_splits(files)


def _of_several_splits(files: dict[Path, Split | None]) -> dict[Path, Split | None]:
    """Return the files, without their split if all have the same.

    Hugging Face calls all shards `train` where a dataset has no splits, or names them inside.
    """
    are_shards = all(file.suffix == ".parquet" for file in files)
    if len(files) == 1 or (are_shards and len(set(files.values())) == 1):
        return dict.fromkeys(files)
    return files


def _several(folder: Path, files: Iterable[Path]) -> UserError:
    names = first_few([file.name for file in files])
    return UserError(f"{folder} holds several caption files ({names}). Name one.")


def _read_part(
    path: Path, split: Split | None, folder: Path, wanted: Wanted, root: Path
) -> Contents:
    """Read one file of the dataset in `folder`. Its name or its own folder stands for `split`."""
    source = read_file(CaptionFile(path, replace(wanted, guess_split=split is None)), root)
    records = source.records
    if split is not None:
        records = [record._replace(split=record.split or split) for record in records]
    is_below = path.parent != folder and path.parent.name not in ("annotations", "data")
    if is_below and not source.photos:
        # Hugging Face's `train/metadata.jsonl` names its images from its own folder.
        inside = path.parent.relative_to(folder).as_posix()
        records = [record._replace(name=_inside(inside, record.name)) for record in records]
    return source._replace(records=records)


def _inside(folder: str, name: ImageName) -> ImageName:
    if name.file is None:
        return name
    file = f"{folder}/{name.file}"
    return ImageName(file if name.main == name.file else name.main, name.id, file)


def _unread_files(
    folder: Path, files: Collection[Path], listing: Listing, wanted: Wanted, root: Path
) -> list[str]:
    """Return the files, such as `eval.csv`, that lie beside the splits' and have more images."""
    others = set()
    for file in files:
        if re.search(rf"(?<![a-z]){_SPLIT}", file.relative_to(folder).as_posix().lower()):
            is_in_own_folder = known_split(file.parent.name) and file.parent != folder
            pattern = f"../[!.]*/*{file.suffix}" if is_in_own_folder else f"[!.]*{file.suffix}"
            others |= {Path(os.path.normpath(other)) for other in file.parent.glob(pattern)}
    others -= {Path(os.path.normpath(file)) for file in files}

    unread = []
    for file in sorted(others):
        if _OUTPUT.search(file.name) or file.is_dir():
            continue
        try:
            records = read_file(CaptionFile(file, replace(wanted, split=NO_SPLIT)), root).records
        except ReaderError:
            raise
        except UserError:
            continue  # it is no file of captions
        captioned = {image_id(record.name.main) for record in records if record.captions}
        if captioned - listing.images.keys():
            unread.append(os.path.relpath(file, folder))
    return unread


def _missing_shards(files: Collection[Path]) -> list[str]:
    """Return the files that names such as `train-00000-of-00004.parquet` promise in vain."""
    present = defaultdict(set)
    for file in files:
        shard = _SHARD.match(file.name)
        if shard:
            present[shard[1], shard[3]].add(int(shard[2]))
    missing = []
    for (start, total), numbers in present.items():
        first = int(int(total) in numbers)  # some count from 1
        absent = sorted(set(range(first, first + int(total))) - numbers)
        missing += [f"{start}{number:0{len(total)}}-of-{total}" for number in absent]
    return missing


def _part_captions(listing: Listing, separator: str) -> None:
    separator = separator.replace("\\n", "\n").replace("\\t", "\t")  # as a shell passes them on
    for image in listing.images.values():
        parts = [part.strip() for text in image.captions for part in text.split(separator)]
        image.captions = [part for part in parts if part]


def _split_by_lists(listing: Listing, captions: Path, is_flickr: bool) -> None:
    """If train, dev and test lists lie beside the captions, keep the images that they name."""
    lists = {}
    for file in sorted(captions.parent.glob("[!.]*")):
        named = _FLICKR_LIST.fullmatch(file.name)
        # Beside any other format, `train.txt` may be anything, so only Flickr's own names count.
        is_list = is_flickr or file.name.lower().endswith("images.txt")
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
            if key is not None or is_flickr:
                records.append((key, Record(name, [], split)))

    unsplit = dict(listing.images)
    joined = []
    for key, record in records:
        if key in unsplit:
            image = unsplit.pop(key)
            record = record._replace(captions=image.captions, groups=image.groups)
        joined.append(record)
    listing.images = gather_images(joined)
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
