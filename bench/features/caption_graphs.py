"""The scene graph of each training caption, as numbered nodes."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.data.graphs import Fact, parse, read_caption_graphs
from bench.data.manifest import Dataset
from bench.errors import UserError, first_few
from bench.features.source import Request, Source, Supplier, TrainingSet
from bench.features.store import Features, FeatureStore
from bench.store.files import Document, Format
from bench.store.keys import digest
from bench.store.revisions import revision
from bench.store.store import Store

_RARE = 0
"""The number that all rare labels share. The others count from 1."""


class Labels(Document):
    FORMAT = Format("labels")

    labels: list[str]


def nodes(facts: Sequence[Fact], numbers: Mapping[str, int]) -> list[list[int]]:
    """Return one caption's graph as rows of label, subject and object.

    The things come first, then their attributes and relations. A row's subject and object are the
    numbers of other rows, counted from 1, or 0 for none.
    """
    rows = []
    row_of: dict[str, int] = {}
    for fact in facts:
        # A fact is (thing), (thing, attribute) or (thing, relation, thing).
        for thing in fact[::2]:
            if thing not in row_of:
                rows.append([numbers.get(thing, _RARE), 0, 0])
                row_of[thing] = len(rows)

    for fact in facts:
        if len(fact) < 2:
            continue
        subject, label, *objects = fact
        object_row = row_of[objects[0]] if objects else 0
        rows.append([numbers.get(label, _RARE), row_of[subject], object_row])
    return rows


class CaptionGraphs(Source):
    """The graphs of the training captions, from the user's file or else from the light parser.

    An image's array joins its captions' nodes, each with the caption's number in front.
    """

    VERB = "Making"
    name = "caption_graphs"
    revision = "caption_graphs"

    def __init__(
        self, file: str | None, min_count: int, training: TrainingSet, store: Store
    ) -> None:
        self.path = Path(file) if file else None
        self.min_count = min_count
        self.training = training
        self.store = store
        self.label = f"caption graphs from {file or 'the light parser'}"

    def identity(self) -> dict[str, Any]:
        return {
            "graphs": self.store.checksum(self.path) if self.path else "parsed",
            "training": self.training.key,
            "min_count": self.min_count,
            "revision": revision(self.revision),
        }

    def key(self, dataset: Dataset) -> str:
        return digest("features", self.identity())

    @cached_property
    def labels(self) -> list[str]:
        """The labels that are frequent enough to have a number of their own."""
        key = self.key(self.training.dataset)
        path = self.store.once("features", key, "labels.json", self._count_labels)
        return Labels.load(path).labels

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {label: number for number, label in enumerate(self.labels, _RARE + 1)}

    def ensure(self, dataset: Dataset, rows: Iterable[int]) -> FeatureStore:
        # The labels are made first, because that takes the same lock as making the shards.
        _ = self._numbers
        return super().ensure(dataset, rows)

    def by_caption(self) -> Callable[[int], list[NDArray[Any]]]:
        """Return a function from an image's place in the training set to each caption's nodes."""
        dataset = self.training.dataset
        rows = self.training.rows
        read = self.reader(dataset, rows)

        def split(image: int) -> list[NDArray[Any]]:
            row = rows[image]
            array = read(row)  # [nodes, 4]: caption, label, subject, object
            caption_count = len(dataset.manifest.images[row].references)
            return [array[array[:, 0] == caption, 1:] for caption in range(caption_count)]

        return split

    def compute(self, dataset: Dataset, shards: Sequence[range]) -> Iterator[list[Features]]:
        for rows in shards:
            yield [{self.name: self._array(row)} for row in rows]

    def _array(self, row: int) -> NDArray[Any]:
        """Return the nodes [count, 4] of an image's captions. Only training images have any."""
        numbered = []
        for caption, facts in enumerate(self._graphs.get(row, [])):
            for node in nodes(facts, self._numbers):
                numbered.append([caption, *node])
        return np.array(numbered, np.int64).reshape(-1, 4)

    def _count_labels(self) -> Labels:
        """Return the labels that occur in at least `min_count` training captions."""
        counts: Counter[str] = Counter()
        for graphs in self._graphs.values():
            for facts in graphs:
                counts.update(set(chain.from_iterable(facts)))
        frequent = [label for label, count in counts.items() if count >= self.min_count]
        return Labels(labels=sorted(frequent))

    @cached_property
    def _graphs(self) -> dict[int, list[list[Fact]]]:
        """The facts of each caption of each training image, by manifest row."""
        rows = self.training.rows
        references = self.training.dataset.references(rows)

        given = None
        if self.path is not None:
            given = read_caption_graphs(self.path)
            absent = [repr(text) for text in chain.from_iterable(references) if text not in given]
            if absent:
                raise UserError(
                    f"{self.path} has no graph for {len(absent):,} training captions: "
                    f"{first_few(absent, 3)}."
                )

        graphs = {}
        for row, captions in zip(rows, references, strict=True):
            if given is None:
                graphs[row] = [parse(caption) for caption in captions]
            else:
                graphs[row] = [given[caption] for caption in captions]
        return graphs


class CaptionGraphsInput(Supplier):
    name = "caption_graphs"

    @classmethod
    def supply(cls, request: Request) -> dict[str, Source]:
        """Supply the graphs of the training captions. A run that only decodes needs none."""
        if request.training is None:
            return {}
        settings = request.settings
        file = settings.graphs.captions if settings.graphs else None
        graphs = CaptionGraphs(file, settings.vocabulary.min_count, request.training, request.store)
        return {"caption_graphs": graphs}
