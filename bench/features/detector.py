"""Grid and region features from one pass of a pretrained DETR.

Regions are pooled from the very map that gives the grid. FPDT compares the two by cosine, which
would mean nothing across different networks.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from bench.config.settings import DetectorSettings
from bench.errors import UserError, first_few
from bench.features.cnn import load_cnn
from bench.features.extractor import Features, Network, Normalise, half
from bench.features.weights import hub_file, timm_file
from bench.revisions import REVISIONS
from bench.storage.keys import file_checksum

INPUTS = ("grid", "regions", "boxes", "labels", "scores")
GRID = 7
ROI = 3
_IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@dataclass(frozen=True)
class Detector:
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
        files = [hub_file(settings.weights), hub_file(settings.weights, "config.json")]
        files += [timm_file(settings.backbone)] if settings.backbone else []
        checksums = [file_checksum(file) for file in files]
        return {
            "detector": checksums,
            "revision": REVISIONS[self.REVISION],
            **settings.keyed("weights"),
        }

    def load(self, device: torch.device) -> Network:
        return _DetectorNetwork(self.settings).to(device).eval()


class _DetectorNetwork(nn.Module):
    def __init__(self, settings: DetectorSettings) -> None:
        super().__init__()
        self.settings = settings
        self.normalise = Normalise(*_IMAGENET)
        self.detr = _load_detr(settings.weights)
        self.backbone = load_cnn(settings.backbone) if settings.backbone else None

    def forward(self, pixels: Tensor) -> list[Features]:
        from torchvision.ops import box_convert

        pixels = pixels.to(self.normalise.mean.device)
        levels: list[Any] = []  # the backbone's (map, mask) pairs, which DETR does not return
        with self.detr.model.backbone.register_forward_hook(lambda *call: levels.extend(call[2])):
            found = self.detr(pixel_values=self.normalise(pixels))
        maps = self.backbone(pixels) if self.backbone is not None else levels[-1][0]
        scores, labels = found.logits.softmax(-1)[..., :-1].max(-1)  # the last class is "nothing"
        boxes = box_convert(found.pred_boxes, "cxcywh", "xyxy").clamp(0, 1)
        return [
            pool_features(*image, self.settings)
            for image in zip(maps, boxes, labels, scores, strict=True)
        ]


def pool_features(
    feature_map: Tensor, boxes: Tensor, labels: Tensor, scores: Tensor, settings: DetectorSettings
) -> Features:
    """Pool one map [C, H, W]. Boxes are (x1, y1, x2, y2) as fractions of the image."""
    from torchvision.ops import roi_align

    confident = int((scores > settings.min_score).sum())
    count = min(max(confident, settings.min_regions), settings.max_regions)
    kept = scores.argsort(descending=True, stable=True)[:count]
    height, width = feature_map.shape[1:]
    cells = boxes[kept] * boxes.new_tensor([width, height, width, height])
    regions = roi_align(feature_map[None], [cells], ROI, sampling_ratio=2, aligned=True)
    return {
        "grid": half(adaptive_avg_pool2d(feature_map, GRID).flatten(1).T),  # row by row
        "regions": half(regions.mean((2, 3))),
        "boxes": boxes[kept].cpu().numpy(),
        "labels": labels[kept].cpu().numpy(),
        "scores": scores[kept].cpu().numpy(),
    }


def _load_detr(name: str) -> Any:
    from transformers import DetrForObjectDetection
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    loaded: Any = DetrForObjectDetection.from_pretrained(
        hub_file(name).parent, use_safetensors=True, output_loading_info=True
    )
    detr, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"{name} is not a DETR detector: it lacks {first_few(missing, 3)}.")
    return detr
