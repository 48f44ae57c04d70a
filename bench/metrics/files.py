"""Anyone's captions: reading a predictions file, and pairing it with references."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from bench.data.columns import Wanted, choose_columns, describe_columns
from bench.data.listing import Listed, Record, gather_images
from bench.data.matching import ImageIndex
from bench.data.names import ImageName, image_name
from bench.data.records import as_table, read_content, table_records
from bench.data.text_checks import dropped_letter_warnings, text_warnings
from bench.data.tokenizer import tokenize_groups
from bench.errors import UserError, first_few
from bench.progress import say
from bench.store.files import read_json, write_json
from bench.store.keys import digest
from bench.store.predictions import Predictions
from bench.store.revisions import REVISIONS

_WORTH_KEEPING = 500
"""Images."""


@dataclass(frozen=True)
class GivenCaptions:
    """One system's captions, under the names that their file gives the images."""

    source: str
    names: list[ImageName]
    captions: list[str]
    stored: bool = False
    """Whether a run made them. Their ids are then the store's, which need not be the listing's."""

    def by_image(self, index: ImageIndex, needed: Collection[str] = ()) -> dict[str, str]:
        """Return the captions by stored id. With `needed`, those of unknown images are left out."""
        images = self._stored_images(index) if self.stored else None
        images = images or index.match(self.names, self.source, needed)
        unknown = [name.main for name, image in zip(self.names, images, strict=True) if not image]
        if unknown and not needed:
            raise UserError(f"There are no references for: {first_few(unknown)}.")

        captions: dict[str, str] = {}
        repeated = []
        for image, caption in zip(images, self.captions, strict=True):
            if image in captions:
                repeated.append(image)
            elif image is not None:
                captions[image] = caption
        if repeated:
            raise UserError(f"{self.source} has several predictions for: {first_few(repeated)}.")
        return captions

    def _stored_images(self, index: ImageIndex) -> list[str | None] | None:
        """Match by file name or by stored id. Return None if the listing has other ids."""
        images: list[str | None] = []
        for name in self.names:
            image = index.with_file(name.file, self.source) if name.file else None
            images.append(image or name.main)
        return images if all(image in index.images for image in images) else None


def read_predictions(path: Path, wanted: Wanted | None = None) -> GivenCaptions:
    """Read a table or JSON of any usual layout, or a run's `predictions.json`."""
    wanted = wanted or Wanted("predictions")
    content = read_content(path, wanted)
    if isinstance(content, dict) and str(content.get("format")).startswith("captionbench."):
        return stored_captions(Predictions.parse(content, path), str(path))

    table = as_table(content, path, wanted)
    columns = choose_columns(table, wanted)
    if table.has_header:
        say(describe_columns(table, columns, wanted))
    pairs = []
    for record in table_records(table, columns, wanted):
        if not record.captions:
            raise UserError(f"{path} has no caption for {record.name.main}.")
        pairs += [(record.name, caption) for caption in record.captions]
    if columns.beside_references:  # a row for each reference, and the same prediction in each
        pairs = list(dict.fromkeys(pairs))
    return _given(str(path), pairs)


def stored_captions(predictions: Predictions, source: str) -> GivenCaptions:
    names = [ImageName(key, key, predictions.files.get(key)) for key in predictions.captions]
    return GivenCaptions(source, names, list(predictions.captions.values()), stored=True)


def mapped_captions(captions: Mapping[Any, str]) -> GivenCaptions:
    for name, caption in captions.items():
        if not isinstance(caption, str):
            raise UserError(f"Each prediction must be one string, but {name} has {caption!r:.80}.")
    return _given("The mapping", [(image_name(name), text) for name, text in captions.items()])


def _given(source: str, pairs: Sequence[tuple[ImageName, str]]) -> GivenCaptions:
    if not pairs:
        raise UserError(f"{source} has no predictions.")
    return GivenCaptions(source, [name for name, _ in pairs], [text for _, text in pairs])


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


def tokenized_references(images: Sequence[Listed]) -> list[list[str]]:
    """Tokenize each image's references, and warn of text that the metrics cannot handle."""
    groups = _tokenized_once([image.captions for image in images])
    texts = [text for image in images for text in image.captions]
    tokens = [text for group in groups for text in group]
    warnings = text_warnings("references", texts)
    for warning in warnings + dropped_letter_warnings("references", texts, tokens):
        say(f"Warning: {warning}")
    return groups


def _tokenized_once(groups: list[list[str]]) -> list[list[str]]:
    """Tokenize references. Many of them are kept in the user's cache, for the next system."""
    if len(groups) < _WORTH_KEEPING:
        return tokenize_groups(groups)
    key = digest(REVISIONS["data"], groups)
    path = user_cache_path("captionbench") / "references" / f"{key}.json"
    if not path.exists():
        write_json(path, tokenize_groups(groups))
    tokenized: list[list[str]] = read_json(path)
    return tokenized


def select_references(
    images: Sequence[str], groups: Sequence[Sequence[str]], max_refs: int | None
) -> list[list[str]]:
    """Return the first `max_refs` of each image's tokenized references."""
    texts = [[text for text in group if text][:max_refs] for group in groups]
    if bare := [image for image, group in zip(images, texts, strict=True) if not group]:
        raise UserError(f"There are no references for: {first_few(bare)}.")
    if empty := sum(group.count("") for group in groups):
        say(f"Warning: left out {empty:,} references that have no words.")
    if max_refs and (short := sum(len(group) < max_refs for group in texts)):
        say(f"Warning: {short:,} images have fewer than {max_refs} references.")
    if len(images) == 1:
        say("Warning: CIDEr is always 0 for one image, since no n-gram is rarer than another.")
    return texts
