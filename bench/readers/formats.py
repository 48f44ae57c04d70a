"""The readers of the named formats.

They are asked in the order in which they stand. Those that look at `file.table` come last, because
a file that is no table is refused there.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.config.text import numbered_lines, read_text
from bench.doubts import doubt_of
from bench.errors import UserError
from bench.readers.columns import NO_SPLIT, VLMEVALKIT, Wanted, choose_columns
from bench.readers.listing import (
    SPLIT_NAMES,
    ImageName,
    Record,
    gather_images,
    image_files,
    image_name,
    known_split,
    without_suffix,
)
from bench.readers.matching import ImageIndex
from bench.readers.reader import CaptionFile, Contents, Reader, table_contents
from bench.readers.records import CAPTION_NUMBER, groups_in, table_records
from bench.readers.structured import json_table, objects_table
from bench.readers.table import Cells, Table, is_like_path, pairs_table, path_root
from bench.store.records import Predictions


class RunPredictions(Reader):
    """The `predictions.json` that a run has stored."""

    name = "A run's predictions"

    def recognises(self, file: CaptionFile) -> bool:
        content = file.json if isinstance(file.json, dict) else {}
        return str(content.get("format")).startswith("captionbench.")

    def contents(self, file: CaptionFile) -> Contents:
        records = stored_records(Predictions.parse(file.json, file.path))
        return Contents(self.name, records, is_stored=True)


def stored_records(predictions: Predictions) -> list[Record]:
    """Return a record for each of a run's captions."""
    records = []
    for key, caption in predictions.captions.items():
        records.append(Record(ImageName(key, key, predictions.files.get(key)), [caption]))
    return records


class LmmsEval(Reader):
    """What lmms-eval writes with `--log_samples`: JSON Lines, or once an object with `logs`.

    Each caption task keeps what it scores under its metrics' names, such as `coco_CIDEr`.
    """

    name = "lmms-eval samples"

    def recognises(self, file: CaptionFile) -> bool:
        return not file.wanted.named and self._scored_key(file) is not None

    def contents(self, file: CaptionFile) -> Contents:
        key = self._scored_key(file)
        rows = []
        for number, sample in enumerate(self._samples(file), 1):
            rows.append(_required(sample, str(key), dict, f"{file.path}, sample {number}"))
        table = objects_table(rows, str(file.path))
        return _harness_contents(self.name, table, file.wanted, "image_id", "pred")

    def _samples(self, file: CaptionFile) -> list[Any]:
        content = file.json
        if isinstance(content, dict):
            content = content.get("logs", [content])
        return content if isinstance(content, list) else []

    def _scored_key(self, file: CaptionFile) -> str | None:
        for first in self._samples(file)[:1]:
            if isinstance(first, dict) and {"doc_id", "filtered_resps"} <= first.keys():
                for key, value in first.items():
                    if isinstance(value, dict) and {"pred", "image_id"} <= value.keys():
                        return str(key)
        return None


def _harness_contents(name: str, table: Table, wanted: Wanted, image: str, said: str) -> Contents:
    """Read a table that has the references in its column `answer`, beside the predictions."""

    def records(column: str) -> list[Record]:
        named = replace(wanted, image=image, caption=column)
        return list(table_records(choose_columns(table, named)))

    if wanted.role != "predictions":
        return Contents(name, records("answer"))
    references = [each.captions for each in records("answer")] if "answer" in table.names else []
    return Contents(name, records(said), references=references, is_numbered=image == "index")


class Karpathy(Reader):
    """`dataset_coco.json`, `dataset_flickr8k.json` and their like."""

    name = "Karpathy JSON"

    def recognises(self, file: CaptionFile) -> bool:
        return "sentences" in (_first_image(file) or {})

    def contents(self, file: CaptionFile) -> Contents:
        fixed = f"{file.path} is {self.name}, whose fields are fixed."
        for part, column in file.wanted.named.items():
            if is_like_path(column):
                raise UserError(f"{fixed} Drop {file.wanted.option(part)}.")
        note = f"{fixed} The columns that you named are not used." if file.wanted.named else ""
        records = []
        for number, image in enumerate(file.json["images"], 1):
            records.append(self._record(image, f"{file.path}, image {number}", file.wanted))
        return Contents(self.name, records, note)

    def _record(self, image: Any, where: str, wanted: Wanted) -> Record:
        file = _required(image, "filename", str, where)
        if image.get("filepath"):
            file = f"{image['filepath']}/{file}"
        # Without a `cocoid`, the stored id comes from the file name, and `imgid` is the given id.
        given_id = image.get("cocoid", image.get("imgid"))
        name = image_name(image.get("cocoid", file), given_id=given_id, file=file)

        split = known_split(image.get("split"))
        if split is None and wanted.role == "dataset" and not wanted.split:
            raise UserError(
                f"{where}: the split {image.get('split')!r} is not one of {', '.join(SPLIT_NAMES)}."
            )

        sentences = _required(image, "sentences", list, where)
        kept = []
        for sentence in sentences:
            caption = _required(sentence, "raw", str, where)
            if not sentence.get("is_rejected") and not sentence.get("is_precanned"):
                kept.append(caption)
        groups = groups_in(image.get(wanted.group))
        return Record(name, kept, split, len(sentences) - len(kept), groups)


