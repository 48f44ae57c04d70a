"""What a dataset is like: its sizes, its words and its problems. Nothing is stored."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.config.settings import VocabularySettings
from bench.data.prepare import check_images, locate_images, settle_splits, tokenized_captions
from bench.errors import first_few
from bench.readers.listing import SPLITS, Listing
from bench.store.files import Frozen


class WordSummary(Frozen):
    min_count: int
    max_words: int
    vocabulary: int
    """The words that occur `min_count` times in the training captions."""
    distinct_words: int
    lengths: dict[int, int]
    """How many captions, of all splits, have each number of words."""
    mean_length: float
    median_length: float
    unknown_words: dict[str, float]
    """For each split, the share of its words that the vocabulary lacks."""
    cut_words: float
    cut_captions: float
    """The shares of the training words past `max_words`, and of the captions that have any."""

    def lines(self) -> list[str]:
        unknown = ", ".join(
            f"{share:.1%} of {split}" for split, share in self.unknown_words.items()
        )
        return [
            f"Vocabulary: {self.vocabulary:,} of the {self.distinct_words:,} training words occur "
            f"at least {self.min_count} times.",
            f"Caption lengths: {min(self.lengths)} to {max(self.lengths)} words, with a mean of "
            f"{self.mean_length:.1f} and a median of {self.median_length:g}.",
            f"Unknown words: {unknown}.",
            f"Cut at {self.max_words} words: {self.cut_words:.2%} of the training words, in "
            f"{self.cut_captions:.1%} of the captions.",
        ]


def summarise_words(
    by_split: Mapping[str, Sequence[str]], settings: VocabularySettings
) -> WordSummary | None:
    """Describe each split's tokenized captions. Return None if no training caption has a word."""
    counts = {split: Counter(" ".join(texts).split()) for split, texts in by_split.items()}
    if not counts.get("train"):
        return None
    known = {word for word, count in counts["train"].items() if count >= settings.min_count}
    unknown = {}
    for split, of_split in counts.items():
        if of_split:
            missing = sum(count for word, count in of_split.items() if word not in known)
            unknown[split] = missing / of_split.total()

    lengths = [len(text.split()) for texts in by_split.values() for text in texts if text]
    training_lengths = np.array([len(text.split()) for text in by_split["train"] if text])
    beyond = np.maximum(0, training_lengths - settings.max_words)
    return WordSummary(
        min_count=settings.min_count,
        max_words=settings.max_words,
        vocabulary=len(known),
        distinct_words=len(counts["train"]),
        lengths=dict(sorted(Counter(lengths).items())),
        mean_length=float(np.mean(lengths)),
        median_length=float(np.median(lengths)),
        unknown_words=unknown,
        cut_words=float(beyond.sum() / training_lengths.sum()),
        cut_captions=float((beyond > 0).mean()),
    )


class Survey(NamedTuple):
    images: dict[str, int]
    captions: int
    problems: list[str]
    words: WordSummary | None


def survey(listing: Listing, folder: Path | None, vocabulary: VocabularySettings) -> Survey:
    """Count a listing's images and words, and name its problems. The listing gains its doubts."""
    problems: list[str] = []
    pictures: dict[str, str] = {}
    paths = locate_images(listing, folder)
    if any(map(os.path.isfile, paths.values())):
        _, pictures, faults = check_images(paths)
        problems += faults.values()
    else:
        problems.append(
            f"None of the images is in {folder or listing.folder}. Name their folder with --images."
        )
    settle_splits(listing, pictures, None)

    images = list(listing.images.values())
    bare = [image.file for image in images if not image.captions]
    if bare:
        problems.append(f"{len(bare):,} images have no captions: {first_few(bare)}.")
    tokens = tokenized_captions(listing, images)
    by_split: dict[str, list[str]] = {split: [] for split in SPLITS}
    for image in images:
        by_split[str(image.split)] += tokens[image.id]

    sizes = Counter(image.split for image in images)
    return Survey(
        images={split: sizes[split] for split in SPLITS if sizes[split]},
        captions=sum(len(image.captions) for image in images),
        problems=problems,
        words=summarise_words(by_split, vocabulary),
    )
