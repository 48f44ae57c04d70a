"""Anyone's captions: reading a predictions file, and pairing it with references."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from bench.data.listing import image_id
from bench.data.readers import read_listing
from bench.data.records import json_records, parse_structured, table_records
from bench.data.tokenizer import tokenize_groups
from bench.errors import UserError, first_few
from bench.progress import say
from bench.storage.files import check_format
from bench.text import read_text


def read_predictions(path: Path) -> dict[str, str]:
    """Captions by image id: from JSON, JSON Lines, a table, or one of our runs."""
    text = read_text(path)
    content = parse_structured(text, path)
    if isinstance(content, dict) and str(content.get("format")).startswith("captionbench."):
        check_format(content, "predictions", 1, path)
        content = content.get("captions", {})
    records = table_records(text, path) if content is None else json_records(content, path)
    return unique_predictions([(record.name, record.captions) for record in records], str(path))


def unique_predictions(pairs: Sequence[tuple[object, Sequence[str]]], where: str) -> dict[str, str]:
    captions, repeated = {}, []
    for name, texts in pairs:
        if (key := image_id(name)) in captions or len(texts) > 1:
            repeated.append(key)
        if not texts:
            raise UserError(f"{where} has no caption for {key}.")
        captions[key] = texts[0]
    if repeated:
        raise UserError(f"{where} has several predictions for: {first_few(repeated)}.")
    if not captions:
        raise UserError(f"{where} has no predictions.")
    return captions


def read_references(path: Path) -> dict[str, list[str]]:
    listing = read_listing(path)
    return {key: image.captions for key, image in listing.images.items()} | listing.unsplit


def select_references(
    images: Sequence[str],
    known: Mapping[str, Sequence[str]],
    max_refs: int | None,
    tokenized: bool = False,
) -> list[list[str]]:
    """The first tokenized references of each of the predicted images."""
    groups = [list(known.get(image, [])) for image in images]
    groups = groups if tokenized else tokenize_groups(groups)
    texts = [[text for text in group if text][:max_refs] for group in groups]
    if bare := [image for image, group in zip(images, texts, strict=True) if not group]:
        raise UserError(f"There are no references for: {first_few(bare)}.")
    if empty := sum(group.count("") for group in groups):
        say(f"Warning: left out {empty:,} references that have no words.")
    if len(images) < (total := sum(map(bool, known.values()))):
        say(f"Warning: scoring the {len(images):,} images with predictions, of {total:,}.")
    if max_refs and (short := sum(len(group) < max_refs for group in texts)):
        say(f"Warning: {short:,} images have fewer than {max_refs} references.")
    if len(images) == 1:
        say("Warning: CIDEr is always 0 for one image, since no n-gram is rarer than another.")
    return texts
