"""Detecting a dataset's format and reading it into a listing."""

import re
from pathlib import Path
from typing import Any

from bench.config.settings import Split
from bench.data.listing import Listing, image_id, split_named
from bench.errors import UserError, first_few
from bench.text import numbered_lines, parse_json, read_text

_TOKEN_LINE = re.compile(r"\s*(.+?)#[0-9]+(?:\s(.*))?", re.DOTALL)
_COCO_FILE = re.compile(r"captions_(train|val|test)([0-9]{4})\.json")
_FLICKR_LIST = re.compile(r"(?:.*[._])?(train|dev|val|test)(?:images)?\.txt", re.IGNORECASE)


def read_listing(path: Path) -> Listing:
    """Read a caption file, or the folder that holds a dataset. Splits may still be unassigned."""
    if not path.exists():
        raise UserError(f"The dataset {path} does not exist.")
    listing = _read_folder(path) if path.is_dir() else _read_file(path)
    if not listing.images:
        raise UserError(f"{path} lists no images.")
    return listing


def _read_folder(folder: Path) -> Listing:
    places = (folder, folder / "annotations")
    coco = sorted(f for p in places for f in p.glob("*.json") if _COCO_FILE.fullmatch(f.name))
    single = sorted([*folder.glob("dataset_*.json"), *folder.glob("*.token*")])
    if len(single) > 1 or (single and coco):
        names = first_few([file.name for file in single + coco])
        raise UserError(f"{folder} holds several caption files ({names}). Name the one to read.")
    if single:
        return _read_file(single[0])
    if not coco:
        raise UserError(
            f"Found no captions in {folder}. Looked for Karpathy's dataset_*.json, COCO's "
            "annotations/captions_*.json and a Flickr token file."
        )
    listing = Listing("COCO JSON", folder)
    for file in coco:
        split = split_named(re.split("[_0-9]", file.name)[1], str(file)) if coco[1:] else None
        _add_coco(listing, parse_json(read_text(file), str(file)), file, split)
    return listing


def _read_file(path: Path) -> Listing:
    text = read_text(path)
    if not re.match(r"\s*[\[{]", text):
        return _read_flickr(text, path)
    content = parse_json(text, str(path))
    if isinstance(content, list):
        content = {"annotations": content}
    if isinstance(content, dict) and "annotations" in content:
        folder = path.parent.parent if path.parent.name == "annotations" else path.parent
        listing = Listing("COCO JSON", folder)
        _add_coco(listing, content, path, None)
        return listing
    if isinstance(content, dict) and "images" in content:
        return _read_karpathy(content, path)
    raise UserError(f"{path} is neither Karpathy JSON nor COCO captions JSON.")


def _field(record: Any, name: str, kind: Any, where: str) -> Any:
    if not isinstance(record, dict) or not isinstance(record.get(name), kind):
        raise UserError(f"{where} has no usable {name!r}: {record!r:.120}")
    return record[name]


def _read_karpathy(content: dict[str, Any], path: Path) -> Listing:
    listing = Listing("Karpathy JSON", path.parent)
    for number, record in enumerate(_field(content, "images", list, str(path)), 1):
        where = f"{path}, image {number}"
        name = _field(record, "filename", str, where)
        file = f"{record['filepath']}/{name}" if record.get("filepath") else name
        split = split_named(_field(record, "split", str, where), where)
        image = listing.add(record.get("cocoid", name), file, split)
        image.captions += [
            _field(sentence, "raw", str, where)
            for sentence in _field(record, "sentences", list, where)
        ]
    return listing


def _add_coco(listing: Listing, content: Any, path: Path, split: Split | None) -> None:
    subfolder = f"{match[1]}{match[2]}/" if (match := _COCO_FILE.fullmatch(path.name)) else ""
    annotations = _field(content, "annotations", list, str(path))
    records = _field(content, "images", list, str(path)) if "images" in content else []
    for number, record in enumerate(records, 1):
        name = _field(record, "id", int | str, f"{path}, image {number}")
        listing.add(name, subfolder + str(record.get("file_name", name)), split)
    for number, record in enumerate(annotations, 1):
        where = f"{path}, annotation {number}"
        name = _field(record, "image_id", int | str, where)
        image = listing.images.get(image_id(name))
        if image is None and records:
            raise UserError(f"{where} is for the image {name}, which the file does not list.")
        image = image or listing.add(name, str(name), split)
        image.captions.append(_field(record, "caption", str, where))


def _read_flickr(text: str, path: Path) -> Listing:
    captions: dict[str, list[str]] = {}
    for number, line in numbered_lines(text):
        if not (match := _TOKEN_LINE.fullmatch(line)):
            raise UserError(f"{path}, line {number}: expected `image#n<tab>caption`: {line:.80}")
        captions.setdefault(match[1], []).append(match[2] or "")
    listing = Listing("Flickr tokens", path.parent)
    for file in sorted(path.parent.iterdir()):
        if match := _FLICKR_LIST.fullmatch(file.name):
            for _, line in numbered_lines(read_text(file)):
                name = line.strip()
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
    return listing
