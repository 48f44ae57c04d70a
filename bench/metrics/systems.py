"""Judging and comparing systems given as files, runs or mappings. Nothing here imports torch."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, combinations
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from bench.config.params import MAX_SEEDS
from bench.config.settings import DataSettings, ScoreSettings, SpiceSettings, Split
from bench.data.prepare import locate_images, prepare, read_dataset
from bench.data.text_checks import reference_doubts
from bench.data.tokenizer import tokenize_groups
from bench.doubts import Doubt, settle
from bench.errors import UserError, first_few
from bench.metrics.registry import Metrics
from bench.metrics.scorer import Scorer
from bench.progress import note, warn
from bench.readers.columns import Wanted
from bench.readers.datasets import read_listing
from bench.readers.listing import Listed, Listing
from bench.readers.matching import ImageIndex
from bench.readers.predictions import (
    GivenCaptions,
    coverage_doubts,
    mapped_captions,
    mapped_references,
    read_predictions,
    stored_captions,
)
from bench.store.cache import cached_value, user_cache
from bench.store.keys import digest
from bench.store.listing import read_records
from bench.store.manifests import load_manifest
from bench.store.records import (
    RunRecord,
    Scores,
    find_run,
    is_stored,
    load_predictions,
    parent_of,
    training_seconds,
)
from bench.store.revisions import revision
from bench.store.store import Store
from bench.store.workspace import Workspace

_WORTH_KEEPING = 500
"""The tokenized references of so many images are cached."""

Captions = str | os.PathLike[str] | Mapping[Any, str]
"""A predictions file, a run's id, or captions by image id."""
System = Captions | Sequence[Captions]
"""Several are the seeds of one system."""
GivenReferences = str | os.PathLike[str] | Mapping[Any, Sequence[str]]


class FileColumns(NamedTuple):
    """The columns that the user has named."""

    predictions: str | Sequence[str] | None = None
    """One for all systems, or one for each."""
    prediction_images: str | None = None
    references: str | None = None
    reference_images: str | None = None
    reference_separator: str | None = None


class ScoredSystem(NamedTuple):
    seeds: list[Scores]
    parents: list[str]
    """Where all its seeds are our own runs: the checkpoint that each began with."""
    seconds: float | None
    """Where all its seeds are our own runs: the mean time that one took to train."""
    is_imported: bool = False
    """Whether it is one set of the authors' weights, which is a fixed system."""
    known: Metrics | None = None
    doubts: Sequence[Doubt] = ()


class _Seed(NamedTuple):
    given: GivenCaptions
    decoding: str | None = None
    run: RunRecord | None = None


class _Truth(NamedTuple):
    """The images that predictions are matched with."""

    images: dict[str, Listed]
    max_refs: int | None
    split: Split | None = None
    """The only split whose images count, where the references are a run's or a profile's."""
    tokenized: bool = False
    find_photos: Callable[[], dict[str, Path]] = dict
    """Returns where each image's file would be. Only a metric that needs photos asks."""
    doubts: Sequence[Doubt] = ()
    is_as_is: bool = False
    """Whether the dataset's own settings, or the runs on it, have overridden those doubts."""

    @property
    def in_split(self) -> dict[str, Listed]:
        return {
            key: image for key, image in self.images.items() if self.split in (None, image.split)
        }


