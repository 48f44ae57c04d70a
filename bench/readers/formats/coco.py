"""COCO's annotation files, which list `images` and `annotations` apart."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.errors import UserError
from bench.readers.columns import NO_SPLIT, Wanted, choose_columns, describe_columns
from bench.readers.formats import READERS, CaptionFile, FileRecords, Reader, required_field
from bench.readers.listing import Record, gather_images
from bench.readers.matching import ImageIndex
from bench.readers.records import as_table, table_records
from bench.readers.tables.structured import objects_table

_COCO_FILE = re.compile(r"(?:captions|image_info)_([a-z]+[0-9]{4})\.json(\.gz)?")


@READERS.register_module()
class Coco(Reader):
    position = 2

    def recognises(self, file: CaptionFile) -> bool:
        if file.first_image is None:
            return False
        # Without annotations, `images` may also be a plain list of captions.
        return "annotations" in file.content or not file.wanted.is_header(list(file.first_image))

    def read(self, file: CaptionFile) -> FileRecords:
        return _read_coco(file.content, file.path, file.wanted)


def _read_coco(content: dict[str, Any], path: Path, wanted: Wanted) -> FileRecords:
    images = _coco_images(content["images"], path, wanted)
    annotations = content.get("annotations")
    if not annotations:  # test2014 has none
        return FileRecords("COCO JSON", images)

    table = as_table(annotations, path, wanted)
    of_annotations = replace(wanted, split=None if wanted.split != NO_SPLIT else NO_SPLIT)
    columns = choose_columns(table, of_annotations)
    listed = gather_images(images, one_split=False)
    records = list(table_records(table, columns, wanted))
    owners = ImageIndex(listed.values()).owners([record.name for record in records], str(path))
    names = {image.name.id: image.name for image in images}
    captions = []
    for row, record, owner in zip(table.rows, records, owners, strict=True):
        if owner is None:
            raise UserError(
                f"{table.where(row)} is for the image {record.name.main}, which is not listed."
            )
        image = listed[owner]
        name = names[image.given_id]
        captions.append(record._replace(name=name, split=image.split or record.split))

    # Where only the annotations give splits, an image's own entry must not count as having none.
    splits = {record.name: record.split for record in captions}
    images = [image._replace(split=splits.get(image.name, image.split)) for image in images]
    return FileRecords("COCO JSON", images + captions, describe_columns(table, columns, wanted))


def _coco_images(images: list[Any], path: Path, wanted: Wanted) -> list[Record]:
    """Return a record without captions for each entry of a COCO file's `images`."""
    named = _COCO_FILE.fullmatch(path.name)
    for number, image in enumerate(images, 1):
        required_field(image, "id", int | float | str, f"{path}, image {number}")
    table = objects_table(images, f"{path}, images")
    of_images = replace(wanted, image="id")
    columns = choose_columns(table, of_images, with_captions=False)

    records = []
    for record in table_records(table, columns, of_images):
        name = record.name
        if named:
            name = name._replace(file=f"{named[1]}/{name.file or name.main}")
        records.append(record._replace(name=name))
    return records
