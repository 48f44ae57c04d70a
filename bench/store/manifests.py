"""A dataset as the store keeps it."""

from pathlib import Path

from pydantic import BaseModel

from bench.config.settings import Split
from bench.doubts import Doubt
from bench.errors import DamagedError, UserError
from bench.store.files import Document, Format
from bench.store.keys import digest
from bench.store.revisions import PARTS
from bench.store.store import Store


class ManifestImage(BaseModel):
    id: str
    split: Split
    checksum: str
    references: list[str]
    """PTB tokens joined by spaces, in the source's order."""
    listed_file: str | None = None
    listed_id: str | None = None
    """What the listing calls the image. These are in no key, and older manifests lack them."""

    @property
    def file(self) -> str:
        return self.listed_file or self.id

    @property
    def given_id(self) -> str | None:
        return self.listed_id if self.listed_file else self.id


class Manifest(Document):
    """Images by split, and in a seeded order within one, so that any prefix is a fair sample."""

    FORMAT = Format("manifest")

    images: list[ManifestImage]
    skipped: list[str] = []
    doubts: list[Doubt] = []
    has_references: bool = True
    """False in an export that leaves the references out."""

    def content_key(self, number: int | None = None) -> str:
        content = [(i.id, i.split, i.checksum, i.references) for i in self.images]
        # An edit of the code that makes a manifest shows in its content, if it matters.
        return digest("data", number or PARTS["data"].number, content)


def manifest_path(store: Store, key: str) -> Path:
    return store.folder("data", key) / "manifest.json"


def load_manifest(store: Store, key: str) -> Manifest:
    """Return a stored dataset. Runs that came in a snapshot have none."""
    if not manifest_path(store, key).exists():
        raise UserError(
            f"The store lacks the dataset {key}, as these runs came without it. "
            "`bench doctor` or `dvc repro` with their profile reads it in."
        )
    return Manifest.load(manifest_path(store, key))


def check_manifest(store: Store, key: str) -> None:
    """Raise `DamagedError` unless the store has the manifest that this key names."""
    manifest = Manifest.load(manifest_path(store, key))
    keys = map(manifest.content_key, range(1, PARTS["data"].number + 1))
    if manifest.has_references and key not in keys:
        raise DamagedError(manifest_path(store, key), "it is not the dataset that its key names")
