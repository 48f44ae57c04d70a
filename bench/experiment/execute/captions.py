"""Captioning with finished runs: a split into the store, or new photos."""

from collections.abc import Collection, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from bench.config.schema import replaced
from bench.config.settings import DecodeSettings, Precision, ScstPhase, Split, weighted
from bench.data.images import open_image
from bench.data.manifest import Dataset
from bench.data.vocabulary import Vocabulary
from bench.decoding.captioning import Member, caption_batch, caption_rows
from bench.decoding.replay import compile_decoding
from bench.errors import BenchError, UserError
from bench.experiment.execute.training import CHANGED
from bench.experiment.resources import Resources
from bench.experiment.values import Captioning
from bench.features.sources import TRAINING_ONLY, Sources
from bench.features.subwords import Subwords
from bench.launch import ranks
from bench.launch.device import choose_precision, default_device
from bench.launch.ranks import making_together
from bench.layers import Captioner
from bench.layers.interface import Inputs
from bench.layers.registry import build_model, settings_of_run
from bench.progress import warn
from bench.readers.listing import is_file_name
from bench.store.chain import MemberIdentity, code_key, key_in_precision, predictions_key
from bench.store.keys import derived_seed
from bench.store.records import (
    Predictions,
    RunSpec,
    document_path,
    has_captions,
    load_checkpoint,
    weights_of,
    weights_path,
)
from bench.store.store import Store
from bench.training.checkpoints import load_weights
from bench.workspace.models import Models

# Features that differ only in these parts of their identity are still of the same kind.
_NO_OTHER_KIND = {"revision": None, "code": None, "unreadable": None}
_SIGNED = {
    "beam": "beam",
    "length_penalty": "length-penalty",
    "temperature": "temperature",
    "top_p": "top-p",
    "seed": "seed",
    "no_repeat_ngram": "no-repeat",
    "min_words": "min-words",
    "max_words": "max-words",
}
"""What a signature calls each setting of the decoding."""


class TrainedRun:
    """A run's vocabulary and sources of features. Its weights load when `model` is first used."""

    def __init__(self, run: RunSpec, models: Models, store: Store) -> None:
        self.run = run
        self.store = store
        self._entry = models.entry(run.model)
        self._settings = settings_of_run(self._entry, run.settings)
        self.checkpoint = load_checkpoint(store, run.checkpoint)
        if not self.checkpoint.has_weights:
            raise UserError(
                f"Run {run.id} came without its weights. Import an export that has them, or repeat "
                "it with the `bench train` command on its page."
            )
        self.sources = Sources(
            self._settings, run.settings, store, None, self.checkpoint.sources, models.root
        )

        if not run.settings.authors:  # of their features, only the width is known
            self._check_sources()
        tokenizer = run.settings.vocabulary.tokenizer
        self.vocabulary = (
            Subwords(tokenizer) if tokenizer else Vocabulary(self.checkpoint.vocabulary)
        )
        if run.is_outdated(code_key(self._entry), self._entry.setting_names):
            warn(f"Run {run.id} was made by an older revision of the code.")

    @property
    def identity(self) -> MemberIdentity:
        features = self.sources.stored_identities()
        return MemberIdentity(self.run.checkpoint, code_key(self._entry), features)

    @property
    def precision(self) -> Precision:
        """The precision in which the run decodes on this machine."""
        return choose_precision(self.run.settings.precision, default_device())

    @cached_property
    def model(self) -> Captioner[Any]:
        widths = self.checkpoint.widths
        context = self.sources.context(self.vocabulary, widths, pretrained=False)
        model = build_model(self._entry, self._settings, context)
        load_weights(model, weights_path(self.store, self.run.checkpoint))
        return model.to(default_device()).eval()

    def caption_photos(self, files: Sequence[Path]) -> list[str]:
        for file in files:
            open_image(file)  # so that a bad file is named before the networks load
        captions: list[str] = []
        for inputs in self.sources.from_photos(files, default_device()):
            images = len(next(iter(inputs.values())).mask)
            captions += self.caption_inputs(inputs, range(len(captions), len(captions) + images))
        return captions

    def caption_inputs(self, inputs: Inputs, rows: Sequence[int]) -> list[str]:
        """Caption one batch as the run decodes. The images' `rows` seed any sampling."""
        settings = self.run.settings
        max_words = settings.vocabulary.max_words
        seeds = [derived_seed(settings.seed, row) for row in rows]
        return caption_batch(
            [self.model],
            [inputs],
            self.vocabulary,
            settings.decode,
            max_words,
            self.precision,
            seeds,
        )

    def _check_sources(self) -> None:
        """Refuse features of another kind than those that the run was trained on."""
        run = self.run.id
        recorded = self.checkpoint.sources
        for name, now in self.sources.text_identities().items():
            if recorded.get(name) != now:
                raise UserError(
                    f"Run {run} was trained with other files than its vocabulary.tokenizer now "
                    "has, and keeps only their checksum. Restore them, or train it again."
                )
        odd = self.sources.stored.keys() ^ (recorded.keys() - TRAINING_ONLY)
        if odd:
            raise UserError(f"Run {run} keeps the inputs it was trained with: see {odd.pop()}.")

        for name, now in self.sources.stored_identities().items():
            then = recorded[name]
            if now | _NO_OTHER_KIND == then | _NO_OTHER_KIND:
                continue
            if "imported" not in now or "imported" not in then:
                label = self.sources.stored[name].label
                raise UserError(f"Run {run} was trained on other {name} than these: {label}.")
            # The test images' features often come in a file of their own.
            warn(f"Run {run} was trained on another file. Both must be of one extractor.")


