"""What a dataset's captions are like: their lengths, and how much of them a model would see."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from bench.config.settings import VocabularySettings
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
