"""Filling the feature store from a dataset's images."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bench.data.images import square_pixels
from bench.data.manifest import Dataset
from bench.device import default_device
from bench.features.extractor import Extractor, Features, Network
from bench.features.source import NewPhotos, Source
from bench.features.store import SHARD_IMAGES
from bench.storage.store import Store

_CPU_BATCH_PIXELS = 8 * 224**2


class Extracted(Source):
    """One of the arrays that a pretrained network gives. All of them are stored together."""

    VERB = "Extracting"

    def __init__(self, name: str, extractor: Extractor, store: Store) -> None:
        self.name, self.extractor, self.store = name, extractor, store
        self.label, self.revision = extractor.label, extractor.REVISION

    def identity(self) -> dict[str, Any]:
        return self.extractor.identity()

    def fetch_weights(self) -> None:
        self.identity()

    def compute(self, dataset: Dataset, shards: Sequence[range]) -> Iterator[list[Features]]:
        photos, network = dataset.photos, self.extractor.load(default_device())
        for rows in shards:
            yield list(extract(network, photos[rows.start : rows.stop], self.extractor.resolution))

    def of_photos(self, photos: NewPhotos) -> list[NDArray[Any]]:
        return [features[self.name] for features in photos(self.extractor)]


def extract(network: Network, files: Sequence[Path], resolution: int) -> Iterator[Features]:
    """The features of a shard's worth of files. Threads decode while the network runs."""
    on_cpu = default_device().type == "cpu"
    size = max(1, _CPU_BATCH_PIXELS // resolution**2) if on_cpu else SHARD_IMAGES // 2
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        images = pool.map(partial(square_pixels, resolution=resolution), files)
        for start in range(0, len(files), size):
            pixels = np.stack([next(images) for _ in files[start : start + size]])
            with torch.inference_mode():
                batch = network(torch.from_numpy(pixels))
            yield from batch
