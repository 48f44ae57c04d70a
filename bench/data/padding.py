"""Stacking things of unequal length. The filler is zero, which is also the word PAD."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def stack_padded(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Stack along a new first axis. Every other axis grows to the longest, and to at least 1."""
    shape = [max(1, *sizes) for sizes in zip(*(array.shape for array in arrays), strict=True)]
    stacked = np.zeros((len(arrays), *shape), arrays[0].dtype)
    for target, array in zip(stacked, arrays, strict=True):
        target[tuple(map(slice, array.shape))] = array
    return stacked


def pad_rows(rows: Sequence[Sequence[int]]) -> NDArray[np.int64]:
    return stack_padded([np.array(row, np.int64) for row in rows])
