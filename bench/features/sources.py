"""The sources of all the inputs that one model declares."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch

from bench.config.settings import Precision, RunSettings
from bench.data.manifest import Dataset
from bench.data.vocabulary import Vocabulary
from bench.features.caption_graphs import CaptionGraphs
from bench.features.extraction import Extracted
from bench.features.extractor import FeatureExtractor, declared_weights, files_at
from bench.features.inputs import InputReader, Photos, collate, on_device
from bench.features.source import NewPhotos, Request, Source, Supplier, TrainingSet
from bench.features.store import SHARD_IMAGES
from bench.features.subwords import PretrainedDecoder, tokenizer_identity
from bench.features.vit import Vit
from bench.layers import Context, Inputs, ModelSettings
from bench.store.store import Store
from bench.workspace.plugins import Plugins, plugin_code

TRAINING_ONLY = {"pixels", "caption_graphs", "tokenizer", "language_model"}
"""These names are in a checkpoint's identities, but decoding reads no stored input for them."""

SUPPLIERS = Plugins("model input", Supplier, "bench.features", "features")


class Sources:
    """Everything that supplies one model's inputs.

    Attributes:
        stored: The sources whose arrays the feature store keeps, one array for each image.
        trained_vit: The ViT that is trained with the model. It reads pixels, so nothing is stored.
        decoder: The pretrained language model, if the model has one.
        per_caption: The sources that describe training captions. Decoding does not read them.
    """

    def __init__(
        self,
        model: ModelSettings,
        settings: RunSettings,
        store: Store,
        training: TrainingSet | None = None,
        recorded: Mapping[str, Mapping[str, Any]] | None = None,
        root: Path = Path(),
    ) -> None:
        """Ask the suppliers for the model's inputs, in the order that it names them.

        A run that is to be trained gives `training`. A finished run gives the identities that its
        checkpoint `recorded`. The workspace at `root` may have feature extractors of its own.
        """
        self._settings = settings
        suppliers = SUPPLIERS.members(root)
        self._request = Request("", settings, store, root.absolute(), suppliers, training, recorded)

        self.stored: dict[str, Source] = {}
        self.trained_vit: Vit | None = None
        self.decoder: PretrainedDecoder | None = None
        self.per_caption: dict[str, CaptionGraphs] = {}

        for input_name in _input_names(model, settings, suppliers):
            for name, source in replace(self._request, name=input_name).supplied().items():
                if isinstance(source, Vit):
                    self.trained_vit = source
                elif isinstance(source, PretrainedDecoder):
                    self.decoder = source
                elif isinstance(source, CaptionGraphs):
                    self.per_caption[name] = source
                else:
                    self.stored[name] = source

    @property
    def vit(self) -> Vit | None:
        """The ViT that encodes the pixels, whether it is trained or frozen."""
        patches = self.stored.get("patches")
        if isinstance(patches, Extracted) and isinstance(patches.extractor, Vit):
            return patches.extractor
        return self.trained_vit

    def with_boxes(self) -> Self:
        """Return a copy that also supplies boxes, so that a figure can draw a model's regions."""
        extended = copy(self)
        extended.stored = self.stored | {"boxes": self._request.source_of("boxes")}
        return extended

    def stored_identities(self) -> dict[str, dict[str, Any]]:
        """Return the identity of each input that decoding reads from the store."""
        return {name: source.keyed() for name, source in self.stored.items()}

    def identities(self) -> dict[str, dict[str, Any]]:
        """Return the identity of every input. This downloads weights that are not cached."""
        identities = self.stored_identities()
        if self.trained_vit:
            identities["pixels"] = self.trained_vit.identity()
        for name, source in self.per_caption.items():
            identities[name] = source.identity()
        return identities | self.text_identities()

    def text_identities(self) -> dict[str, dict[str, Any]]:
        """Return those of the tokenizer and the pretrained decoder, which no checkpoint copies."""
        identities = {}
        if self._settings.vocabulary.tokenizer:
            identities["tokenizer"] = tokenizer_identity(self._settings.vocabulary.tokenizer)
        if self.decoder:
            identities["language_model"] = self.decoder.identity()
        return identities

    def precisions(self, dataset: Dataset) -> dict[str, Precision]:
        """Return the precision of each input that a pretrained network extracted."""
        extracted = {
            name: each for name, each in self.stored.items() if isinstance(each, Extracted)
        }
        return {name: source.precision(dataset) for name, source in extracted.items()}

    def revisions(self) -> set[str]:
        """Return the names in `PARTS` of the code that computes these inputs."""
        names: set[str] = set()
        for source in self._all_sources():
            names |= source.revisions()
        if self.trained_vit:
            names.add(Vit.REVISION)
        return names

    def fetch_weights(self) -> None:
        """Download the pretrained weights that are not cached."""
        if self.trained_vit:
            self.trained_vit.identity()  # it takes the weights' checksum, so it downloads them
        self.text_identities()
        for source in self.stored.values():
            source.fetch_weights()

    def keys(self, dataset: Dataset) -> list[str]:
        """Return the keys of everything that these sources keep in the store."""
        keys = []
        for source in self._all_sources():
            keys += source.keys(dataset)
        return keys

    def lacking(self, dataset: Dataset, rows: Sequence[int]) -> dict[str, list[int]]:
        """Return the shards that `ensure` would compute, by key."""
        shards: dict[str, list[int]] = {}
        for source in self.stored.values():
            shards |= source.lacking(dataset, rows)
        for graphs in self.per_caption.values():
            shards |= graphs.lacking(dataset, graphs.training.rows)
        return shards

    def ensure(self, dataset: Dataset, rows: Sequence[int]) -> None:
        """Compute the missing inputs of these rows and of the training captions."""
        self.reader(dataset, rows)
        for graphs in self.per_caption.values():
            graphs.ensure(dataset, graphs.training.rows)

    def reader(self, dataset: Dataset, rows: Sequence[int]) -> InputReader:
        """Return a reader of these rows' inputs, after computing those that are missing."""
        readers = {name: source.reader(dataset, rows) for name, source in self.stored.items()}
        if self.trained_vit:
            readers["pixels"] = Photos(dataset.photos, self.trained_vit.resolution)
        return InputReader(readers, self._settings.loader_workers)

    def widths(self, reader: InputReader, row: int) -> dict[str, int]:
        """Return the width of each input, measured on one manifest row."""
        widths = {}
        for name, source in self.stored.items():
            array = reader.readers[name](row)
            widths[name] = source.width(array)
        for name, graphs in self.per_caption.items():
            widths[name] = len(graphs.labels) + 1  # the rare labels share one more number
        return widths

    def context(self, vocabulary: Vocabulary, widths: dict[str, int], pretrained: bool) -> Context:
        """Return what a model is built from. Only with `pretrained` does its ViT get weights."""
        encoder = self.trained_vit.build(pretrained) if self.trained_vit else None
        return Context(
            vocabulary=len(vocabulary),
            widths=widths | {"patches": encoder.width} if encoder else widths,
            vit=encoder,
            word_prior=self._settings.vocabulary.prior,
            words=vocabulary.words,
            language_model=self.decoder.build(vocabulary) if self.decoder else None,
        )

    def from_photos(self, files: Sequence[Path], device: torch.device) -> Iterator[Inputs]:
        """Yield batches of inputs for photos that belong to no dataset. Nothing is stored."""
        for start in range(0, len(files), SHARD_IMAGES):
            batch_files = files[start : start + SHARD_IMAGES]
            new_photos = NewPhotos(batch_files)
            arrays = {name: source.of_photos(new_photos) for name, source in self.stored.items()}
            if self.trained_vit:
                photos = Photos(batch_files, self.trained_vit.resolution)
                arrays["pixels"] = [photos(row) for row in range(len(batch_files))]

            images = []
            for row in range(len(batch_files)):
                images.append({name: arrays[name][row] for name in arrays})
            yield on_device(collate(images), device)

    def _all_sources(self) -> list[Source]:
        return [*self.stored.values(), *self.per_caption.values()]


