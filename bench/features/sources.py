"""Which extractor supplies each input that a model declares."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from bench.config.settings import RunSettings
from bench.data.manifest import Dataset
from bench.errors import UserError, unknown
from bench.features import detector
from bench.features.extraction import ensure_features, extract
from bench.features.extractor import Extractor
from bench.features.inputs import InputReader, Photos, collate, on_device
from bench.features.store import SHARD_IMAGES, FeatureStore
from bench.features.vit import Vit
from bench.layers import Context, Inputs
from bench.storage.store import Store


class Sources:
    def __init__(self, inputs: Iterable[str], settings: RunSettings) -> None:
        self.extractors: dict[str, Extractor] = {}
        self.trained_vit: Vit | None = None
        for name in inputs:
            if name in detector.INPUTS and settings.detector:
                self.extractors[name] = detector.Detector(settings.detector)
            elif name == "pixels" and settings.vit and settings.vit.frozen:
                self.extractors["patches"] = Vit(settings.vit)
            elif name == "pixels" and settings.vit:
                self.trained_vit = Vit(settings.vit)
            elif name in ("pixels", *detector.INPUTS):
                section = "vit" if name == "pixels" else "detector"
                raise UserError(f"The input {name!r} needs a `{section}` section in the recipe.")
            else:
                raise unknown("model input", name, ("pixels", *detector.INPUTS))

    def extractor_identities(self) -> dict[str, dict[str, Any]]:
        return {name: extractor.identity() for name, extractor in self.extractors.items()}

    def identities(self) -> dict[str, dict[str, Any]]:
        """Also of a trained ViT's first weights. This downloads what is not cached."""
        pixels = {"pixels": self.trained_vit.identity()} if self.trained_vit else {}
        return self.extractor_identities() | pixels

    def reader(self, dataset: Dataset, rows: Sequence[int], store: Store) -> InputReader:
        """Access to these rows' inputs, after extracting those that are missing."""
        sources: dict[str, FeatureStore | Photos] = {
            name: ensure_features(dataset, extractor, rows, store)
            for name, extractor in self.extractors.items()
        }
        if self.trained_vit:
            sources["pixels"] = Photos(dataset.files, self.trained_vit.resolution)
        return InputReader(sources)

    def context(self, vocabulary: int, widths: dict[str, int], pretrained: bool) -> Context:
        if self.trained_vit is None:
            return Context(vocabulary, widths)
        encoder = self.trained_vit.build(pretrained)
        return Context(vocabulary, widths | {"patches": encoder.width}, encoder)

    def from_photos(self, files: Sequence[Path], device: torch.device) -> Iterator[Inputs]:
        """Batches of inputs for photos that belong to no dataset. Nothing is stored."""
        networks = {e: e.load(device) for e in dict.fromkeys(self.extractors.values())}
        for start in range(0, len(files), SHARD_IMAGES):
            chunk = files[start : start + SHARD_IMAGES]
            found = {e: list(extract(net, chunk, e.resolution)) for e, net in networks.items()}
            images = [
                {name: found[extractor][row][name] for name, extractor in self.extractors.items()}
                for row in range(len(chunk))
            ]
            if self.trained_vit:
                photos = Photos(chunk, self.trained_vit.resolution)
                for row, image in enumerate(images):
                    image["pixels"] = photos.read("pixels", row)
            yield on_device(collate(images), device)
