"""The last feature map of a pretrained timm CNN."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from bench.errors import UserError
from bench.features.extraction import Extracted, Network, Normalise, half
from bench.features.hub import timm_file, timm_overlay
from bench.features.source import Request, Source, Supplier
from bench.features.store import Features
from bench.store.cache import kept_checksum
from bench.store.revisions import revision


class _LastMap(nn.Module):
    def __init__(self, cnn: Any) -> None:
        super().__init__()
        self.normalise = Normalise(cnn.pretrained_cfg["mean"], cnn.pretrained_cfg["std"])
        self.cnn = cnn

    def forward(self, pixels: Tensor) -> Tensor:
        last: Tensor = self.cnn(self.normalise(pixels))[-1]
        return last


def load_cnn(name: str) -> nn.Module:
    """Return a network from uint8 pixels to its last map [images, channels, height, width]."""
    return _LastMap(_create(name, pretrained=True, pretrained_cfg_overlay=timm_overlay(name)))


def _create(name: str, **options: Any) -> Any:
    import timm

    try:
        cnn: Any = timm.create_model(name, features_only=True, **options)
    except RuntimeError as error:
        raise UserError(f"timm cannot make a feature map with {name!r}: {error!s:.200}") from error
    if getattr(cnn, "output_fmt", "NCHW") != "NCHW" or cnn.pretrained_cfg["fixed_input_size"]:
        raise UserError(f"timm's {name} is not a CNN that takes any resolution.")
    return cnn


@dataclass(frozen=True)
class Cnn:
    """The extractor of one network's grid."""

    REVISION: ClassVar[str] = "cnn"
    name: str
    resolution: int

    @property
    def label(self) -> str:
        return f"{self.name} at {self.resolution}"

    def identity(self) -> dict[str, Any]:
        return {
            "cnn": self.name,
            "weights": kept_checksum(timm_file(self.name)),
            "resolution": self.resolution,
            "revision": revision(self.REVISION),
        }

    def load(self, device: torch.device) -> Network:
        return _GridNetwork(self).to(device).eval()

    def takes_its_resolution(self) -> bool:
        """Tell whether every layer gets a map that is large enough. Only shapes are computed."""
        with torch.device("meta"):
            outline = _create(self.name).eval()
            try:
                outline(torch.empty(1, 3, self.resolution, self.resolution))
            except RuntimeError:
                return False
        return True


class _GridNetwork(nn.Module):
    def __init__(self, cnn: Cnn) -> None:
        super().__init__()
        self.cnn = cnn
        self.last_map = load_cnn(cnn.name)

    def forward(self, pixels: Tensor) -> list[Features]:
        try:
            maps = self.last_map(pixels.to(next(self.parameters()).device))
        except RuntimeError as error:
            if self.cnn.takes_its_resolution():
                raise
            raise UserError(f"The resolution is too small for {self.cnn.label}: {error}") from error
        return [{"grid": cells} for cells in half(maps.flatten(2).mT)]  # row by row


class CnnGrid(Extracted):
    def __init__(self, cnn: Cnn, request: Request) -> None:
        super().__init__("grid", cnn, request.store, request.settings.precision)
        self.cnn = cnn

    def usual_width(self) -> int:
        with torch.device("meta"):
            return int(_create(self.cnn.name).feature_info.channels()[-1])


class CnnsInput(Supplier):
    name = "cnns"

    @classmethod
    def supply(cls, request: Request) -> dict[str, Source]:
        """Supply the grid of each network in `cnns.networks`, as `cnn0`, `cnn1` and so on."""
        settings = request.required(request.settings.cnns, "cnns")
        sources: dict[str, Source] = {}
        for number, (timm_name, resolution) in enumerate(settings.networks):
            sources[f"cnn{number}"] = CnnGrid(Cnn(timm_name, resolution), request)
        return sources
