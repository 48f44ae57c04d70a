"""Which extractor or imported file supplies each input that a model declares."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from bench.config.settings import RunSettings
from bench.data.manifest import Dataset
from bench.errors import UserError, unknown
from bench.features import detector
from bench.features.extraction import ensure_features, extract, features_key
from bench.features.extractor import Extractor, Network
from bench.features.importing import Imported
from bench.features.inputs import InputReader, Photos, collate, on_device
from bench.features.store import SHARD_IMAGES, FeatureStore
from bench.features.vit import Vit
from bench.layers import Context, Inputs
from bench.storage.store import Store


class Sources:
    def __init__(self, inputs: Iterable[str], settings: RunSettings, store: Store) -> None:
        self.store = store
        self.stored: dict[str, Extractor | Imported] = {}
        self.trained_vit: Vit | None = None
        self._networks: dict[Extractor, Network] = {}
        imported = settings.imported
        for name in inputs:
            if path := imported.source(name):
                self.stored[name] = Imported(name, Path(path), imported.max_regions, store)
            elif name in ("labels", "scores") and imported.source("regions"):
                raise UserError(f"The input {name!r} cannot go with imported regions.")
            elif name in detector.INPUTS and settings.detector:
                self.stored[name] = detector.Detector(settings.detector)
            elif name == "pixels" and settings.vit and settings.vit.frozen:
                self.stored["patches"] = Vit(settings.vit)
            elif name == "pixels" and settings.vit:
                self.trained_vit = Vit(settings.vit)
            elif name in ("pixels", *detector.INPUTS):
                section = "vit" if name == "pixels" else "detector"
                raise UserError(f"The input {name!r} needs a `{section}` section in the recipe.")
            else:
                raise unknown("model input", name, ("pixels", *detector.INPUTS))

    def stored_identities(self) -> dict[str, dict[str, Any]]:
        return {name: source.identity() for name, source in self.stored.items()}

    def identities(self) -> dict[str, dict[str, Any]]:
        """Also of a trained ViT's first weights. This downloads what is not cached."""
        pixels = {"pixels": self.trained_vit.identity()} if self.trained_vit else {}
        return self.stored_identities() | pixels

    def fetch_weights(self) -> None:
        for source in (self.trained_vit, *self.stored.values()):
            if source and not isinstance(source, Imported):
                source.identity()

    def keys(self, dataset: Dataset) -> list[str]:
        return [
            source.key(dataset) if isinstance(source, Imported) else features_key(dataset, source)
            for source in self.stored.values()
        ]

    def reader(self, dataset: Dataset, rows: Sequence[int]) -> InputReader:
        """Access to these rows' inputs, after extracting or importing those that are missing."""
        sources: dict[str, FeatureStore | Photos] = {}
        for name, source in self.stored.items():
            if isinstance(source, Imported):
                sources[name] = source.ensure(dataset, rows)
            else:
                sources[name] = ensure_features(dataset, source, rows, self.store)
        if self.trained_vit:
            sources["pixels"] = Photos(dataset.photos, self.trained_vit.resolution)
        return InputReader(sources)

    def context(self, vocabulary: int, widths: dict[str, int], pretrained: bool) -> Context:
        if self.trained_vit is None:
            return Context(vocabulary, widths)
        encoder = self.trained_vit.build(pretrained)
        return Context(vocabulary, widths | {"patches": encoder.width}, encoder)

    def from_photos(self, files: Sequence[Path], device: torch.device) -> Iterator[Inputs]:
        """Batches of inputs for photos that belong to no dataset. Nothing is stored."""
        extractors = {n: s for n, s in self.stored.items() if not isinstance(s, Imported)}
        if len(extractors) < len(self.stored):
            raise UserError("This run reads imported features, which a new photo does not have.")
        networks = self._networks
        networks |= {e: e.load(device) for e in set(extractors.values()) - set(networks)}
        for start in range(0, len(files), SHARD_IMAGES):
            chunk = files[start : start + SHARD_IMAGES]
            found = {e: list(extract(net, chunk, e.resolution)) for e, net in networks.items()}
            images = [
                {name: found[extractor][row][name] for name, extractor in extractors.items()}
                for row in range(len(chunk))
            ]
            if self.trained_vit:
                photos = Photos(chunk, self.trained_vit.resolution)
                for row, image in enumerate(images):
                    image["pixels"] = photos.read("pixels", row)
            yield on_device(collate(images), device)
