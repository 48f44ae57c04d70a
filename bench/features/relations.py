"""A user's semantic graph of each image, as rows of subject, predicate and object."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.data.graphs import read_relations
from bench.data.manifest import Dataset
from bench.errors import UserError, first_few
from bench.features.source import Request, Sample, Source, Supplier, key_with_ids
from bench.features.store import Features
from bench.progress import warn
from bench.store.keys import digest
from bench.store.revisions import revision


class Relations(Source):
    """The edges between each image's regions, read from the user's file."""

    VERB = "Importing"
    name = "relations"
    revision = "relations"

    def __init__(self, path: Path, predicates: int, regions: Source, max_regions: int) -> None:
        self.path = path
        self.predicates = predicates
        self.regions = regions
        self.max_regions = max_regions
        self.store = regions.store
        self.label = f"relations from {path}"

    def identity(self) -> dict[str, Any]:
        return {
            "imported": self.store.checksum(self.path),
            "predicates": self.predicates,
            "regions": digest(self.regions.identity()),
            "revision": revision(self.revision),
        }

    def key(self, dataset: Dataset) -> str:
        return key_with_ids(self, dataset)

    def width(self, sample: NDArray[Any]) -> int:
        return self.predicates

    def usual_width(self) -> int:
        return self.predicates

    def sample(self, dataset: Dataset, rows: range) -> Sample:
        """Return an empty graph at no cost, since graphs take next to no time or disk."""
        return Sample([np.zeros((0, 3), np.int64)], {})

    def compute(self, dataset: Dataset, shards: Sequence[range]) -> Iterator[list[Features]]:
        given = read_relations(self.path, self.predicates)
        names = dataset.names_in(given, str(self.path))
        graphs = {image: given[name] for image, name in names.items()}

        ids = {row: dataset.manifest.images[row].id for row in chain.from_iterable(shards)}
        absent = [image for image in ids.values() if image not in graphs]
        if absent:
            raise UserError(
                f"{self.path} lacks {len(absent):,} images: {first_few(absent)}. "
                "Give an empty list for an image with no relations."
            )

        # All images are checked before any is stored.
        read_regions = self.regions.reader(dataset, ids)
        kept = {}
        dropped = 0
        for row, image in ids.items():
            edges = graphs[image]
            count = len(read_regions(row))
            kept[row] = [edge for edge in edges if _highest_region(edge) < count]
            dropped += len(edges) - len(kept[row])

            # An edge may point past the regions only if `max_regions` could have cut them short.
            if len(kept[row]) < len(edges) and count < self.max_regions:
                highest = max(_highest_region(edge) for edge in edges)
                raise UserError(
                    f"{self.path} relates region {highest} of image {image}, which has only "
                    f"{count}. Regions are numbered from 0."
                )
        if dropped:
            warn(f"{dropped:,} relations go with the regions past {self.max_regions}.")

        for rows in shards:
            yield [{self.name: np.array(kept[row], np.int64).reshape(-1, 3)} for row in rows]


def _highest_region(edge: Sequence[int]) -> int:
    """Return the higher of the two region numbers that an edge joins."""
    subject, _predicate, target = edge
    return max(subject, target)


class RelationsInput(Supplier):
    name = "relations"

    @classmethod
    def supply(cls, request: Request) -> dict[str, Source]:
        """Supply the relations that the file `graphs.images` gives between the run's regions."""
        settings = request.settings
        regions = request.source_of("regions")
        graphs = settings.graphs
        if not graphs or not graphs.images:
            raise UserError("The input 'relations' needs a file: set graphs.images.")

        if settings.imported.source("regions"):
            max_regions = settings.imported.max_regions
        else:
            max_regions = request.required(settings.detector, "detector").max_regions
        return {
            "relations": Relations(Path(graphs.images), graphs.predicates, regions, max_regions)
        }
