"""Filling the feature store from a dataset's images."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice, pairwise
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
        files = [photos[rows.start : rows.stop] for rows in shards]
        yield from extract(network, files, self.extractor.resolution)

    def of_photos(self, photos: NewPhotos) -> list[NDArray[Any]]:
        return [features[self.name] for features in photos(self.extractor)]


def batch_images(resolution: int) -> int:
    on_cpu = default_device().type == "cpu"
    return max(1, _CPU_BATCH_PIXELS // resolution**2) if on_cpu else SHARD_IMAGES // 2


def extract(
    network: Network, shards: Sequence[Sequence[Path]], resolution: int
) -> Iterator[list[Features]]:
    """The features of each list of files. Threads decode the next while the network runs.

    No batch spans two lists, so a shard's bytes do not depend on where an extraction began.
    """
    size, read = batch_images(resolution), partial(square_pixels, resolution=resolution)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        started = chain((pool.map(read, files) for files in shards), [iter(())])
        for images, _ in pairwise(started):
            found = []
            while batch := list(islice(images, size)):
                with torch.inference_mode():
                    found += network(torch.from_numpy(np.stack(batch)))
            yield found
