"""Moving between padded batches and their real tokens, so that no layer works on padding."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor


class Packing:
    """For a mask [...]: padded is [..., D], and packed is [real tokens, D] in row-major order."""

    def __init__(self, mask: Tensor, full: bool = False) -> None:
        """`full` promises that nothing is masked, which spares a look at the mask."""
        self.mask = mask
        real = None if full else mask.flatten().nonzero()[:, 0]
        self._real = None if real is None or len(real) == mask.numel() else real

    @classmethod
    def whole(cls, shape: Sequence[int], device: torch.device) -> Self:
        return cls(torch.ones(shape, dtype=torch.bool, device=device), full=True)

    @property
    def full(self) -> bool:
        return self._real is None

    def pack(self, padded: Tensor) -> Tensor:
        rows = padded.flatten(0, self.mask.ndim - 1)
        return rows if self._real is None else rows.index_select(0, self._real)

    def pad(self, packed: Tensor) -> Tensor:
        """Zeros fill the gaps."""
        if self._real is not None:
            rows = packed.new_zeros(self.mask.numel(), packed.shape[1])
            packed = rows.index_copy_(0, self._real, packed)
        return torch.unflatten(packed, 0, self.mask.shape)
