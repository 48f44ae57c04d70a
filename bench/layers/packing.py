"""Moving between padded batches and their real tokens, so that no layer works on padding."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from bench.device import to_device

_KNOWN: Any = WeakIdKeyDictionary()
"""The real places of the masks and captions that the host has made, while those live."""


def send(marks: Tensor, device: torch.device) -> Tensor:
    """Move a mask, or captions, to a device, such that a `Packing` of it need not read it back."""
    moved, real = to_device(marks, device), _real_places(marks)
    _KNOWN[moved] = None if real is None else to_device(real, device)
    return moved


def _real_places(marks: Tensor) -> Tensor | None:
    """None if all are real."""
    real = marks.flatten().nonzero()[:, 0]
    return None if len(real) == marks.numel() else real


class Packing:
    """For a mask [...]: padded is [..., D], and packed is [real tokens, D] in row-major order.

    Captions serve as their own mask. A batch's masks and captions come with their real places
    known. To find those of a mask that a GPU has computed, the host must wait for it.
    """

    def __init__(self, marks: Tensor, tight: bool = True) -> None:
        """Unless `tight`, the padding stays among the packed rows, which spares that wait."""
        self.mask, self._real = marks.bool(), None
        if tight:
            self._real = _KNOWN[marks] if marks in _KNOWN else _real_places(marks)
        self.full = tight and self._real is None
        """Whether every token is known to be real."""

    @classmethod
    def whole(cls, shape: Sequence[int], device: torch.device) -> Self:
        mask = torch.ones(shape, dtype=torch.bool, device=device)
        _KNOWN[mask] = None
        return cls(mask)

    def pack(self, padded: Tensor) -> Tensor:
        rows = padded.flatten(0, self.mask.ndim - 1)
        return rows if self._real is None else rows.index_select(0, self._real)

    def pad(self, packed: Tensor) -> Tensor:
        """Zeros fill the gaps."""
        if self._real is not None:
            rows = packed.new_zeros(self.mask.numel(), packed.shape[1])
            packed = rows.index_copy_(0, self._real, packed)
        elif not self.full:
            packed = packed.masked_fill(~self.mask.flatten()[:, None], 0)
        return torch.unflatten(packed, 0, self.mask.shape)
