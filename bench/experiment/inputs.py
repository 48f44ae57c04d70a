"""What one run reads: its model's code, its dataset's images and its features."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from bench.config.settings import AUTHORS, RunSettings, Split
from bench.data.manifest import Dataset
from bench.doubts import Doubt, doubt_of
from bench.errors import UserError
from bench.experiment.resources import Resources
from bench.experiment.terms import PhaseTerms, terms_of
from bench.features.source import TrainingSet
from bench.features.sources import Sources
from bench.layers import ModelSettings
from bench.layers.registry import settings_of_run
from bench.store.chain import MemberIdentity, checkpoint_keys, code_key, key_in_precision
from bench.store.manifests import load_manifest
from bench.store.records import (
    RunRecord,
    RunSpec,
    find_run,
    is_stored,
    load_record,
    untrained_phases,
)
from bench.store.store import Store
from bench.workspace.models import ModelEntry


@dataclass(frozen=True)
class RunInputs:
    """The inputs as they are on disk now. A row here is an image's place in the manifest."""

    entry: ModelEntry
    settings: RunSettings
    model_settings: ModelSettings
    dataset: Dataset
    train_rows: list[int]
    val_rows: list[int]
    sources: Sources
    store: Store
    terms: dict[str, PhaseTerms]
    """By phase."""
    start: RunRecord | None
    """The run whose weights training starts from."""

    def rows(self, splits: Iterable[Split] = ()) -> list[int]:
        """Return the images that the run reads to train, and then to decode these splits."""
        rows = self.train_rows + self.val_rows
        for split in splits:
            rows += self.dataset.rows(split)
        return rows

    def lacking_features(self, splits: Sequence[Split]) -> dict[str, list[int]]:
        """Return the shards that are still to be extracted, by the key of their features."""
        return self.sources.lacking(self.dataset, self.rows(splits))

    def checkpoint_keys(self, planned: Collection[str] = ()) -> dict[str, str]:
        """Return each phase's key. A job gives the keys that were `planned` for it."""
        if self.settings.authors:
            return {AUTHORS: self.settings.authors.checkpoint}
        asked = self.settings.precision
        return checkpoint_keys(
            self.settings,
            data=self.dataset.key,
            train_images=len(self.train_rows),
            features=self.sources.identities(),
            code=code_key(self.entry),
            model=self.model_settings.canonical().keyed(),
            in_precision=lambda key, earlier: key_in_precision(
                self.store, "checkpoints", key, asked, planned, earlier
            ),
            start=self.start.checkpoint if self.start else None,
            terms={name: terms.keys for name, terms in self.terms.items()},
        )

    def identity(self) -> MemberIdentity:
        """Return all that decides how the trained model decodes."""
        checkpoint = self.checkpoint_keys()[self.settings.stage]
        return MemberIdentity(checkpoint, code_key(self.entry), self.sources.stored_identities())


def open_inputs(model: str, settings: RunSettings, resources: Resources) -> RunInputs:
    """Read a run's dataset, and find its sources of features. No feature is extracted."""
    entry = resources.models.entry(model)
    own_settings = settings_of_run(entry, settings)
    dataset = resources.dataset(settings.data)
    train_rows, val_rows = ([], []) if settings.authors else _training_rows(settings, dataset)
    training = TrainingSet(dataset, train_rows)
    sources = Sources(
        own_settings, settings, resources.store, training, root=resources.workspace.root
    )
    terms = {}
    for name, phase in settings.phases.items():
        terms[name] = terms_of(name, phase, resources.workspace.root, lambda: resources.scorer)
    start = find_run(resources.store, settings.start_from) if settings.start_from else None
    if start and untrained_phases(resources.store, start):
        raise UserError(f"start_from names run {start.id}, which is not finished.")
    return RunInputs(
        entry,
        settings,
        own_settings,
        dataset,
        train_rows,
        val_rows,
        sources,
        resources.store,
        terms,
        start,
    )


def _training_rows(settings: RunSettings, dataset: Dataset) -> tuple[list[int], list[int]]:
    """Return the images that a run learns from, and those that it validates on."""
    train_rows = dataset.captioned_rows("train")
    val_rows = dataset.captioned_rows("val")
    for split, rows in (("train", train_rows), ("val", val_rows)):
        if not rows:
            raise UserError(f"{settings.data.path} has no captioned {split} images.")

    asked = settings.data.train_images
    if asked and asked > len(train_rows):
        raise UserError(
            f"data.train_images is {asked:,}, but the dataset has only {len(train_rows):,}."
        )
    return train_rows[:asked], val_rows


def feature_needs(
    runs: Iterable[tuple[RunSpec, Split]], resources: Resources
) -> dict[str, dict[str, int]]:
    """Return, for the key of each set of features, how many images of each split are read."""
    needs: dict[str, dict[str, int]] = {}
    for run, split in runs:
        inputs = open_inputs(run.model, run.settings, resources)
        for key in inputs.sources.keys(inputs.dataset):
            images = needs.setdefault(key, {"train": 0, "val": len(inputs.val_rows)})
            images["train"] = max(images["train"], len(inputs.train_rows))
            images[split] = len(inputs.dataset.rows(split))
    return dict(sorted(needs.items()))


def seen_images(run: RunSpec, dataset: Dataset, split: Split, store: Store) -> list[Doubt]:
    """Return the doubts about a split's images that a run, or its start, was trained on."""
    doubts = []
    if run.settings.start_from and is_stored(store, "runs", run.settings.start_from):
        doubts += seen_images(load_record(store, run.settings.start_from), dataset, split, store)
    if run.settings.authors or (run.data == dataset.key and split != "train"):
        return doubts

    trained_on = load_manifest(store, run.data)
    learnt = [image for image in trained_on.images if image.split == "train"]
    checksums = {image.checksum for image in learnt} - {""}
    # An image that was resized keeps its references. Without its file, only its id is left.
    references = {(image.id, *image.references) for image in learnt if image.references}
    ids = {image.id for image in learnt}

    images = [dataset.manifest.images[row] for row in dataset.rows(split)]
    seen = []
    for image in images:
        is_same = image.checksum in checksums if image.checksum and checksums else image.id in ids
        if is_same or (image.id, *image.references) in references:
            seen.append(image.id)
    return doubts + doubt_of("seen_images", seen, run.id, len(images))
