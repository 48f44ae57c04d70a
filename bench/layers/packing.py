"""Moving between padded batches and their real tokens, so that no layer works on padding.

The "real places" of a mask are the indices of its true entries, once it is flattened. To find
them on a GPU the host must wait for it, so `send` finds them while the mask is still on the host.
"""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from bench.launch.device import to_device

_Stamp = tuple[int, int]
_CarriedPlaces = tuple[Tensor | None, _Stamp]
"""A mask's real places, or None if all are real, and its stamp at the time they were found."""


class Packing:
    """Converts between the padded and the packed form of the tokens that a mask describes.

    For a mask [...], padded is [..., D], and packed is [real tokens, D] in row-major order.
    Captions serve as their own mask, since PAD is zero. A batch's masks and captions carry their
    real places. To find those of a mask that a GPU has computed, the host must wait for it.
    """

    def __init__(self, marks: Tensor, tight: bool = True) -> None:
        """Without `tight`, the padding stays among the packed rows, which spares that wait."""
        self.mask = marks.bool()
        self._real = _real_places(marks) if tight else None
        self.full = tight and self._real is None
        """Whether every token is known to be real."""

    @classmethod
    def whole(cls, shape: Sequence[int], device: torch.device) -> Self:
        """Return the packing of a batch that has no padding."""
        mask = torch.ones(shape, dtype=torch.bool, device=device)
        return cls(_attach_places(mask, None))

    def pack(self, padded: Tensor) -> Tensor:
        """Return the real tokens of `padded`, one in each row."""
        rows = padded.flatten(0, self.mask.ndim - 1)
        if self._real is None:
            return rows
        return rows.index_select(0, self._real)

    def pad(self, packed: Tensor) -> Tensor:
        """Put packed tokens back in their places, with zeros in the gaps."""
        if self._real is not None:
            rows = packed.new_zeros(self.mask.numel(), packed.shape[1])
            rows.index_copy_(0, self._real, packed)
        elif self.full:
            rows = packed
        else:
            is_padding = ~self.mask.flatten()
            rows = packed.masked_fill(is_padding[:, None], 0)
        return torch.unflatten(rows, 0, self.mask.shape)


def send(marks: Tensor, device: torch.device) -> Tensor:
    """Move a mask, or captions, to a device, such that a `Packing` of it need not read it back."""
    moved = to_device(marks, device)
    places = _find_places(marks)
    if places is not None:
        places = to_device(places, device)
    return _attach_places(moved, places)


def _real_places(marks: Tensor) -> Tensor | None:
    """Return the places that `marks` carries if they still hold, and otherwise find them."""
    carried: _CarriedPlaces | None = vars(marks).get("_real_places")
    if carried is not None and not marks.is_inference():
        places, stamp = carried
        if stamp == _stamp(marks):
            return places
    return _find_places(marks)


def _find_places(marks: Tensor) -> Tensor | None:
    """Read the real places from the values of `marks`. Return None if all tokens are real."""
    places = marks.flatten().nonzero()[:, 0]
    if len(places) == marks.numel():
        return None
    return places


def _attach_places(marks: Tensor, places: Tensor | None) -> Tensor:
    """Return `marks` as a tensor that carries its real places."""
    if marks.is_inference():
        # An inference tensor does not count its changes. An ordinary copy does, in any mode.
        with torch.inference_mode(False):
            marks = marks.clone()
    vars(marks)["_real_places"] = (places, _stamp(marks))
    return marks


def _stamp(marks: Tensor) -> _Stamp:
    """Return a value that differs for a copy of the tensor, and after any change in place."""
    return id(marks), marks._version
