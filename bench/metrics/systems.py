"""Judging and comparing systems given as files, runs or mappings. Nothing here imports torch."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from itertools import chain, combinations
from operator import attrgetter
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from bench.config.params import MAX_SEEDS
from bench.config.settings import ChairSettings, ScoreSettings, SpiceSettings, Split
from bench.doubts import Doubt, settle
from bench.errors import UserError, first_few, unknown
from bench.metrics.registry import About, Metrics, all_columns, named_columns
from bench.metrics.scorer import Scorer
from bench.metrics.slices import Sliced, Slicer, checked_slices
from bench.metrics.truth import (
    Truth,
    references_of,
    truth_of_file,
    truth_of_mapping,
    truth_of_profile,
    truth_of_runs,
)
from bench.progress import note, warn
from bench.readers.columns import Wanted
from bench.readers.matching import ImageIndex
from bench.readers.predictions import (
    GivenCaptions,
    coverage_doubts,
    letters_of,
    mapped_captions,
    read_predictions,
    stored_captions,
)
from bench.store.listing import read_records
from bench.store.records import (
    OUTSIDE,
    Predictions,
    RunRecord,
    Scores,
    find_run,
    is_stored,
    load_predictions,
    parent_of,
    training_seconds,
)
from bench.store.store import Store
from bench.store.workspace import Location, Workspace

Captions = str | os.PathLike[str] | Mapping[Any, str]
"""A predictions file, a run's id, or captions by image id."""
System = Captions | Sequence[Captions]
"""Several are the seeds of one system."""
GivenReferences = str | os.PathLike[str] | Mapping[Any, Sequence[str]]


MAX_SYSTEMS = 100


class Ground(NamedTuple):
    """What all the systems of one call were scored on."""

    truth: Truth
    images: list[str]
    references: list[list[str]]
    columns: list[str]
    slices: dict[str, Sliced]
    known: Metrics


class ScoredSystem(NamedTuple):
    seeds: list[Scores]
    captions: list[Predictions]
    sources: list[str]
    """What each seed is called: its file's name, or its run."""
    ground: Ground
    doubts: Sequence[Doubt]
    parents: Sequence[str] = ()
    """Where all its seeds are our own runs: the checkpoint that each began with."""
    seconds: float | None = None
    """Where all its seeds are our own runs: the mean time that one took to train."""
    is_imported: bool = False
    """Whether it is one set of the authors' weights, which is a fixed system."""


class _Seed(NamedTuple):
    given: GivenCaptions
    decoding: str | None = None
    run: RunRecord | None = None


