"""Grid and region features from one pass of a pretrained DETR.

Regions are pooled from the very map that gives the grid. FPDT compares the two by cosine, which
would mean nothing across different networks.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from bench.config.settings import DetectorSettings
from bench.errors import UserError, first_few
from bench.features.cnn import load_cnn
from bench.features.extraction import Extracted, Network, Normalise, half
from bench.features.hub import CONFIG, hub_file, load_pretrained, timm_file
from bench.features.importing import Imported
from bench.features.source import Request, Source, Supplier
from bench.features.store import Features
from bench.store.cache import kept_checksum
from bench.store.revisions import revision

GRID = 7
"""The grid has this many cells on each side."""
ROI = 3
"""A region is the mean of this many bins on each side."""

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Detector:
    """The extractor of a grid, and of regions with their boxes, labels and scores."""

    REVISION: ClassVar[str] = "detector"
    settings: DetectorSettings

    @property
    def label(self) -> str:
        return f"{self.settings.weights} at {self.resolution}"

    @property
    def resolution(self) -> int:
        return self.settings.resolution

    def identity(self) -> dict[str, Any]:
        settings = self.settings
        files = _detr_files(settings.weights)
        if settings.backbone:
            files.append(timm_file(settings.backbone))
        checksums = [kept_checksum(file) for file in files]
        return {
            "detector": checksums,
            "revision": revision(self.REVISION),
            **settings.keyed("weights"),
        }

    def load(self, device: torch.device) -> Network:
        return _DetectorNetwork(self.settings).to(device).eval()


class _Detected(Supplier):
    @classmethod
    def supply(cls, request: Request) -> dict[str, Source]:
        """Supply an input from the user's files if they have it, or else from the detector."""
        name = request.name
        imported = request.settings.imported

        path = imported.source(name)
        if path:
            files = Imported(
                name, Path(path), imported.max_regions, request.store, imported.unreadable
            )
            return {name: files}

        if request.settings.authors:
            raise UserError(
                "The authors' weights need the features that they were trained on, and cannot "
                "caption new photos. Name the file or folder with imported.regions."
            )

        # The detector's labels and scores would describe its own regions, not the imported ones.
        if name in ("labels", "scores") and imported.source("regions"):
            raise UserError(f"The input {name!r} cannot go with imported regions.")

        detector = Detector(request.required(request.settings.detector, "detector"))
        return {name: Extracted(name, detector, request.store, request.settings.precision)}


class GridInput(_Detected):
    name = "grid"


class RegionsInput(_Detected):
    name = "regions"


class BoxesInput(_Detected):
    name = "boxes"


class LabelsInput(_Detected):
    name = "labels"


class ScoresInput(_Detected):
    name = "scores"


class _DetectorNetwork(nn.Module):
    def __init__(self, settings: DetectorSettings) -> None:
        super().__init__()
        self.settings = settings
        self.normalise = Normalise(_IMAGENET_MEAN, _IMAGENET_DEVIATION)
        self.detr = _load_detr(settings.weights)
        self.backbone = load_cnn(settings.backbone) if settings.backbone else None

    def forward(self, pixels: Tensor) -> list[Features]:
        from torchvision.ops import box_convert

        pixels = pixels.to(self.normalise.mean.device)

        # DETR does not return its backbone's output, a (map, mask) pair for each level.
        levels: list[Any] = []

        def keep_levels(module: nn.Module, arguments: Any, output: Any) -> None:
            levels.extend(output)

        with self.detr.model.backbone.register_forward_hook(keep_levels):
            found = self.detr(pixel_values=self.normalise(pixels))

        if self.backbone is None:
            maps, _mask = levels[-1]  # [images, channels, height, width]
        else:
            maps = self.backbone(pixels)

        # Pooling and the choice of the regions are float32 in any precision.
        maps = maps.float()
        probabilities = found.logits.float().softmax(-1)[..., :-1]  # the last class is "nothing"
        scores, labels = probabilities.max(-1)  # [images, queries]
        boxes = box_convert(found.pred_boxes.float(), "cxcywh", "xyxy").clamp(
            0, 1
        )  # [images, queries, 4]
        return [
            pool_features(maps[image], boxes[image], labels[image], scores[image], self.settings)
            for image in range(len(pixels))
        ]


def pool_features(
    feature_map: Tensor, boxes: Tensor, labels: Tensor, scores: Tensor, settings: DetectorSettings
) -> Features:
    """Return one image's grid and regions, pooled from its map [channels, height, width].

    Boxes are (x1, y1, x2, y2) as fractions of the image. The best-scored regions come first.
    """
    from torchvision.ops import roi_align

    confident = int((scores > settings.min_score).sum())
    count = min(max(confident, settings.min_regions), settings.max_regions)
    kept = scores.argsort(descending=True, stable=True)[:count]

    height, width = feature_map.shape[1:]
    cells = boxes[kept] * boxes.new_tensor([width, height, width, height])
    regions = roi_align(feature_map[None], [cells], ROI, sampling_ratio=2, aligned=True)
    grid = adaptive_avg_pool2d(feature_map, GRID)  # [channels, GRID, GRID]
    return {
        "grid": half(grid.flatten(1).T),  # row by row
        "regions": half(regions.mean((2, 3))),
        "boxes": boxes[kept].cpu().numpy(),
        "labels": labels[kept].cpu().numpy(),
        "scores": scores[kept].cpu().numpy(),
    }


def _detr_files(name: str) -> list[Path]:
    """Return a DETR's weights and its configuration, and download whichever is not cached.

    Loading needs both. Without the second, transformers would build its default network.
    """
    return [hub_file(name), hub_file(name, CONFIG)]


def _load_detr(name: str) -> Any:
    """Return the DETR of a folder or hub repository, and refuse one that lacks any weight."""
    from transformers import DetrForObjectDetection
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()

    weights, _ = _detr_files(name)
    detr, missing = load_pretrained(
        DetrForObjectDetection, weights.parent, name, use_safetensors=True
    )
    if missing:
        raise UserError(f"{name} is not a DETR detector: it lacks {first_few(missing, 3)}.")
    return detr
