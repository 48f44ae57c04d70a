"""A dataset as the pages show it: its captions, and small copies of its photos."""

import base64
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from math import inf
from pathlib import Path

from bench.config.schema import replaced
from bench.config.settings import DataSettings
from bench.data.images import small_jpeg
from bench.data.manifest import Dataset
from bench.errors import UserError, first_few
from bench.experiment.pictures import MOST_REFERENCES
from bench.experiment.table import StudyResult
from bench.progress import note, progress_bar, warn
from bench.reporting.rows import runs_of
from bench.store.cache import is_whole, keep
from bench.store.manifests import Manifest, ManifestImage, manifest_path
from bench.store.records import load_predictions
from bench.store.store import Store
from bench.store.workspace import Workspace

LEFT_OUT = "Photos and references are left out"


class Album:
    """One dataset. `note` tells the reader where its photos come from, or why there are none."""

    def __init__(
        self,
        manifest: Manifest,
        open_dataset: Callable[[], Dataset],
        workspace: Workspace,
        note: str = "",
    ) -> None:
        self.images = {image.id: image for image in manifest.images}
        self.is_shown = workspace.params.photos
        self.note = note if self.is_shown else f"{LEFT_OUT}, as `photos: false` asks."
        self.doubts = manifest.doubts
        self._open_dataset = open_dataset
        self._workspace = workspace
        self._cache = workspace.store.scratch("thumbnails")

    def references(self, image: str) -> list[str]:
        return self.images[image].references if self.is_shown else []

    def of_split(self, split: str) -> list[ManifestImage]:
        return [image for image in self.images.values() if image.split == split]

    @cached_property
    def training_words(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for image in self.of_split("train"):
            counts.update(" ".join(image.references).split())
        return counts

    def copies(self, captions: Sequence[str], train_images: int | None) -> list[int] | None:
        """Return the places of the captions that equal one of the first training images' own.

        That is unknown where there are no training captions.
        """
        if not self._training_captions:
            return None
        limit = train_images or len(self.images)
        needed = self._training_captions
        return [place for place, text in enumerate(captions) if needed.get(text, inf) <= limit]

    @cached_property
    def _training_captions(self) -> dict[str, int]:
        """Each training caption, with the number of training images that it takes to include it."""
        captioned = [image for image in self.of_split("train") if image.references]
        needed: dict[str, int] = {}
        for count, image in enumerate(captioned, 1):
            for text in image.references:
                needed.setdefault(text, count)
        return needed

    def thumbnails(self, images: Iterable[str]) -> dict[str, Path]:
        """Return a small copy of each photo that there is, by its image. The store keeps them."""
        if not self.is_shown:
            return {}
        checksums = {image: self.images[image].checksum for image in images}
        lacking = {each for each in checksums.values() if each and not is_whole(self._path(each))}

        # The dataset is opened only if a copy is lacking.
        to_make = [checksum for checksum in lacking if checksum in self._files]
        with progress_bar("Thumbnails", len(to_make), "photo") as bar, ThreadPoolExecutor() as pool:
            for _ in pool.map(self._make_thumbnail, to_make):
                bar.update()

        absent = {"", *lacking} - set(to_make)
        return {image: self._path(each) for image, each in checksums.items() if each not in absent}

    def inline_photo(self, image: str) -> str:
        """Return a photo's small copy in base64, or "" if there is none."""
        path = self.thumbnails([image]).get(image)
        return base64.b64encode(path.read_bytes()).decode() if path else ""

    def illustrated(self, result: StudyResult) -> StudyResult:
        """Return a result that was kept without its photos and references, with these."""
        examples = []
        for example in result.examples:
            if example.image in self.images:
                references = self.references(example.image)[:MOST_REFERENCES]
                photo = self.inline_photo(example.image)
                examples.append(replaced(example, photo=photo, references=references))
        figures = [replaced(each, photo=self.inline_photo(each.image)) for each in result.figures]
        return replaced(result, photos=True, examples=examples, figures=figures)

    def _path(self, checksum: str) -> Path:
        return self._cache / f"{checksum}.jpg"

    def _make_thumbnail(self, checksum: str) -> None:
        photo = small_jpeg(self._files[checksum])
        keep(self._path(checksum), lambda path: path.write_bytes(photo))

    @cached_property
    def _files(self) -> dict[str, Path]:
        """The photos by their checksums, so that one which has changed is never shown."""
        try:
            dataset = self._open_dataset()
        except UserError as error:
            warn(f"The report lacks photos. {error}")
            return {}
        root = self._workspace.root
        pairs = zip(dataset.manifest.images, dataset.files or [], strict=False)
        return {image.checksum: root / file for image, file in pairs}


class Albums:
    """The datasets of one report as the store has them, each of which is opened once."""

    def __init__(self, workspace: Workspace, prepare: Callable[[DataSettings], Dataset]) -> None:
        """`prepare` reads a dataset's files. It is called only if a photo's small copy lacks."""
        self.workspace = workspace
        self.absence = f"{LEFT_OUT}, because the store no longer has this dataset."
        self._prepare = prepare
        self._opened: dict[str, Album | None] = {}

    def open(self, key: str, settings: DataSettings) -> Album | None:
        """Return the dataset with this key, or None for the reason that `absence` gives."""
        if key not in self._opened:
            self._opened[key] = self._find(key, settings)
        return self._opened[key]

    def of_table(self, result: StudyResult, store: Store) -> Album | None:
        """Return a table's dataset. An older table names it only through its runs."""
        settings = result.data_settings
        if settings is None:
            runs = runs_of(result, store)
            settings = runs[0].settings.data if runs else self.workspace.profile.data
        return self.open(result.data.key, settings)

    def _find(self, key: str, settings: DataSettings) -> Album | None:
        path = manifest_path(self.workspace.store, key)
        if not path.exists():
            return None
        return Album(Manifest.load(path), partial(self._prepare, settings), self.workspace)


class NoAlbums(Albums):
    """For a snapshot as it is committed."""

    def __init__(self, workspace: Workspace, prepare: Callable[[DataSettings], Dataset]) -> None:
        super().__init__(workspace, prepare)
        self.absence = (
            f"{LEFT_OUT} of a snapshot. Where the dataset is present, `bench report "
            f"--from-snapshot --profile {workspace.profile_name}` renders a copy that has them."
        )

    def _find(self, key: str, settings: DataSettings) -> Album | None:
        return None


class LocalCopies(Albums):
    """The datasets as this machine has them, which may be other copies than a snapshot's."""

    def cover(self, results: Sequence[StudyResult], store: Store) -> bool:
        """Tell whether every image of these tables is here. If not, say why."""
        for result in results:
            keys = [key for row in result.rows if row.is_decoded for key in row.captions]
            try:
                album = self.of_table(result, store)
            except UserError as error:
                note(f"No copy with photos is rendered. {error}")
                return False
            images = load_predictions(store, keys[0]).captions.keys() if keys else set()
            lacking = sorted(images - album.images.keys()) if album else []
            if lacking:
                note(f"No copy with photos is rendered. The dataset lacks {first_few(lacking)}.")
                return False
        return True

    def _find(self, key: str, settings: DataSettings) -> Album | None:
        dataset = self._prepare(settings)
        origin = "The photos and references of this copy come from your dataset"
        if dataset.key == key:
            origin += ", which is the one that its runs used."
        else:
            origin += (
                ", by the images' names. Its files or captions differ from those that the runs "
                "used, and the scores are the snapshot's."
            )
        return Album(dataset.manifest, lambda: dataset, self.workspace, origin)
