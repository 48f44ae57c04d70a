"""Captions for batches of images."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from bench import ranks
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
    """A caption for each manifest row, and the means of a single model's diagnostics.

    Ranks take turns at the batches of a single process, so no image is added or left out.
    """
    models = [member.model for member in members]
    device = next(models[0].parameters()).device
    size = decode.batch_images
    batches = [rows[start : start + size] for start in range(0, len(rows), size)]
    own, found = batches[ranks.rank() :: ranks.count()], []
    with progress_bar("Decoding", sum(map(len, own)), "image") as bar:
        for inputs in zip(*(m.reader.batches(own, device) for m in members), strict=True):
            texts = caption_batch(models, inputs, vocabulary, decode.beam, max_words)
            figures = models[0].diagnostics(inputs[0]) if len(models) == 1 else {}
            found.append((texts, {name: each.sum().item() for name, each in figures.items()}))
            bar.update(len(texts))
    by_rank = ranks.gathered(found)
    ordered = [by_rank[n % ranks.count()][n // ranks.count()] for n in range(len(batches))]
    captions = [text for texts, _ in ordered for text in texts]
    means = {name: sum(sums[name] for _, sums in ordered) / len(rows) for name in ordered[0][1]}
    return captions, means
