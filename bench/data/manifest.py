"""The one form that every dataset takes before anything else reads it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bench.config.settings import Split
from bench.doubts import Doubt
from bench.errors import UserError
from bench.readers.listing import image_name
from bench.readers.matching import ImageIndex
from bench.store.keys import digest
from bench.store.manifests import Manifest


@dataclass(frozen=True)
class Dataset:
    """A manifest, and where its images lie on this machine."""

    key: str
    manifest: Manifest
    files: list[Path] | None

    @property
    def doubts(self) -> list[Doubt]:
        return self.manifest.doubts

    @property
    def photos(self) -> list[Path]:
        if self.files is None:
            raise UserError("This needs the images themselves, but data.without_images is set.")
        return self.files

    @cached_property
    def images_key(self) -> str:
        """The key of the images alone, so that correcting a caption extracts no features again."""
        return digest([image.checksum for image in self.manifest.images])

    @cached_property
    def index(self) -> ImageIndex:
        return ImageIndex(self.manifest.images)

    def names_in(self, names: Iterable[str], where: str) -> dict[str, str]:
        """Return, by image id, which of a file's names means that image."""
        given = list(map(image_name, names))
        found: dict[str, str] = {}
        for name, image in zip(given, self.index.match(given, where, self.ids), strict=True):
            if image in found:
                raise UserError(
                    f"{where} has the image {image} twice: {found[image]}, {name.main}."
                )
            if image is not None:
                found[image] = name.main
        return found

    @cached_property
    def ids(self) -> list[str]:
        return [image.id for image in self.manifest.images]

    @cached_property
    def _rows_by_split(self) -> dict[tuple[Split, bool], list[int]]:
        """All rows of each split (False), and those with references (True). Every run asks."""
        rows = defaultdict(list)
        for row, image in enumerate(self.manifest.images):
            rows[image.split, False].append(row)
            if image.references:
                rows[image.split, True].append(row)
        return rows

    def rows(self, split: Split) -> list[int]:
        return list(self._rows_by_split[split, False])

    def references(self, rows: list[int]) -> list[list[str]]:
        return [self.manifest.images[row].references for row in rows]

    def captioned_rows(self, split: Split) -> list[int]:
        return list(self._rows_by_split[split, True])
