"""Anyone's captions: reading a predictions file, and pairing it with references."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

from bench.doubts import Doubt, doubt_of
from bench.errors import UserError, first_few
from bench.progress import note
from bench.readers.columns import Wanted
from bench.readers.formats import stored_records
from bench.readers.listing import ImageName, Listed, Record, gather_images, image_name
from bench.readers.matching import ImageIndex, Named
from bench.readers.reader import CaptionFile, read_file
from bench.readers.table import plain
from bench.store.records import Predictions

Texts = Mapping[str, Sequence[str]]
"""Captions by their image's id."""

_BRACKET = re.compile("-[lr][rsc]b-")


@dataclass(frozen=True)
class GivenCaptions:
    """One system's captions, under the names that their file gives the images."""

    source: str
    names: list[ImageName]
    captions: list[str]
    stored: bool = False
    """Whether a run made them. Their ids are then the store's, which need not be the listing's."""
    doubts: Sequence[Doubt] = ()
    references: Sequence[list[str]] = ()
    """Those of each caption, where the file brings its own."""
    is_numbered: bool = False
    """Whether the names only number the rows, so that the references must tell the images."""

    @property
    def name(self) -> str:
        """What stored doubts call it, which is no path."""
        return Path(self.source).name

    def by_image(
        self, index: ImageIndex, references: Texts, needed: Collection[str] = ()
    ) -> dict[str, str]:
        """Return the captions by stored id. With `needed`, those of unknown images are left out.

        `references` are those of the index's images.
        """
        images = self._stored_images(index) if self.stored else None
        if self.is_numbered:
            images = self._images_by_references(references)
        images = images or index.match(self.names, self.source, needed)
        unknown = [name.main for name, image in zip(self.names, images, strict=True) if not image]
        if unknown and not needed:
            raise UserError(f"There are no references for: {first_few(unknown)}.")

        captions: dict[str, str] = {}
        repeated: dict[str, None] = {}
        for image, caption in zip(images, self.captions, strict=True):
            if image in captions:
                repeated[image] = None
            elif image is not None:
                captions[image] = caption
        if repeated:
            raise UserError(
                f"{self.source} has several predictions for: {first_few(list(repeated))}. "
                "Keep one for each image. If they are several samples or seeds, give each its own "
                "file, and join the files' names with commas."
            )
        return captions

    def _images_by_references(self, references: Texts) -> list[str | None]:
        """Return, for each row, the image that has at least half of its references."""
        owners = defaultdict(set)
        for image, texts in references.items():
            for text in texts:
                owners[letters_of(text)].add(image)

        images: list[str | None] = []
        for name, texts in zip(self.names, self.references, strict=True):
            shared = Counter(image for text in texts for image in owners[letters_of(text)])
            most = max(shared.values(), default=0)
            best = sorted(image for image in shared if shared[image] == most)
            if name.main in best:
                best = [name.main]
            if len(best) > 1 and 2 * most >= len(texts):
                raise UserError(
                    f"{self.source} only numbers its rows, and the references of row {name.main} "
                    f"fit several images: {first_few(best)}. Add a column image_path."
                )
            images.append(best[0] if best and 2 * most >= len(texts) else None)
        return images

    def _stored_images(self, index: ImageIndex) -> list[str | None] | None:
        """Match by file name or by stored id. Return None if the listing has other ids."""
        images: list[str | None] = []
        for name in self.names:
            image = index.with_file(name.file, self.source) if name.file else None
            images.append(image or name.main)
        return images if all(image in index.images for image in images) else None


def read_predictions(
    path: Path, wanted: Wanted | None = None, root: Path = Path()
) -> GivenCaptions:
    """Read a file of predictions. `root` is the workspace whose readers are asked."""
    contents = read_file(CaptionFile(path, wanted or Wanted("predictions")), root)
    if contents.is_stored:
        return _stored(contents.records, str(path))
    if contents.note:
        note(contents.note)
    pairs = []
    for record in contents.records:
        if not record.captions:
            raise UserError(f"{path} has no caption for {record.name.main}.")
        pairs += [(record.name, caption) for caption in record.captions]
    if contents.repeats_rows:
        pairs = list(dict.fromkeys(pairs))
    if contents.references and len(pairs) > len(contents.records):
        raise UserError(f"{path} has several predictions in one row. Keep one for each image.")
    return replace(
        _given(str(path), pairs),
        doubts=contents.doubts,
        references=contents.references,
        is_numbered=contents.is_numbered,
    )


def letters_of(text: str) -> str:
    """Return what a caption keeps whether or not it is tokenized."""
    return plain(_BRACKET.sub("", normalize("NFC", text)))


def stored_captions(predictions: Predictions, source: str) -> GivenCaptions:
    """Return a run's captions."""
    return _stored(stored_records(predictions), source)


def _stored(records: list[Record], source: str) -> GivenCaptions:
    captions = [record.captions[0] for record in records]
    return GivenCaptions(source, [record.name for record in records], captions, stored=True)


def mapped_captions(captions: Mapping[Any, str]) -> GivenCaptions:
    for name, caption in captions.items():
        if not isinstance(caption, str):
            raise UserError(f"Each prediction must be one string, but {name} has {caption!r:.80}.")
    return _given("the mapping", [(image_name(name), text) for name, text in captions.items()])


def _given(source: str, pairs: Sequence[tuple[ImageName, str]]) -> GivenCaptions:
    if not pairs:
        raise UserError(f"{source} has no predictions.")
    captions = [normalize("NFC", text) for _, text in pairs]
    return GivenCaptions(source, [name for name, _ in pairs], captions)


def mapped_references(references: Mapping[Any, Sequence[str]]) -> dict[str, Listed]:
    records = []
    for name, value in references.items():
        is_many = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
        texts = list(value) if is_many else [value]
        for text in texts:
            if not isinstance(text, str):
                raise UserError(f"Each reference must be a string, but {name} has {text!r:.80}.")
        records.append(Record(image_name(name), [str(text) for text in texts]))
    return gather_images(records)


def coverage_doubts(name: str, predicted: Collection[str], known: Sequence[Named]) -> list[Doubt]:
    """Return what is doubtful about the choice of images. `known` are all that have references.

    A whole split is meant, and so is a sample of at most half. Any more has probably lost images.
    """
    splits = {image.split for image in known if image.id in predicted}
    doubts = []
    if any(image.split != "train" for image in known):
        trained = [image.id for image in known if image.split == "train" and image.id in predicted]
        doubts += doubt_of("training_images", trained, f"predictions in {name}", len(predicted))

    meant = [image for image in known if image.split in splits]
    lacking = [image.id for image in meant if image.id not in predicted]
    if lacking and 2 * len(predicted) > len(meant):
        doubts.append(Doubt("lacking_images", name, len(predicted), len(meant), tuple(lacking[:3])))
    elif len(predicted) < len(known):
        doubts.append(Doubt("subset", count=len(predicted), total=len(known)))
    if len(predicted) == 1:
        doubts.append(Doubt("one_image"))
    return doubts
