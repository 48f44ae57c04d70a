"""Captions for batches of images."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from bench.config.settings import DecodeSettings, Precision
from bench.data.vocabulary import Vocabulary
from bench.decoding.beam import best_captions
from bench.decoding.policy import Policy
from bench.decoding.rules import Rules
from bench.decoding.sampling import sample_seeded
from bench.features.inputs import InputReader
from bench.launch import ranks
from bench.launch.device import autocast, casting_once
from bench.layers import Captioner, Inputs
from bench.progress import progress_bar
from bench.store.keys import derived_seed


class Member(NamedTuple):
    """A model, alone or in an ensemble, with the reader of its inputs."""

    model: Captioner[Any]
    reader: InputReader


@torch.no_grad()
def caption_batch(
    models: Sequence[Captioner[Any]],
    inputs: Sequence[Inputs],
    vocabulary: Vocabulary,
    decode: DecodeSettings,
    max_words: int,
    precision: Precision = "float32",
    seeds: Sequence[int] = (),
) -> list[str]:
    """Return a caption for each image, from a model or an ensemble. Each model has its inputs.

    `max_words` is the vocabulary's. Sampling needs `seeds`, one for each image.
    """
    max_words = decode.max_words or max_words
    rules = Rules(decode.min_words, decode.no_repeat_ngram)
    for model in models:
        model.eval()
    device = next(models[0].parameters()).device
    with autocast(device, precision), casting_once():
        policy = Policy.encoding(models, inputs)
        if decode.is_sampled:
            seeds = [derived_seed(decode.seed, each) for each in seeds]
            temperature = decode.temperature or 1.0
            captions = sample_seeded(policy, max_words, seeds, rules, temperature, decode.top_p)
        else:
            captions = best_captions(policy, decode.beam, max_words, rules, decode.length_penalty)
    return [vocabulary.decode(caption) for caption in captions.tolist()]


@torch.no_grad()
def caption_rows(
    members: Sequence[Member],
    rows: Sequence[int],
    vocabulary: Vocabulary,
    decode: DecodeSettings,
    max_words: int,
    precision: Precision = "float32",
    seed: int = 0,
    with_diagnostics: bool = True,
) -> tuple[list[str], dict[str, float]]:
    """Return a caption for each manifest row, and the means of a single model's diagnostics.

    Ranks take turns at the batches of a single process, so no image is added or left out. `seed` is
    the run's, so that two runs do not sample with the same luck.
    """
    models = [member.model for member in members]
    device = next(models[0].parameters()).device
    size = decode.batch_images
    batches = [rows[start : start + size] for start in range(0, len(rows), size)]
    own_batches = batches[ranks.rank() :: ranks.count()]
    own_images = sum(len(batch) for batch in own_batches)

    own_results = []
    with progress_bar("Decoding", own_images, "image") as bar:
        loaders = [member.reader.batches(own_batches, device) for member in members]
        for batch, *inputs in zip(own_batches, *loaders, strict=True):
            seeds = [derived_seed(seed, row) for row in batch]
            texts = caption_batch(models, inputs, vocabulary, decode, max_words, precision, seeds)
            sums = {}
            if len(models) == 1 and with_diagnostics:
                for name, values in models[0].diagnostics(inputs[0]).items():
                    sums[name] = values.sum().item()
            own_results.append((texts, sums))
            bar.update(len(texts))

    # Go through the batches in their first order, so that the number of ranks changes no sum.
    results_by_rank = ranks.gathered(own_results)
    captions: list[str] = []
    batch_sums = []
    for number in range(len(batches)):
        turn, rank = divmod(number, ranks.count())
        texts, sums = results_by_rank[rank][turn]
        captions.extend(texts)
        batch_sums.append(sums)

    means = {}
    for name in batch_sums[0]:
        means[name] = sum(sums[name] for sums in batch_sums) / len(rows)
    return captions, means
