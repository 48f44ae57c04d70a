"""The scene graph of each training caption, as numbered nodes."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.data.graph_files import read_caption_graphs
from bench.data.manifest import Dataset
from bench.data.parser import Fact, parse
from bench.errors import UserError, first_few
from bench.features.extractor import Features
from bench.features.source import Source, TrainingSet
from bench.features.store import FeatureStore
from bench.revisions import REVISIONS
from bench.storage.files import Document
from bench.storage.formats import Format
from bench.storage.keys import digest
from bench.storage.store import Store

RARE = 0
"""The number that all rare labels share. The others count from 1."""


class Labels(Document):
    FORMAT = Format("labels")

    labels: list[str]


def nodes(facts: Sequence[Fact], numbers: Mapping[str, int]) -> list[list[int]]:
    """Rows of label, subject and object. The latter two are rows too, from 1, or 0 for none."""
    things = list(dict.fromkeys(thing for fact in facts for thing in fact[::2]))
    place = {thing: row for row, thing in enumerate(things, 1)}
    rows = [[numbers.get(thing, RARE), 0, 0] for thing in things]
    for subject, label, *other in (fact for fact in facts if fact[1:]):
        rows.append([numbers.get(label, RARE), place[subject], place[other[0]] if other else 0])
    return rows


class CaptionGraphs(Source):
    """An image's array joins its captions' nodes, each with the caption's number in front."""

    VERB, name, revision = "Making", "caption_graphs", "caption_graphs"

    def __init__(
        self, file: str | None, min_count: int, training: TrainingSet, store: Store
    ) -> None:
        self.path = Path(file) if file else None
        self.min_count, self.training, self.store = min_count, training, store
        self.label = f"caption graphs from {file or 'the light parser'}"

    def identity(self) -> dict[str, Any]:
        return {
            "graphs": self.store.checksum(self.path) if self.path else "parsed",
            "training": self.training.key,
            "min_count": self.min_count,
            "revision": REVISIONS[self.revision],
        }

    def key(self, dataset: Dataset) -> str:
        return digest("features", self.identity())

    @cached_property
    def labels(self) -> list[str]:
        key = self.key(self.training.dataset)
        return Labels.load(self.store.once("features", key, "labels.json", self._count)).labels

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {label: number for number, label in enumerate(self.labels, RARE + 1)}

    def ensure(self, dataset: Dataset, rows: Iterable[int]) -> FeatureStore:
        _ = self._numbers  # first, since making the labels takes the same lock as the shards
        return super().ensure(dataset, rows)

    def by_caption(self) -> Callable[[int], list[NDArray[Any]]]:
        """From an image's place in the training set to the nodes of each of its captions."""
        dataset, rows = self.training.dataset, self.training.rows
        read = self.reader(dataset, rows)

        def split(image: int) -> list[NDArray[Any]]:
            array, texts = read(rows[image]), dataset.manifest.images[rows[image]].references
            return [array[array[:, 0] == caption, 1:] for caption in range(len(texts))]

        return split

    def compute(self, dataset: Dataset, shards: Sequence[range]) -> Iterator[list[Features]]:
        for rows in shards:
            yield [{self.name: self._array(self._facts.get(row, []))} for row in rows]

    def _array(self, graphs: list[list[Fact]]) -> NDArray[Any]:
        rows = [
            [n, *node] for n, facts in enumerate(graphs) for node in nodes(facts, self._numbers)
        ]
        return np.array(rows, np.int64).reshape(-1, 4)

    def _count(self) -> Labels:
        graphs = (facts for image in self._facts.values() for facts in image)
        counts = Counter(label for facts in graphs for label in {p for f in facts for p in f})
        return Labels(labels=sorted(label for label, n in counts.items() if n >= self.min_count))

    @cached_property
    def _facts(self) -> dict[int, list[list[Fact]]]:
        """By manifest row, of the training images alone."""
        rows = self.training.rows
        texts = dict(zip(rows, self.training.dataset.references(rows), strict=True))
        if self.path is None:
            return {row: [parse(text) for text in own] for row, own in texts.items()}
        given = read_caption_graphs(self.path)
        if absent := [repr(text) for own in texts.values() for text in own if text not in given]:
            raise UserError(
                f"{self.path} has no graph for {len(absent):,} training captions: "
                f"{first_few(absent, 3)}."
            )
        return {row: [given[text] for text in own] for row, own in texts.items()}
