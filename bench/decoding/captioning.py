"""Captions for batches of images."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from bench.config.settings import DecodeSettings
from bench.data.vocabulary import Vocabulary
from bench.decoding.beam import best_captions
from bench.decoding.policy import Policy
from bench.device import autocast
from bench.features.inputs import InputReader
from bench.layers import Captioner, Inputs
from bench.progress import progress_bar


class Member(NamedTuple):
    model: Captioner[Any]
    reader: InputReader


@torch.no_grad()
def caption_batch(
    models: Sequence[Captioner[Any]],
    inputs: Sequence[Inputs],
    vocabulary: Vocabulary,
    beam: int,
    max_words: int,
) -> list[str]:
    """One caption for each image, from a model or an ensemble whose members have own inputs."""
    for model in models:
        model.eval()
    with autocast(next(models[0].parameters()).device):
        captions = best_captions(Policy.encoding(models, inputs), beam, max_words)
    return [vocabulary.decode(caption) for caption in captions.tolist()]


@torch.no_grad()
def caption_rows(
    members: Sequence[Member],
    rows: Sequence[int],
    vocabulary: Vocabulary,
    decode: DecodeSettings,
    max_words: int,
) -> tuple[list[str], dict[str, float]]:
    """A caption for each manifest row, and the means of a single model's diagnostics."""
    models = [member.model for member in members]
    device = next(models[0].parameters()).device
    size = decode.batch_images
    batches = [rows[start : start + size] for start in range(0, len(rows), size)]
    captions: list[str] = []
    sums: dict[str, float] = {}
    with progress_bar("Decoding", len(rows), "image") as bar:
        for inputs in zip(*(m.reader.batches(batches, device) for m in members), strict=True):
            captions += caption_batch(models, inputs, vocabulary, decode.beam, max_words)
            if len(models) == 1:
                for name, values in models[0].diagnostics(inputs[0]).items():
                    sums[name] = sums.get(name, 0.0) + values.sum().item()
            bar.update(len(captions) - bar.n)
    return captions, {name: total / len(rows) for name, total in sums.items()}