class Coco(Reader):
    """COCO's annotation files, which list `images` and `annotations` apart."""

    name = "COCO JSON"
    _FILE = re.compile(r"(?:captions|image_info)_([a-z]+[0-9]{4})\.json(\.gz)?")

    def recognises(self, file: CaptionFile) -> bool:
        first = _first_image(file)
        if first is None:
            return False
        # Without annotations, `images` may also be a plain list of captions.
        is_list = file.wanted.is_header(list(first)) or path_root(file.wanted.caption) == "images"
        return "annotations" in file.json or not is_list

    def contents(self, file: CaptionFile) -> Contents:
        images = self._images(file)
        annotations = file.json.get("annotations")
        if not annotations:  # test2014 has none
            return Contents(self.name, images)

        source = str(file.path)
        _required(file.json, "annotations", list | dict, source)
        wanted = replace(file.wanted, split=NO_SPLIT if file.wanted.split == NO_SPLIT else None)
        columns = choose_columns(json_table(annotations, source, wanted), wanted)
        listed = gather_images(images, one_split=False)
        records = list(table_records(columns))
        owners = ImageIndex(listed.values()).owners([record.name for record in records], source)
        names = {image.name.id: image.name for image in images}
        captions = []
        for row, record, owner in zip(columns.table.rows, records, owners, strict=True):
            if owner is None:
                where = columns.table.where(row)
                raise UserError(
                    f"{where} is for the image {record.name.main}, which is not listed."
                )
            image = listed[owner]
            name = names[image.given_id]
            captions.append(record._replace(name=name, split=image.split or record.split))

        # Where only the annotations give splits, an image's entry must not count as having none.
        splits = {record.name: record.split for record in captions}
        images = [image._replace(split=splits.get(image.name, image.split)) for image in images]
        return Contents(self.name, images + captions, columns.described())

    def _images(self, file: CaptionFile) -> list[Record]:
        """Return a record without captions for each entry of `images`."""
        for number, image in enumerate(file.json["images"], 1):
            _required(image, "id", int | float | str, f"{file.path}, image {number}")
        table = objects_table(file.json["images"], f"{file.path}, images")
        wanted = replace(file.wanted, image="id", caption=None)
        named = self._FILE.fullmatch(file.path.name)

        records = []
        for record in table_records(choose_columns(table, wanted, with_captions=False)):
            name = record.name
            if named:
                name = name._replace(file=f"{named[1]}/{name.file or name.main}")
            records.append(record._replace(name=name))
        return records


def _first_image(file: CaptionFile) -> dict[str, Any] | None:
    """Return the first object of a dataset's list `images`. Predictions are a table even so."""
    is_listing = isinstance(file.json, dict) and file.wanted.role != "predictions"
    images = file.json.get("images") if is_listing else None
    first = images[0] if isinstance(images, list) and images else None
    return first if isinstance(first, dict) else None


def _required(record: Any, name: str, kind: Any, where: str) -> Any:
    """Return a field of a JSON object. A missing one, or one of another type, is refused."""
    if not isinstance(record, dict) or not isinstance(record.get(name), kind):
        raise UserError(f"{where} has no usable {name!r}: {record!r:.120}")
    return record[name]


