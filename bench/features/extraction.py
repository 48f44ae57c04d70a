"""Filling the feature store from a dataset's images."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

from bench.data.images import square_pixels
from bench.data.manifest import Dataset
from bench.device import default_device
from bench.features.extractor import Extractor, Features, Network
from bench.features.store import SHARD_IMAGES, FeatureStore
from bench.progress import progress_bar, say
from bench.storage.keys import digest
from bench.storage.store import Store

_CPU_BATCH_PIXELS = 8 * 224**2


def features_key(dataset: Dataset, extractor: Extractor) -> str:
    return digest("features", dataset.images_key, extractor.identity())


def ensure_features(
    dataset: Dataset, extractor: Extractor, rows: Iterable[int], store: Store
) -> FeatureStore:
    """Extract whichever shards of these rows are missing."""
    key, rows = features_key(dataset, extractor), list(rows)
    features = FeatureStore(store.folder("features", key))
    if not features.missing_shards(rows):
        return features
    with store.lock("features", key):
        shards = {
            shard: dataset.photos[shard * SHARD_IMAGES : (shard + 1) * SHARD_IMAGES]
            for shard in features.missing_shards(rows)
        }
        if shards:
            total = sum(map(len, shards.values()))
            say(f"Extracting features of {total:,} images: {extractor.label}.")
            network = extractor.load(default_device())
            with progress_bar(extractor.label, total, "image") as bar:
                for shard, files in shards.items():
                    features.write(shard, list(extract(network, files, extractor.resolution)))
                    bar.update(len(files))
    return features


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
