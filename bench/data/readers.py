"""Detecting a dataset's format and reading it into a listing."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bench.config.settings import Split
from bench.data.folders import caption_files, image_files
from bench.data.listing import SPLIT_NAMES, Listing, collector_paused, image_id, split_named
from bench.data.records import Record, json_records, parse_structured, table_records
from bench.errors import UserError, first_few
from bench.text import numbered_lines, read_text

_TOKEN_LINE = re.compile(r"([^\t]+?#[0-9]+)(?:\s+([^\t]*))?")
_TOKEN_FILE = re.compile(r'\s*("?)[^\t\r\n,;|]+\.\w+#[0-9]+(["\s,;])')
_COCO_FILE = re.compile(r"(?:captions|image_info)_([a-z]+[0-9]{4})\.json")
_FLICKR_LIST = re.compile(r"(?:.*[._])?(train|dev|val|test)(?:images)?\.txt", re.IGNORECASE)


@collector_paused()
def read_listing(path: Path) -> Listing:
    """Read a caption file, or the folder that holds a dataset. Splits may still be unassigned."""
    if not path.exists():
        raise UserError(f"The dataset {path} does not exist.")
    folder = path if path.is_dir() else path.parent
    listing = Listing("", folder.parent if folder.name == "annotations" else folder)
    files = caption_files(path) if path.is_dir() else {path: None}
    for file, split in files.items():
        listing.format = _add_file(listing, file, split)
    if not files:
        listing.format = _add_sidecars(listing)
    if not listing.images:
        raise UserError(f"{path} lists no images.")
    return listing


def _add_file(listing: Listing, path: Path, split: Split | None) -> str:
    """Returns the format's name, as the other `_add` functions do."""
    text = read_text(path)
    if (content := parse_structured(text, path)) is None:
        if token := _TOKEN_FILE.match(text):
            as_published = not token[1] and token[2].isspace()  # or else saved by a spreadsheet
            read = _token_records if as_published else table_records
            return _add_flickr(listing, read(text, path), path)
        return _add_records(listing, table_records(text, path), split, "Table")
    del text
    if isinstance(content, dict) and "images" in content:
        images = _field(content, "images", list, str(path))
        if images and isinstance(images[0], dict) and "sentences" in images[0]:
            return _add_karpathy(listing, images, path)
        if images:
            return _add_coco(listing, content, path, split)
    return _add_records(listing, json_records(content, path), split, "JSON records")


def _field(record: Any, name: str, kind: Any, where: str) -> Any:
    if not isinstance(record, dict) or not isinstance(record.get(name), kind):
        raise UserError(f"{where} has no usable {name!r}: {record!r:.120}")
    return record[name]


def _add_records(
    listing: Listing, records: Iterable[Record], split: Split | None, format_name: str
) -> str:
    for record in records:
        own = split if record.split is None else split_named(record.split, record.where)
        listing.add(record.name, record.file or str(record.name), own).captions += record.captions
    return format_name


def _add_karpathy(listing: Listing, images: list[Any], path: Path) -> str:
    for number, record in enumerate(images, 1):
        where = f"{path}, image {number}"
        name = _field(record, "filename", str, where)
        file = f"{record['filepath']}/{name}" if record.get("filepath") else name
        split = split_named(_field(record, "split", str, where), where)
        listing.add(record.get("cocoid", name), file, split).captions += [
            _field(sentence, "raw", str, where)
            for sentence in _field(record, "sentences", list, where)
        ]
    return "Karpathy JSON"


def _add_coco(listing: Listing, content: dict[str, Any], path: Path, split: Split | None) -> str:
    subfolder = f"{match[1]}/" if (match := _COCO_FILE.fullmatch(path.name)) else ""
    for number, image in enumerate(content["images"], 1):
        name = _field(image, "id", int | float | str, f"{path}, image {number}")
        listing.add(name, subfolder + str(image.get("file_name", name)), split)
    for record in json_records(content.get("annotations", []), path):  # test2014 has none
        if (listed := listing.images.get(image_id(record.name))) is None:
            raise UserError(f"{record.where} is for the image {record.name}, which is not listed.")
        listed.captions += record.captions
    return "COCO JSON"


def _token_records(text: str, path: Path) -> Iterator[Record]:
    for number, line in numbered_lines(text):
        where = f"{path}, line {number}"
        if not (match := _TOKEN_LINE.fullmatch(line.strip())):
            raise UserError(f"{where}: expected `image#n<tab>caption`, and one tab: {line:.80}")
        yield Record(where, match[1], None, [match[2] or ""], None)


def _add_flickr(listing: Listing, records: Iterable[Record], path: Path) -> str:
    captions: dict[str, list[str]] = {}
    for record in records:
        captions.setdefault(re.sub("#[0-9]+$", "", record.name), []).extend(record.captions)
    named = {image_id(name): name for name in captions}  # Flickr30k's lists omit the suffix
    for file in sorted(path.parent.glob("[!.]*")):
        if match := _FLICKR_LIST.fullmatch(file.name):
            for _, line in numbered_lines(read_text(file)):
                name = named.get(image_id(line), line.strip())
                image = listing.add(name, name, split_named(match[1], str(file)))
                image.captions += captions.pop(name, [])
    if not listing.images:
        for name, texts in captions.items():
            listing.add(name, name).captions += texts
    elif captions:
        names = sorted(captions, key=lambda name: name.lower().endswith(".jpg"))
        listing.problems.append(
            f"Left out {len(names):,} captioned names that are in no split: {first_few(names)}."
        )
        listing.unsplit = {image_id(name): texts for name, texts in captions.items()}
    return "Flickr tokens"


def _add_sidecars(listing: Listing) -> str:
    """Images with a text file beside each, a caption a line. A folder's name may give the split."""
    for path in image_files(listing.folder):
        file = path.relative_to(listing.folder)
        image = listing.add(path.name, file.as_posix(), SPLIT_NAMES.get(file.parts[0].lower()))
        names = (path.with_suffix(".txt"), path.with_suffix(".TXT"), Path(f"{path}.txt"))
        if sidecar := next(filter(Path.is_file, names), None):
            image.captions += [line for _, line in numbered_lines(read_text(sidecar, empty=True))]
    if not any(image.captions for image in listing.images.values()):
        raise UserError(
            f"Found no captions in {listing.folder}: no Karpathy, COCO or Flickr file, no "
            "captions.csv, and no .txt files beside images. Name the caption file itself."
        )
    return "Images with text files"
