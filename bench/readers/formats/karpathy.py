"""Karpathy's split files: `dataset_coco.json`, `dataset_flickr8k.json` and their like."""

from typing import Any

from bench.errors import UserError
from bench.readers.columns import Wanted
from bench.readers.formats import READERS, CaptionFile, FileRecords, Reader, required_field
from bench.readers.listing import SPLIT_NAMES, Record, image_name, known_split


@READERS.register_module()
class Karpathy(Reader):
    position = 1

    def recognises(self, file: CaptionFile) -> bool:
        return "sentences" in (file.first_image or {})

    def read(self, file: CaptionFile) -> FileRecords:
        records = []
        for number, image in enumerate(file.content["images"], 1):
            records.append(_record(image, f"{file.path}, image {number}", file.wanted))
        return FileRecords("Karpathy JSON", records)


def _record(image: Any, where: str, wanted: Wanted) -> Record:
    file = required_field(image, "filename", str, where)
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

    sentences = required_field(image, "sentences", list, where)
    kept = []
    for sentence in sentences:
        caption = required_field(sentence, "raw", str, where)
        if not sentence.get("is_rejected") and not sentence.get("is_precanned"):
            kept.append(caption)
    return Record(name, kept, split, rejected=len(sentences) - len(kept))
