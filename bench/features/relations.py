"""A user's semantic graph of each image, as rows of subject, predicate and object."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.data.graph_files import read_relations
from bench.data.manifest import Dataset
from bench.errors import UserError, first_few
from bench.features.extractor import Features
from bench.features.source import Sample, Source, key_with_ids
from bench.progress import say
from bench.revisions import REVISIONS
from bench.storage.keys import digest


class Relations(Source):
    VERB, name, revision = "Importing", "relations", "relations"

    def __init__(self, path: Path, predicates: int, regions: Source, max_regions: int) -> None:
        self.path, self.predicates = path, predicates
        self.regions, self.max_regions, self.store = regions, max_regions, regions.store
        self.label = f"relations from {path}"

    def identity(self) -> dict[str, Any]:
        return {
            "imported": self.store.checksum(self.path),
            "predicates": self.predicates,
            "regions": digest(self.regions.identity()),
            "revision": REVISIONS[self.revision],
        }

    def key(self, dataset: Dataset) -> str:
        return key_with_ids(self, dataset)

    def width(self, sample: NDArray[Any]) -> int:
        return self.predicates

    def usual_width(self) -> int:
        return self.predicates

    def sample(self, dataset: Dataset, rows: range) -> Sample:
        """Graphs take next to no time or disk."""
        return Sample([np.zeros((0, 3), np.int64)], {})

    def compute(self, dataset: Dataset, shards: Sequence[range]) -> Iterator[list[Features]]:
        given = read_relations(self.path, self.predicates)
        names = dataset.names_in(given, str(self.path))
        graphs = {image: given[name] for image, name in names.items()}
        ids = {row: dataset.manifest.images[row].id for rows in shards for row in rows}
        if absent := [image for image in ids.values() if image not in graphs]:
            raise UserError(
                f"{self.path} lacks {len(absent):,} images: {first_few(absent)}. "
                "Give an empty list for an image with no relations."
            )
        regions, kept = self.regions.reader(dataset, ids), {}
        for row, image in ids.items():  # all are checked before any is stored
            count = len(regions(row))
            kept[row] = [edge for edge in graphs[image] if max(edge[::2]) < count]
            if len(kept[row]) < len(graphs[image]) and count < self.max_regions:
                raise UserError(
                    f"{self.path} relates region {max(max(e[::2]) for e in graphs[image])} of "
                    f"image {image}, which has only {count}. Regions are numbered from 0."
                )
        if cut := sum(len(graphs[image]) - len(kept[row]) for row, image in ids.items()):
            say(f"Warning: {cut:,} relations go with the regions past {self.max_regions}.")
        for rows in shards:
            yield [{self.name: np.array(kept[row], np.int64).reshape(-1, 3)} for row in rows]