class TextFiles(Reader):
    """A folder of images with a text file beside each, a caption a line."""

    name = "Images with text files"

    def recognises(self, file: CaptionFile) -> bool:
        return file.path.is_dir() and file.wanted.role != "predictions"

    def contents(self, file: CaptionFile) -> Contents:
        folder = file.path
        records = []
        for path in image_files(folder):
            name = path.relative_to(folder)
            beside = (path.with_suffix(".txt"), path.with_suffix(".TXT"), Path(f"{path}.txt"))
            text = next(filter(Path.is_file, beside), None)
            lines = numbered_lines(read_text(text, empty=True)) if text else []
            split = SPLIT_NAMES.get(name.parts[0].lower())
            records.append(Record(image_name(name.as_posix()), [line for _, line in lines], split))
        if not any(record.captions for record in records):
            raise UserError(
                f"Found no captions in {folder}: no Karpathy, COCO or Flickr file, no "
                "captions.csv, and no .txt files beside images. Name the caption file itself."
            )

        used = {record.name.main for record in records}
        used |= {without_suffix(name) for name in used}
        texts = (path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*.[tT][xX][tT]"))
        unused = sorted(name for name in texts if name[: -len(".txt")] not in used)
        return Contents(self.name, records, doubts=doubt_of("unused_text", unused))


class FlickrTokens(Reader):
    """Lines such as `1.jpg#0 caption`, also after a spreadsheet has saved them as a table."""

    name = "Flickr tokens"
    _START = re.compile(r"\s*[^\t\r\n,;|\"]+\.\w+(#\w+)?#[0-9]+\s")
    _LINE = re.compile(r"([^\t]+?#[0-9]+)(?:\s+([^\t]*))?")

    def recognises(self, file: CaptionFile) -> bool:
        if self._START.match(file.text):
            return True
        table = file.table
        is_bare = table.is_text and not table.has_header and bool(table.rows)
        return is_bare and CAPTION_NUMBER.fullmatch(table.rows[0].cells[0]) is not None

    def contents(self, file: CaptionFile) -> Contents:
        table = self._lines(file) if self._START.match(file.text) else file.table
        return table_contents(self.name, table, file)._replace(has_split_lists=True)

    def _lines(self, file: CaptionFile) -> Table:
        rows = []
        for number, line in numbered_lines(file.text):
            parts = self._LINE.fullmatch(line.strip())
            if not parts:
                raise UserError(
                    f"{file.path}, line {number}: expected `image#n<tab>caption`, "
                    f"and one tab: {line:.80}"
                )
            rows.append(Cells(number, [parts[1], parts[2] or ""]))
        return pairs_table(str(file.path), "line", rows, is_text=True)


class VlmEvalKit(Reader):
    """The workbook of a caption task. `index` is the kit's own number, and no dataset's id."""

    name = "VLMEvalKit workbook"
    _FAILED = "Failed to obtain answer via API"

    def recognises(self, file: CaptionFile) -> bool:
        return not file.wanted.named and set(file.table.names) >= VLMEVALKIT

    def contents(self, file: CaptionFile) -> Contents:
        table = file.table
        image = "image_path" if "imagepath" in table.names else "index"
        contents = _harness_contents(self.name, table, file.wanted, image, "prediction")
        failed = []
        for record in contents.records:
            if any(self._FAILED in caption for caption in record.captions):
                failed.append(record.name.main)
        doubts = doubt_of("failed_answers", failed, file.path.name, len(contents.records))
        return contents._replace(doubts=doubts)


class Flickr30k(Reader):
    """Kaggle's `results.csv`, in which one row has lost the separator before its caption."""

    name = "Flickr30k table"
    _JOINED = re.compile(r"\s*([0-9]+)\s+(\S.*)", re.DOTALL)

    def recognises(self, file: CaptionFile) -> bool:
        return file.table.unit == "line" and file.table.names[1:] == ["commentnumber", "comment"]

    def contents(self, file: CaptionFile) -> Contents:
        rows = []
        for place, cells in file.table.rows:
            joined = None if any(cells[2:]) else self._JOINED.fullmatch("".join(cells[1:]))
            rows.append(Cells(place, [cells[0], *joined.groups()] if joined else cells))
        return table_contents(self.name, replace(file.table, rows=rows), file)


class TextCaps(Reader):
    """Each row has one caption, and repeats all of its image's as `reference_strs`."""

    name = "TextCaps"

    def recognises(self, file: CaptionFile) -> bool:
        has_both = {"captionstr", "referencestrs"} <= set(file.table.names)
        return has_both and file.wanted.role == "references"

    def contents(self, file: CaptionFile) -> Contents:
        wanted = replace(file.wanted, caption=file.wanted.caption or "caption_str")
        return table_contents(self.name, file.table, replace(file, wanted=wanted))
