"""Words and their numbers, and stacking things of unequal length."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bench.errors import UserError

PAD, START, END, UNKNOWN = range(4)
SPECIAL = ("<PAD>", "<START>", "<END>", "<UNKNOWN>")  # upper case, which no token is
NEVER_EMITTED = (PAD, START, UNKNOWN)


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self.numbers = {word: number for number, word in enumerate(self.words)}

    @classmethod
    def from_captions(cls, captions: Iterable[str], min_count: int) -> Self:
        """The words of tokenized training captions, the commonest first."""
        counts = Counter(word for caption in captions for word in caption.split())
        kept = sorted((w for w in counts if counts[w] >= min_count), key=lambda w: (-counts[w], w))
        if not kept:
            raise UserError(
                f"No word occurs {min_count} times in the training captions. "
                "Lower vocabulary.min_count."
            )
        return cls([*SPECIAL, *kept])

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, caption: str, max_words: int) -> list[int]:
        """At most `max_words` numbers. A caption that is cut gets no END: it did not end there."""
        return [*(self.numbers.get(word, UNKNOWN) for word in caption.split()), END][:max_words]

    def decode(self, numbers: Iterable[int]) -> str:
        return " ".join(self.words[number] for number in numbers if number not in (PAD, END))

    def tokenized(self, caption: str) -> str:
        """Return a decoded caption in the form of the references, as far as that needs no Java."""
        return caption


def stack_padded(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Stack along a new first axis. Every other axis grows to the longest, and to at least 1."""
    shape = [max(1, *sizes) for sizes in zip(*(array.shape for array in arrays), strict=True)]
    stacked = np.zeros((len(arrays), *shape), arrays[0].dtype)
    for target, array in zip(stacked, arrays, strict=True):
        target[tuple(map(slice, array.shape))] = array
    return stacked


def pad_rows(rows: Sequence[Sequence[int]]) -> NDArray[np.int64]:
    return stack_padded([np.array(row, np.int64) for row in rows])
