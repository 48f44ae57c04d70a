"""Filling the feature store from files, beside the network's forward pass on ready tensors."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.config.settings import DetectorSettings, Precision, VitSettings
from bench.data.images import square_pixels
from bench.features.detector import Detector
from bench.features.extraction import Extractor, batch_images, extract, load_network
from bench.features.store import FeatureStore
from bench.features.vit import Vit
from bench.launch.device import default_device
from benchmarks.measuring import costs, row

IMAGES = 32


@dataclass
class _Case:
    extractor: Extractor
    bare: Callable[[torch.Tensor], object]
    files: list[Path]

    def row(self, rounds: int, precision: Precision) -> dict[str, Any]:
        resolution, device = self.extractor.resolution, default_device()
        network = load_network(self.extractor, precision)
        pixels = np.stack([square_pixels(file, resolution) for file in self.files])
        ready = (torch.from_numpy(pixels).to(device) / 255).split(batch_images(resolution))

        def ours(_: int) -> None:
            with tempfile.TemporaryDirectory() as folder:
                (features,) = extract(network, [self.files], resolution)
                FeatureStore(Path(folder)).write(0, features)

        @torch.inference_mode()
        def bare(_: int) -> None:
            for batch in ready:
                self.bare(batch)

        name = f"Extracting {len(self.files)} images, {self.extractor.label}"
        own, other = costs([ours, bare], rounds, flops=False)
        return row(name, own, other)


def measure(
    photos: list[Path],
    of_vit: VitSettings,
    of_detector: DetectorSettings,
    rounds: int,
    precision: Precision,
) -> Iterator[dict[str, Any]]:
    files, device = (photos * IMAGES)[:IMAGES], default_device()
    vit = Vit(of_vit)
    yield _Case(vit, vit.frozen(device).vit.forward_features, files).row(rounds, precision)
    detector = Detector(of_detector)
    network: Any = detector.load(device)
    yield _Case(detector, network.detr, files).row(rounds, precision)
