"""What the feature store needs from an extractor."""

from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

Features = dict[str, NDArray[Any]]
"""One image's arrays by input name. The first axis counts tokens and may differ between images."""


class Network(Protocol):
    def __call__(self, pixels: Tensor) -> list[Features]: ...


class Extractor(Protocol):
    """Cheap to make: the network is loaded only when there is something to extract."""

    REVISION: ClassVar[str]
    """The name of its code. If `PARTS` lists the name, runs record that number."""

    @property
    def label(self) -> str: ...

    @property
    def resolution(self) -> int: ...

    def identity(self) -> dict[str, Any]:
        """All that decides the features: code revision, settings and checksums, but no path."""

    def load(self, device: torch.device) -> Network:
        """A function of uint8 pixels [images, 3, resolution, resolution]."""


class Normalise(nn.Module):
    """From uint8 pixels to the scale that a network was trained on."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, mean: Sequence[float], deviation: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("deviation", torch.tensor(deviation).view(3, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels / 255 - self.mean) / self.deviation


def half(values: Tensor) -> NDArray[np.float16]:
    return values.to("cpu", torch.float16).contiguous().numpy()