def decode(captioning: Captioning, resources: Resources) -> None:
    """Store the captions that are asked for. Their runs must be trained."""
    settings = captioning.runs[0].settings
    other = captioning.elsewhere
    members = []
    for run in captioning.runs:
        run = replaced(run, settings=other.applied_to(run.settings)) if other else run
        members.append(TrainedRun(run, resources.models, resources.store))
    dataset = resources.dataset(other.data if other else settings.data)
    key = decode_split(members, dataset, captioning.split, settings.decode, [captioning.key])
    if key != captioning.key:
        raise BenchError(CHANGED)


def decode_split(
    members: Sequence[TrainedRun],
    dataset: Dataset,
    split: Split,
    settings: DecodeSettings,
    planned: Collection[str] = (),
) -> str:
    """Caption any dataset's split, unless the store has those captions. Return their key."""
    if not dataset.rows(split):
        raise UserError(f"The dataset has no {split} split.")
    _check_vocabularies(members)

    store = members[0].store
    key = predictions_key([member.identity for member in members], dataset.key, split, settings)
    asked = members[0].run.settings.precision
    checkpoints = [member.run.checkpoint for member in members]
    key = key_in_precision(store, "predictions", key, asked, planned, checkpoints)
    is_decoded = partial(has_captions, store, key, checkpoints)
    with making_together(store, "predictions", key, is_decoded) as is_lacking:
        if is_lacking:
            predictions = _predict(members, dataset, split, settings)
            if ranks.leading():
                predictions.save(document_path(store, "predictions", key))
    return key


def _check_vocabularies(members: Sequence[TrainedRun]) -> None:
    first, *others = members
    for other in others:
        same_words = other.vocabulary.words == first.vocabulary.words
        max_words = {member.run.settings.vocabulary.max_words for member in (first, other)}
        if not same_words or len(max_words) > 1:
            raise UserError(
                f"Runs {first.run.id} and {other.run.id} have different vocabularies, "
                "so they cannot form an ensemble."
            )


def _predict(
    members: Sequence[TrainedRun], dataset: Dataset, split: Split, settings: DecodeSettings
) -> Predictions:
    rows = dataset.rows(split)

    # The key ignores the members' order, so the order of their sum must not depend on it either.
    ensemble = []
    for member in sorted(members, key=lambda member: member.run.checkpoint):
        reader = member.sources.reader(dataset, rows)
        widths = member.sources.widths(reader, rows[0])
        trained_widths = member.checkpoint.widths
        if not widths.items() <= trained_widths.items():
            raise UserError(f"Run {member.run.id} takes widths {trained_widths}, not {widths}.")
        if member.run.settings.compile:
            compile_decoding(member.model)
        ensemble.append(Member(member.model, reader))

    vocabulary = members[0].vocabulary
    max_words = members[0].run.settings.vocabulary.max_words
    precision = members[0].precision
    seed = min(member.run.settings.seed for member in members)
    texts, diagnostics = caption_rows(
        ensemble, rows, vocabulary, settings, max_words, precision, seed
    )

    captions = {}
    files = {}
    for row, text in zip(rows, texts, strict=True):
        image = dataset.manifest.images[row]
        captions[image.id] = text
        if image.id.isdigit() and is_file_name(image.file):
            files[image.id] = image.file
    signature = _signature(members, settings)
    return Predictions(
        captions=captions,
        decoding=signature,
        diagnostics=diagnostics,
        files=files,
        precision=precision,
        weights=weights_of(members[0].store, [member.run.checkpoint for member in members]),
    )


def _signature(members: Sequence[TrainedRun], settings: DecodeSettings) -> str:
    """Return the decoding's part of a score's signature."""
    keyed = settings.keyed("batch_images")
    parts = [f"{short}:{keyed[name]:g}" for name, short in _SIGNED.items() if name in keyed]
    if settings.is_sampled:
        parts.insert(0, "sampled")

    endings = set()
    for member in members:
        for phase in member.run.settings.phases_to_run().values():
            if isinstance(phase, ScstPhase):
                is_rewarded = phase.reward_end and "CIDEr" in weighted(phase.reward)
                endings.add("rewarded" if is_rewarded else "unrewarded")
    if any(member.run.settings.authors for member in members):
        parts.append("weights:authors")  # how they were trained is not known
    else:
        parts.append(f"eos:{'+'.join(sorted(endings)) or 'xe'}")
    if len(members) > 1:
        parts.append(f"ensemble:{len(members)}")
    return "|".join(parts)
