"""What `bench data` finds in a dataset. Nothing is stored, and no problem ends the search."""

import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from bench.config.settings import VocabularySettings
from bench.data.prepare import check_images, locate_images, settle_splits, tokenized_captions
from bench.data.words import WordSummary, summarise_words
from bench.errors import first_few
from bench.readers.listing import SPLITS, Listing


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
