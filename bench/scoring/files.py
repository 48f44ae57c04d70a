"""Scoring anyone's captions, from a predictions file and a references file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.data.listing import image_id
from bench.data.readers import read_listing
from bench.errors import UserError, first_few
from bench.progress import say
from bench.scoring.tokenizer import tokenize_groups
from bench.storage.files import check_format
from bench.text import parse_json, read_text


def read_predictions(path: Path) -> dict[str, str]:
    """Captions by image id: from a list of objects, an id-to-caption map, or one of our runs."""
    content = parse_json(read_text(path), str(path))
    if isinstance(content, dict) and "format" in content:
        check_format(content, "predictions", 1, path)
        content = content.get("captions")
    pairs: list[tuple[Any, Any]]
    if isinstance(content, dict):
        pairs = list(content.items())
    elif isinstance(content, list) and all(isinstance(item, dict) for item in content):
        pairs = [(item.get("image_id"), item.get("caption")) for item in content]
    else:
        raise UserError(f"{path} must be a list of {{image_id, caption}} objects.")
    captions, repeated = {}, []
    for number, (name, caption) in enumerate(pairs, 1):
        if name is None or not isinstance(caption, str):
            raise UserError(f"{path}, prediction {number} needs an image_id and a text caption.")
        if (key := image_id(name)) in captions:
            repeated.append(key)
        captions[key] = caption
    if repeated:
        raise UserError(f"{path} has several predictions for: {first_few(repeated)}.")
    if not captions:
        raise UserError(f"{path} has no predictions.")
    return captions


@dataclass(frozen=True)
class Aligned:
    images: list[str]
    captions: list[str]
    references: list[list[str]]


def align(predictions: dict[str, str], references: Path, max_refs: int | None) -> Aligned:
    """Pair predictions with their tokenized references, in an order that the ids alone decide."""
    known = {k: i.captions for k, i in read_listing(references).images.items() if i.captions}
    images = sorted(predictions)
    tokens = tokenize_groups([known.get(image, []) for image in images])
    texts = [[text for text in group if text][:max_refs] for group in tokens]
    if bare := [image for image, group in zip(images, texts, strict=True) if not group]:
        raise UserError(f"{references} has no references for: {first_few(bare)}.")
    if empty := sum(group.count("") for group in tokens):
        say(f"Warning: left out {empty:,} references that have no words.")
    if len(images) < len(known):
        say(f"Warning: scoring the {len(images):,} images with predictions, of {len(known):,}.")
    if max_refs and (short := sum(len(group) < max_refs for group in texts)):
        say(f"Warning: {short:,} images have fewer than {max_refs} references.")
    if len(images) == 1:
        say("Warning: CIDEr is always 0 for one image, since no n-gram is rarer than another.")
    return Aligned(images, [predictions[image] for image in images], texts)