def _input_names(
    model: ModelSettings, settings: RunSettings, suppliers: Mapping[str, type[Supplier]]
) -> list[str]:
    """Return the inputs that the model needs, then the optional ones that the user supplies."""
    supplied = set(_extractors(suppliers))
    if settings.graphs and settings.graphs.images:
        supplied.add("relations")
    optional = [name for name in model.optional_inputs() if name in supplied]
    return [*model.inputs(), *optional]


def _extractors(suppliers: Mapping[str, type[Supplier]]) -> dict[str, type[FeatureExtractor]]:
    return {name: each for name, each in suppliers.items() if issubclass(each, FeatureExtractor)}


class InputFiles(NamedTuple):
    """The files that a model's inputs are made with, by their absolute paths."""

    code: list[Path]
    weights: list[Path]
    """These lie outside the workspace where an extractor names them so."""


def input_files(model: ModelSettings, root: Path) -> InputFiles:
    """Return the files of the workspace's feature extractors that a model reads."""
    code: set[Path] = set()
    weights: set[Path] = set()
    for name, extractor in _extractors(SUPPLIERS.members(root)).items():
        if name in (*model.inputs(), *model.optional_inputs()):
            code.update(plugin_code(extractor).trees)
            for path in declared_weights(extractor, root):
                weights.update(files_at(path))
    return InputFiles(sorted(code), sorted(weights))
