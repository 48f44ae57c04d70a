"""Running a pretrained network over photos, to fill the feature store or to caption new ones."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from bench.config.settings import Precision, PrecisionSetting
from bench.data.images import square_pixels
from bench.data.manifest import Dataset
from bench.features.source import NewPhotos, Source
from bench.features.store import SHARD_IMAGES, Features
from bench.launch.device import autocast, cast_for_good, choose_precision, default_device
from bench.store.chain import features_precision, key_in_precision
from bench.store.store import Store

_CPU_BATCH_PIXELS = 8 * 224**2


class Network(Protocol):
    def __call__(self, pixels: Tensor) -> list[Features]: ...


class Extractor(Protocol):
    """One of our pretrained networks. It is loaded only when there is something to extract."""

    REVISION: ClassVar[str]
    """The name of its code. If `PARTS` lists the name, runs record that number."""

    @property
    def label(self) -> str: ...

    @property
    def resolution(self) -> int: ...

    def identity(self) -> dict[str, Any]:
        """Return all that decides the features: revision, settings and checksums, but no path."""

    def load(self, device: torch.device) -> Network:
        """Return a function of uint8 pixels [images, 3, resolution, resolution]."""


class Normalise(nn.Module):
    """Turns uint8 pixels into the scale that a network was trained on."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, mean: Sequence[float], deviation: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("deviation", torch.tensor(deviation).view(3, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels / 255 - self.mean) / self.deviation


def half(values: Tensor) -> NDArray[np.float16]:
    """Return a tensor as the half-precision array that the store keeps."""
    return values.to("cpu", torch.float16).contiguous().numpy()


class Extracted(Source):
    """One of the arrays that a pretrained network gives. All of them are stored together."""

    VERB = "Extracting"

    def __init__(
        self, name: str, extractor: Extractor, store: Store, precision: PrecisionSetting
    ) -> None:
        self.name = name
        self.extractor = extractor
        self.store = store
        self.label = extractor.label
        self.revision = extractor.REVISION
        self._precision = precision

    def identity(self) -> dict[str, Any]:
        return self.extractor.identity()

    @property
    def computer(self) -> object:
        return self.extractor

    def key(self, dataset: Dataset) -> str:
        return key_in_precision(self.store, "features", super().key(dataset), self._precision)

    def precision_in_key(self, dataset: Dataset) -> list[Precision]:
        return [] if self.key(dataset) == super().key(dataset) else [self.precision(dataset)]

    def fetch_weights(self) -> None:
        self.identity()  # it takes the weights' checksum, so it downloads them

    def precision(self, dataset: Dataset) -> Precision:
        # A set that was begun goes on in its precision, so that all splits' features are alike.
        stored = features_precision(self.store, self.key(dataset))
        return stored or choose_precision(self._precision, default_device())

    def compute(self, dataset: Dataset, shards: Sequence[range]) -> Iterator[list[Features]]:
        photos = dataset.photos
        network = load_network(self.extractor, self.precision(dataset))
        files = [photos[rows.start : rows.stop] for rows in shards]
        yield from extract(network, files, self.extractor.resolution)

    def of_photos(self, photos: NewPhotos) -> list[NDArray[Any]]:
        extractor = self.extractor
        if extractor not in photos.found:
            (found,) = extract(self._network, [photos.files], extractor.resolution)
            photos.found[extractor] = found
        return [features[self.name] for features in photos.found[extractor]]

    @cached_property
    def _network(self) -> Network:
        """The network for new photos, which stays loaded for the next ones."""
        return load_network(self.extractor, choose_precision(self._precision, default_device()))


def load_network(extractor: Extractor, precision: Precision) -> Network:
    """Return the extractor's network, which computes in this precision on the default device."""
    device = default_device()
    network = extractor.load(device)
    if precision == "bf16" and isinstance(network, torch.nn.Module):
        cast_for_good(network)
    run: Network = autocast(device, precision)(network)
    return run


def batch_images(resolution: int) -> int:
    """Return how many images of this resolution go through a network at once."""
    if default_device().type == "cpu":
        return max(1, _CPU_BATCH_PIXELS // resolution**2)
    return SHARD_IMAGES // 2


def extract(
    network: Network, shards: Sequence[Sequence[Path]], resolution: int
) -> Iterator[list[Features]]:
    """Yield the features of each list of files. Threads decode the next while the network runs.

    No batch spans two lists, so a shard's bytes do not depend on where an extraction began.
    """
    if not shards:
        return
    batch_size = batch_images(resolution)
    decode = partial(square_pixels, resolution=resolution)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        # `map` queues all its files at once. Reading from it waits only for the image asked for.
        current = pool.map(decode, shards[0])
        for next_files in shards[1:]:
            upcoming = pool.map(decode, next_files)
            yield _run_in_batches(network, current, batch_size)
            current = upcoming
        yield _run_in_batches(network, current, batch_size)


def _run_in_batches(
    network: Network, images: Iterator[NDArray[Any]], batch_size: int
) -> list[Features]:
    """Return the network's features of all the images, taking them a batch at a time."""
    features: list[Features] = []
    while True:
        batch = list(islice(images, batch_size))
        if not batch:
            return features
        pixels = torch.from_numpy(np.stack(batch))  # [images, 3, resolution, resolution]
        with torch.inference_mode():
            features += network(pixels)