@dataclass(frozen=True)
class Judging:
    """How systems are read and scored. Its fields are the options of `score` and `compare`."""

    references: GivenReferences | None = None
    max_refs: int | None = None
    split: Split = "test"
    spice: SpiceSettings | None = None
    workspace: Location = "."
    profile: str | None = None
    pred_column: str | Sequence[str] | None = None
    """One for all systems, or one for each."""
    pred_image_column: str | None = None
    ref_column: str | None = None
    ref_image_column: str | None = None
    ref_separator: str | None = None
    images: Location | None = None
    """The folder of the photos, where they are not with the references."""
    metrics: Sequence[str] | None = None
    meteor: bool = True
    objects: Location | None = None
    synonyms: Location | None = None
    slices: Mapping[str, Mapping[str, Any]] | None = None
    as_is: bool = False

    def score(
        self, *systems: System, shared_images: bool = False, metric: str | None = None
    ) -> list[ScoredSystem]:
        """Score each seed of each system, with one METEOR and the references tokenized once.

        `metric` is one that the systems will be tested in.
        """
        if self.max_refs is not None and self.max_refs < 1:
            raise UserError("max_refs must be 1 or more.")
        if len(systems) > MAX_SYSTEMS:
            raise UserError(f"These are {len(systems):,} systems, and the limit is {MAX_SYSTEMS}.")
        with closing(Scorer(self.spice, self._root, self._chair())) as scorer:
            columns = self._columns(scorer, metric)
            rules = checked_slices(self.slices or {})
            named = self._prediction_columns(len(systems))
            groups = [self._seeds(*pair) for pair in zip(systems, named, strict=True)]
            truth = self._truth([seed for group in groups for seed in group])

            index = ImageIndex(truth.images.values())
            captions = [self._matched(group, truth, index) for group in groups]
            shared, is_cut = _common_images(list(chain(*captions)), shared_images)
            images, references, of_references = references_of(shared, truth)
            known = [image for image in truth.in_split.values() if image.captions]

            name = "the shared images" if is_cut else groups[0][0].given.name
            of_images = coverage_doubts(name, set(images), known)
            settle([*truth.doubts, *of_references], self.as_is or truth.is_as_is)
            # To ask for the shared images is to ask that the others be left out.
            asked_for = [each for each in of_images if is_cut and each.kind == "lacking_images"]
            settle(asked_for, as_is=True)
            unsettled = [each for each in of_images if each not in asked_for]

            slicer = Slicer(images, references, index, scorer.objects, truth.with_column)
            default = [metric] if metric and len(systems) > 2 else columns
            slices = slicer.sliced(rules, lambda rule: _within(rule.metrics or default, columns))
            for each in scorer.further_metrics(columns).values():
                each.check_images(images)
            scorer.start(references, columns)

            chosen = [[{i: seed[i] for i in images} for seed in each] for each in captions]
            scorer.tokenize_ahead(list(seed.values()) for each in chosen for seed in each)
            of_systems = []
            for seeds, by_seed in zip(groups, chosen, strict=True):
                pairs = zip(seeds, by_seed, strict=True)
                of_systems.append([d for pair in pairs for d in _doubts(*pair, references, scorer)])
            settle(chain(unsettled, *of_systems), self.as_is)

            photos, columns = _photos_for(columns, scorer, images, truth)
            if metric and metric not in columns:
                raise UserError(f"The systems cannot be tested in {metric} without the photos.")
            ground = Ground(truth, images, references, columns, slices, scorer.known)
            training = cache(truth.training_captions)
            by_system = []
            for seeds, by_seed, own in zip(groups, chosen, of_systems, strict=True):
                doubts = [*truth.doubts, *of_references, *of_images, *own]
                doubts += [doubt for seed in seeds if seed.run for doubt in seed.run.doubts]
                sources = [seed.given.name for seed in seeds]
                system = ScoredSystem([], [], sources, ground, list(dict.fromkeys(doubts)))
                for seed, by_image in zip(seeds, by_seed, strict=True):
                    texts = list(by_image.values())
                    scores = scorer.score(
                        images, texts, references, seed.decoding, len(known), columns
                    )
                    for further, each in scorer.further_metrics(columns).items():
                        about = About(images, photos)
                        if each.needs_training:
                            about = about._replace(training=_training(further, seed, training))
                        scores = scores.joined(scorer.score_with(further, texts, references, about))
                    system.seeds.append(scores.marked(doubts))
                    decoding = seed.decoding or OUTSIDE
                    system.captions.append(
                        Predictions(captions=by_image, decoding=decoding, diagnostics={})
                    )
                by_system.append(self._with_origin(system, seeds))
        return by_system

    @property
    def asked(self) -> list[str]:
        """The metrics that are named."""
        return [self.metrics] if isinstance(self.metrics, str) else list(self.metrics or [])

    @property
    def _root(self) -> Path:
        return Path(self.workspace)

    @property
    def _profile(self) -> Workspace | None:
        return None if self.profile is None else Workspace.open_or_shipped(self.profile, self._root)

    def _chair(self) -> ChairSettings | None:
        """Return CHAIR's files: those that are named, or else the profile's, for its own data."""
        if self.synonyms and not self.objects:
            raise UserError("--synonyms is for CHAIR, which needs --objects too.")
        if self.objects:
            usual = self._root / ChairSettings.model_fields["synonyms"].default
            return ChairSettings(objects=str(self.objects), synonyms=str(self.synonyms or usual))
        workspace = self._profile
        return workspace.chair if workspace and self.references is None else None

    def _columns(self, scorer: Scorer, metric: str | None) -> list[str]:
        """Return the columns that are asked for."""
        names = self.asked
        if not names:
            names = [name for name in scorer.metrics_for(None) if self.meteor or name != "METEOR"]
            names = all_columns(names, scorer.known)
        if metric:
            scorer.check_judging(metric)
        columns = named_columns([*names, *filter(None, [metric])], scorer.known)
        if "METEOR" in columns and not self.meteor:
            raise UserError("METEOR is both asked for and left out. Drop --no-meteor.")
        scorer.check_columns(columns)
        return columns

    def _matched(self, seeds: list[_Seed], truth: Truth, index: ImageIndex) -> list[dict[str, str]]:
        """Return each seed's captions, by the ids that the references give the images."""
        texts = {key: image.captions for key, image in truth.images.items()}
        captions = [seed.given.by_image(index, texts) for seed in seeds]
        if any(first == second for first, second in combinations(captions, 2)):
            raise UserError("Two seeds of one system have the same captions. Give each seed once.")
        if self.references is None and truth.split is None:  # they are one file's own
            for seed, by_image in zip(seeds, captions, strict=True):
                for image, own in zip(by_image, seed.given.references, strict=False):
                    if sorted(map(letters_of, own)) != sorted(map(letters_of, texts[image])):
                        raise UserError(
                            f"{seed.given.name} and {truth.name} bring different references for "
                            f"{image}. Name the ones that count with --refs."
                        )
        return captions

    def _with_origin(self, system: ScoredSystem, seeds: list[_Seed]) -> ScoredSystem:
        runs = [seed.run for seed in seeds if seed.run]
        if len(runs) < len(seeds):
            return system
        if any(run.settings.authors for run in runs):
            return system._replace(is_imported=len(runs) == 1)
        store = Workspace.open(root=self._root).store
        seconds = fmean(training_seconds(store, run) for run in runs)
        return system._replace(parents=[parent_of([run]) for run in runs], seconds=seconds)

    def _prediction_columns(self, systems: int) -> list[str | None]:
        named = self.pred_column
        columns: list[str | None] = [named] if isinstance(named, str) else list(named or [])
        columns = columns or [None]
        if len(columns) not in (1, systems):
            raise UserError("Name one prediction column, or one for each system.")
        return columns * (systems // len(columns))

    def _seeds(self, system: System, column: str | None) -> list[_Seed]:
        given = seeds_in(system)
        if not given:
            raise UserError("A system needs at least one set of predictions.")
        if len(given) > MAX_SEEDS:
            raise UserError(f"A system has {len(given):,} seeds, and the limit is {MAX_SEEDS}.")
        wanted = Wanted("predictions", self.pred_image_column, column)
        return [self._seed(captions, wanted) for captions in given]

    def _seed(self, captions: Captions, wanted: Wanted) -> _Seed:
        if isinstance(captions, Mapping):
            return _Seed(mapped_captions(captions))
        if not isinstance(captions, str) or os.path.exists(captions) or not captions.isalnum():
            return _Seed(read_predictions(Path(captions), wanted, self._root))
        store = Workspace.open(root=self._root).store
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

    def _truth(self, seeds: list[_Seed]) -> Truth:
        """Return the given references, or else the runs' own, the profile's, or a file's own."""
        photos = None if self.images is None else Path(self.images)
        workspace = self._profile
        max_refs = self.max_refs
        if workspace and not max_refs:
            max_refs = workspace.profile.shared(ScoreSettings, "score").max_refs
        runs = [seed.run for seed in seeds if seed.run]
        # Of the files that bring references, one that names its images comes first.
        bringing = sorted(
            (seed.given for seed in seeds if seed.given.references), key=attrgetter("is_numbered")
        )

        if isinstance(self.references, Mapping):
            found = truth_of_mapping(self.references, photos)
        elif self.references is None and runs:
            return truth_of_runs(runs, self.split, self.max_refs, photos, self._root)
        elif self.references is None and workspace:
            found = truth_of_profile(workspace, self.split, photos)
        elif self.references is None and not bringing:
            raise UserError("Name the references with --refs: these predictions bring none.")
        else:
            columns = (self.ref_image_column, self.ref_column)
            wanted = Wanted("references", *columns, separator=self.ref_separator)
            path = Path(self.references or bringing[0].source)
            found = truth_of_file(path, wanted, photos, self._root)
        return found._replace(max_refs=max_refs)


def seeds_in(system: System) -> list[Captions]:
    return [system] if isinstance(system, str | os.PathLike | Mapping) else list(system)


def _within(names: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Return a slice's columns, which must be among those of the whole."""
    for name in names:
        if name not in columns:
            raise unknown("metric of a slice:", name, columns)
    return list(names)


def _training(
    metric: str, seed: _Seed, captions: Callable[[int | None], set[str] | None]
) -> Callable[[], set[str]]:
    """Return how a metric gets the captions that a seed was trained on."""
    texts = captions(seed.run.settings.data.train_images if seed.run else None)
    if texts is None:
        raise UserError(f"{metric} needs references that have a training split too.")
    return lambda: texts


def _photos_for(
    columns: list[str], scorer: Scorer, images: list[str], truth: Truth
) -> tuple[list[Path] | None, list[str]]:
    """Return the images' files if a metric needs them, and the columns that can be computed."""
    needing = [name for name, each in scorer.further_metrics(columns).items() if each.needs_photos]
    if not needing:
        return None, columns
    found = truth.find_photos()
    lost = [image for image in images if image not in found or not os.path.isfile(found[image])]
    if not lost:
        return [found[image] for image in images], columns
    warn(
        f"{', '.join(needing)} is left out, because {len(lost):,} photos were not "
        f"found: {first_few(lost)}. Name their folder with --images."
    )
    left_out = all_columns(needing, scorer.known)
    return None, [column for column in columns if column not in left_out]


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
    found = scorer.doubts(seed.given.name, captions, references, seed.given.stored)
    if seed.run:
        return [doubt for doubt in found if doubt.kind in ("long", "short")]
    return [*seed.given.doubts, *found]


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