@dataclass(frozen=True)
class Judging:
    """What all the systems of one call are scored against, and how their files are read."""

    references: GivenReferences | None
    max_refs: int | None
    split: Split
    spice: SpiceSettings | None
    workspace: Path = Path()
    profile: str | None = None
    columns: FileColumns = field(default_factory=FileColumns)
    photos: Path | None = None
    """The folder of the images, where they are not with the references."""
    meteor: bool = True
    as_is: bool = False

    def score(self, *systems: System, shared_images: bool = False) -> list[ScoredSystem]:
        """Score each seed of each system, with one METEOR and the references tokenized once."""
        if self.max_refs is not None and self.max_refs < 1:
            raise UserError("max_refs must be 1 or more.")
        max_refs = self.max_refs or self._profiles_max_refs()
        columns = self._prediction_columns(len(systems))
        groups = [self._seeds(*pair) for pair in zip(systems, columns, strict=True)]
        truth = self._truth([seed.run for group in groups for seed in group if seed.run], max_refs)

        index = ImageIndex(truth.images.values())
        captions = [[seed.given.by_image(index) for seed in group] for group in groups]
        for by_seed in captions:
            if any(first == second for first, second in combinations(by_seed, 2)):
                raise UserError(
                    "Two seeds of one system have the same captions. Give each seed once."
                )
        shared, is_cut = _common_images([seed for each in captions for seed in each], shared_images)
        images, references, of_references = _references_of(shared, truth)
        known = [image for image in truth.in_split.values() if image.captions]

        name = "the shared images" if is_cut else groups[0][0].given.name
        of_images = coverage_doubts(name, set(images), known)
        settle([*truth.doubts, *of_references], self.as_is or truth.is_as_is)
        # To ask for the shared images is to ask that the others be left out.
        asked_for = [each for each in of_images if is_cut and each.kind == "lacking_images"]
        settle(asked_for, as_is=True)
        unsettled = [each for each in of_images if each not in asked_for]

        with closing(Scorer(self.spice, self.workspace, self.meteor)) as scorer:
            scorer.start(references)
            chosen = [[{i: seed[i] for i in images} for seed in each] for each in captions]
            scorer.tokenize_ahead(list(seed.values()) for each in chosen for seed in each)
            of_systems = []
            for seeds, by_seed in zip(groups, chosen, strict=True):
                pairs = zip(seeds, by_seed, strict=True)
                of_systems.append([d for pair in pairs for d in _doubts(*pair, references, scorer)])
            settle(chain(unsettled, *of_systems), self.as_is)

            photos = _photos_for(scorer, images, truth)
            by_system = []
            for seeds, by_seed, own in zip(groups, chosen, of_systems, strict=True):
                doubts = [*truth.doubts, *of_references, *of_images, *own]
                doubts += [doubt for seed in seeds if seed.run for doubt in seed.run.doubts]
                scored = []
                for seed, by_image in zip(seeds, by_seed, strict=True):
                    scores = scorer.score_all(
                        by_image, references, photos, seed.decoding, len(known)
                    )
                    scored.append(scores.marked(doubts))
                system = self._with_origin(scored, seeds)
                by_system.append(system._replace(known=scorer.known, doubts=doubts))
        return by_system

    def _with_origin(self, scored: list[Scores], seeds: list[_Seed]) -> ScoredSystem:
        runs = [seed.run for seed in seeds if seed.run]
        if len(runs) < len(seeds):
            return ScoredSystem(scored, [], None)
        if any(run.settings.authors for run in runs):
            return ScoredSystem(scored, [], None, is_imported=len(runs) == 1)
        store = Workspace.open(root=self.workspace).store
        seconds = fmean(training_seconds(store, run) for run in runs)
        return ScoredSystem(scored, [parent_of([run]) for run in runs], seconds)

    def _profiles_max_refs(self) -> int | None:
        if self.profile is None:
            return None
        workspace = Workspace.open_or_shipped(self.profile, self.workspace)
        return workspace.profile.shared(ScoreSettings, "score").max_refs

    def _prediction_columns(self, systems: int) -> list[str | None]:
        named = self.columns.predictions
        columns: list[str | None] = [named] if isinstance(named, str) else list(named or [])
        columns = columns or [None]
        if len(columns) not in (1, systems):
            raise UserError("Name one prediction column, or one for each system.")
        return columns * (systems // len(columns))

    def _seeds(self, system: System, column: str | None) -> list[_Seed]:
        given = [system] if isinstance(system, str | os.PathLike | Mapping) else list(system)
        if not given:
            raise UserError("A system needs at least one set of predictions.")
        if len(given) > MAX_SEEDS:
            raise UserError(f"A system has {len(given):,} seeds, and the limit is {MAX_SEEDS}.")
        wanted = Wanted("predictions", self.columns.prediction_images, column)
        return [self._seed(captions, wanted) for captions in given]

    def _seed(self, captions: Captions, wanted: Wanted) -> _Seed:
        if isinstance(captions, Mapping):
            return _Seed(mapped_captions(captions))
        if not isinstance(captions, str) or os.path.exists(captions) or not captions.isalnum():
            return _Seed(read_predictions(Path(captions), wanted, self.workspace))
        store = Workspace.open(root=self.workspace).store
        run = find_run(store, captions)
        if run.settings.authors and not run.predictions:
            run = _evaluated(run, self.split, store)
        key = run.predictions.get(self.split, "")
        if not is_stored(store, "predictions", key):
            raise UserError(
                f"Run {run.id} has no {self.split} captions yet. "
                f"Make them with `bench evaluate {run.id} --split {self.split}`."
            )
        predictions = load_predictions(store, key)
        return _Seed(stored_captions(predictions, f"Run {run.id}"), predictions.decoding, run)

    def _truth(self, runs: list[RunRecord], max_refs: int | None) -> _Truth:
        """Return the references that were given, or else the runs' own, or else the profile's."""
        if isinstance(self.references, Mapping):
            images = mapped_references(self.references)
            if self.photos is None:
                return _Truth(images, max_refs)
            listing = Listing("mapping", self.photos, images)
            return _Truth(images, max_refs, find_photos=partial(locate_images, listing, None))
        if self.references is None and (runs or self.profile is None):
            return self._truth_of_runs(runs)

        if self.references is None:
            return self._truth_of_profile(max_refs)

        named = self.columns
        wanted = Wanted(
            "references",
            named.reference_images,
            named.references,
            separator=named.reference_separator,
        )
        listing = read_listing(Path(self.references), wanted, self.workspace)
        for text in listing.notes:
            note(text)
        find_photos = partial(locate_images, listing, self.photos)
        return _Truth(listing.images, max_refs, find_photos=find_photos, doubts=listing.doubts)

    def _truth_of_profile(self, max_refs: int | None) -> _Truth:
        workspace = Workspace.open(self.profile, self.workspace)
        data = workspace.profile.data
        listing = read_dataset(data, workspace.store, workspace.root)
        for text in [*listing.notes, f"The references are the {self.split} split of {data.path}."]:
            note(text)
        if not listing.has_splits:  # a seeded split depends on which photos are copies
            manifest = prepare(data, workspace.store, workspace.root).manifest
            for image in manifest.images:
                listing.images[image.id].split = image.split
            listing.doubts = manifest.doubts
        folder = self.photos or _images_folder(data, workspace)
        find_photos = partial(locate_images, listing, folder)
        return _Truth(
            listing.images, max_refs, self.split, False, find_photos, listing.doubts, data.as_is
        )

    def _truth_of_runs(self, runs: list[RunRecord]) -> _Truth:
        choices = {(run.data, self.max_refs or run.settings.score.max_refs) for run in runs}
        if len(choices) != 1:
            raise UserError("Name the references with --refs: there is no one run's to use.")
        data, max_refs = choices.pop()
        manifest = load_manifest(Workspace.open(root=self.workspace).store, data)
        if not manifest.has_references:
            raise UserError("These runs came without their references. Name them with --refs.")
        images = {
            image.id: Listed(image.id, image.file, image.given_id, image.split, image.references)
            for image in manifest.images
        }
        find_photos = partial(self._photos_of_run, runs[0])
        is_as_is = all(doubt in runs[0].doubts for doubt in manifest.doubts if doubt.stops)
        return _Truth(images, max_refs, self.split, True, find_photos, manifest.doubts, is_as_is)

    def _photos_of_run(self, run: RunRecord) -> dict[str, Path]:
        workspace = Workspace.open(root=self.workspace)
        settings = run.settings.data
        if settings.without_images and not self.photos:
            return {}
        listing = read_dataset(settings, workspace.store, workspace.root)
        return locate_images(listing, self.photos or _images_folder(settings, workspace))


def _images_folder(settings: DataSettings, workspace: Workspace) -> Path | None:
    return workspace.root / settings.images if settings.images else None


def _photos_for(scorer: Scorer, images: list[str], truth: _Truth) -> list[Path] | None:
    """Return the images' files, if a metric needs them and all of them are there."""
    needing = [name for name, metric in scorer.further_metrics().items() if metric.needs_photos]
    if not needing:
        return None
    found = truth.find_photos()
    lost = [image for image in images if image not in found or not os.path.isfile(found[image])]
    if lost:
        warn(
            f"{', '.join(needing)} is left out, because {len(lost):,} photos were not "
            f"found: {first_few(lost)}. Name their folder with --images."
        )
        return None
    return [found[image] for image in images]


def _evaluated(imported: RunRecord, split: Split, store: Store) -> RunRecord:
    """Return the one run in which these imported weights have captioned a split."""
    runs = []
    for run in read_records(store)[0]:
        is_decoded = split in run.predictions and is_stored(
            store, "predictions", run.predictions[split]
        )
        if is_decoded and run.checkpoints == imported.checkpoints:
            runs.append(run)
    if len(runs) > 1:
        raise UserError(
            f"The weights of run {imported.id} were evaluated in several ways. "
            f"Name one of those runs: {first_few([run.id for run in runs])}."
        )
    return runs[0] if runs else imported


def _doubts(
    seed: _Seed, captions: dict[str, str], references: list[list[str]], scorer: Scorer
) -> list[Doubt]:
    """Return what is doubtful about one seed's captions. A run's are what it has learnt to say."""
    if seed.run:
        settle(seed.run.doubts, as_is=True)  # it was trained in spite of them
        return []
    given = seed.given
    return [*given.doubts, *scorer.doubts(given.name, captions, references, given.stored)]


def _common_images(seeds: list[dict[str, str]], shared_images: bool) -> tuple[list[str], bool]:
    """Return the images that all the seeds have, and whether any has more."""
    shared = set.intersection(*map(set, seeds))
    odd = sorted(set.union(*map(set, seeds)) - shared)
    if odd and not shared_images:
        raise UserError(
            f"The predictions must cover the same images, but {len(odd):,} are in only some: "
            f"{first_few(odd)}. `compare --shared-images` takes the {len(shared):,} that all have."
        )
    if not shared:
        raise UserError("The predictions have no image in common.")
    if odd:
        note(f"Taking the {len(shared):,} images that all share, and leaving out {len(odd):,}.")
    return sorted(shared), bool(odd)


def _references_of(
    images: list[str], truth: _Truth
) -> tuple[list[str], list[list[str]], list[Doubt]]:
    """Return the images that can be scored, their tokenized references, and any doubts of those."""
    known = truth.in_split
    elsewhere = [image for image in images if image not in known]
    if elsewhere:
        raise UserError(
            f"There are no references for: {first_few(elsewhere)}. "
            f"They are not in the {truth.split} split, and --split picks another."
        )

    chosen = [
        known[image] for image in images if known[image].captions or not known[image].rejected
    ]
    if not chosen:
        raise UserError("All the references of these images are marked as rejected.")
    if len(chosen) < len(images):
        note(f"Left out {len(images) - len(chosen):,} images whose references are all rejected.")

    ids = [image.id for image in chosen]
    groups = [image.captions for image in chosen]
    doubts: list[Doubt] = []
    if not truth.tokenized:
        groups, doubts = tokenized_references(chosen)
    return ids, select_references(ids, groups, truth.max_refs), doubts


def tokenized_references(images: Sequence[Listed]) -> tuple[list[list[str]], list[Doubt]]:
    """Return each image's tokenized references, and what is doubtful about them."""
    texts = {image.id: image.captions for image in images}
    groups = list(texts.values())
    if len(groups) < _WORTH_KEEPING:
        tokenized = tokenize_groups(groups)
    else:
        path = user_cache("references", f"{digest(revision('data'), groups)}.json")
        tokenized = cached_value(path, lambda: tokenize_groups(groups))
    tokens = dict(zip(texts, tokenized, strict=True))
    return tokenized, reference_doubts("references", texts, tokens)


def select_references(
    images: Sequence[str], groups: Sequence[Sequence[str]], max_refs: int | None
) -> list[list[str]]:
    """Return the first `max_refs` of each image's tokenized references."""
    texts = [[text for text in group if text][:max_refs] for group in groups]
    if bare := [image for image, group in zip(images, texts, strict=True) if not group]:
        raise UserError(f"There are no references for: {first_few(bare)}.")
    if max_refs and (short := sum(len(group) < max_refs for group in texts)):
        warn(f"{short:,} images have fewer than {max_refs} references.")
    return texts
