"""Which source supplies each input that a model declares."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import cache, partial
from pathlib import Path
from typing import Any, Self, TypeVar

import torch

from bench.config.settings import RunSettings
from bench.data.manifest import Dataset
from bench.errors import UserError, unknown
from bench.features import detector
from bench.features.attributes import Attributes
from bench.features.caption_graphs import CaptionGraphs
from bench.features.cnn import Cnn, CnnGrid
from bench.features.extraction import Extracted, extract
from bench.features.extractor import Extractor, Features, Network
from bench.features.importing import Imported
from bench.features.inputs import InputReader, Photos, collate, on_device
from bench.features.relations import Relations
from bench.features.source import Source, TrainingSet
from bench.features.store import SHARD_IMAGES
from bench.features.vit import Vit
from bench.layers import Context, Inputs, ModelSettings
from bench.storage.store import Store

INPUTS = ("pixels", *detector.INPUTS, "cnns", "attributes", "relations", "caption_graphs")
TRAINING_ONLY = {"pixels", "caption_graphs"}
"""In a checkpoint's identities, but not among the stored inputs that decoding reads."""
Identities = dict[str, dict[str, Any]]
S = TypeVar("S")


class Sources:
    def __init__(
        self,
        model: ModelSettings,
        settings: RunSettings,
        store: Store,
        training: TrainingSet | None = None,
        recorded: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        """A run that is to be trained gives `training`, and a finished one what it `recorded`."""
        self._settings, self._store = settings, store
        self.stored: dict[str, Source] = {}
        self.trained_vit: Vit | None = None
        self.per_caption: dict[str, CaptionGraphs] = {}
        self._networks: dict[Extractor, Network] = {}
        supplied = {"relations"} if settings.graphs and settings.graphs.images else set()
        for name in (*model.inputs(), *(n for n in model.optional_inputs() if n in supplied)):
            if name == "pixels":
                vit = Vit(_section(settings.vit, "vit", name))
                if vit.settings.frozen:
                    self.stored["patches"] = Extracted("patches", vit, store)
                else:
                    self.trained_vit = vit
            elif name == "cnns":
                for number, cnn in enumerate(_section(settings.cnns, "cnns", name).networks):
                    self.stored[f"cnn{number}"] = CnnGrid(Cnn(*cnn), store)
            elif name == "attributes":
                section = _section(settings.attributes, "attributes", name)
                origin = recorded[name]["predictor"] if recorded else training
                self.stored[name] = Attributes(section, self._detected(section.instances), origin)
            elif name == "relations":
                self.stored[name] = self._relations()
            elif name != "caption_graphs":
                self.stored[name] = self._detected(name)
            elif training:
                file = settings.graphs.captions if settings.graphs else None
                min_count = settings.vocabulary.min_count
                self.per_caption[name] = CaptionGraphs(file, min_count, training, store)

    def _detected(self, name: str) -> Source:
        imported = self._settings.imported
        if name not in detector.INPUTS:
            raise unknown("model input", name, INPUTS)
        if path := imported.source(name):
            return Imported(name, Path(path), imported.max_regions, self._store)
        if name in ("labels", "scores") and imported.source("regions"):
            raise UserError(f"The input {name!r} cannot go with imported regions.")
        section = _section(self._settings.detector, "detector", name)
        return Extracted(name, detector.Detector(section), self._store)

    def _relations(self) -> Relations:
        settings, regions = self._settings, self._detected("regions")
        if not settings.graphs or not settings.graphs.images:
            raise UserError("The input 'relations' needs a file: set graphs.images.")
        limits = settings.imported if settings.imported.source("regions") else settings.detector
        most = _section(limits, "detector", "regions").max_regions
        return Relations(Path(settings.graphs.images), settings.graphs.predicates, regions, most)

    def with_boxes(self) -> Self:
        """For a figure of a model that reads regions but not where they are."""
        more = copy(self)
        more.stored = self.stored | {"boxes": self._detected("boxes")}
        return more

    def stored_identities(self) -> Identities:
        """Of what decoding reads."""
        return {name: source.identity() for name, source in self.stored.items()}

    def identities(self) -> Identities:
        """Also of what only training reads. This downloads weights that are not cached."""
        pixels = {"pixels": self.trained_vit.identity()} if self.trained_vit else {}
        per_caption = {name: source.identity() for name, source in self.per_caption.items()}
        return self.stored_identities() | pixels | per_caption

    def revisions(self) -> set[str]:
        names = {name for source in self._every for name in source.revisions()}
        return names | ({Vit.REVISION} if self.trained_vit else set())

    def fetch_weights(self) -> None:
        if self.trained_vit:
            self.trained_vit.identity()
        for source in self.stored.values():
            source.fetch_weights()

    def keys(self, dataset: Dataset) -> list[str]:
        return [key for source in self._every for key in source.keys(dataset)]

    def lacking(self, dataset: Dataset, rows: Sequence[int]) -> dict[str, list[int]]:
        """The shards that `ensure` would make, by key."""
        needs = [source.lacking(dataset, rows) for source in self.stored.values()]
        needs += [s.lacking(dataset, s.training.rows) for s in self.per_caption.values()]
        return {key: shards for each in needs for key, shards in each.items()}

    def ensure(self, dataset: Dataset, rows: Sequence[int]) -> None:
        self.reader(dataset, rows)
        for source in self.per_caption.values():
            source.ensure(dataset, source.training.rows)

    @property
    def _every(self) -> list[Source]:
        return [*self.stored.values(), *self.per_caption.values()]

    def reader(self, dataset: Dataset, rows: Sequence[int]) -> InputReader:
        """Access to these rows' inputs, after computing those that are missing."""
        readers = {name: source.reader(dataset, rows) for name, source in self.stored.items()}
        if self.trained_vit:
            readers["pixels"] = Photos(dataset.photos, self.trained_vit.resolution)
        return InputReader(readers)

    def widths(self, reader: InputReader, row: int) -> dict[str, int]:
        stored = {name: s.width(reader.readers[name](row)) for name, s in self.stored.items()}
        return stored | {name: len(s.labels) + 1 for name, s in self.per_caption.items()}

    def context(self, vocabulary: int, widths: dict[str, int], pretrained: bool) -> Context:
        if self.trained_vit is None:
            return Context(vocabulary, widths)
        encoder = self.trained_vit.build(pretrained)
        return Context(vocabulary, widths | {"patches": encoder.width}, encoder)

    def from_photos(self, files: Sequence[Path], device: torch.device) -> Iterator[Inputs]:
        """Batches of inputs for photos that belong to no dataset. Nothing is stored."""
        for start in range(0, len(files), SHARD_IMAGES):
            chunk = files[start : start + SHARD_IMAGES]
            found: Any = cache(partial(self._extract, chunk, device))
            arrays = {name: source.of_photos(found) for name, source in self.stored.items()}
            if self.trained_vit:
                photos = Photos(chunk, self.trained_vit.resolution)
                arrays["pixels"] = [photos(row) for row in range(len(chunk))]
            images = [{name: arrays[name][row] for name in arrays} for row in range(len(chunk))]
            yield on_device(collate(images), device)

    def _extract(
        self, files: Sequence[Path], device: torch.device, extractor: Extractor
    ) -> list[Features]:
        if extractor not in self._networks:
            self._networks[extractor] = extractor.load(device)
        (features,) = extract(self._networks[extractor], [files], extractor.resolution)
        return features


def _section(settings: S | None, section: str, name: str) -> S:
    if settings is None:
        raise UserError(f"The input {name!r} needs a `{section}` section in the recipe.")
    return settings
