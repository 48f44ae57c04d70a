"""Decoding a split with one run or an ensemble, into the store."""

from collections.abc import Collection, Sequence
from functools import partial

from bench.config.settings import DecodeSettings, Split
from bench.data.manifest import Dataset
from bench.decoding.captioning import Member, caption_rows
from bench.errors import BenchError, UserError
from bench.experiment.execute.trained import TrainedRun
from bench.experiment.execute.training import CHANGED
from bench.experiment.resources import Resources
from bench.experiment.values import Captioning
from bench.launch import ranks
from bench.launch.ranks import making_together
from bench.readers.listing import is_file_name
from bench.store.chain import key_in_precision, predictions_key
from bench.store.records import Predictions, document_path, has_captions, weights_of


def decode(captioning: Captioning, resources: Resources) -> None:
    """Store the captions that are asked for. Their runs must be trained."""
    settings = captioning.runs[0].settings
    members = [TrainedRun(run, resources.models, resources.store) for run in captioning.runs]
    dataset = resources.dataset(settings.data)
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
        ensemble.append(Member(member.model, reader))

    vocabulary = members[0].vocabulary
    max_words = members[0].run.settings.vocabulary.max_words
    precision = members[0].precision
    texts, diagnostics = caption_rows(ensemble, rows, vocabulary, settings, max_words, precision)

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
    objectives = set()
    for member in members:
        objectives |= {phase.objective for phase in member.run.settings.phases_to_run().values()}
    parts = [f"beam:{settings.beam}", "eos:rewarded" if "scst" in objectives else "eos:xe"]
    if any(member.run.settings.authors for member in members):
        parts[1] = "weights:authors"  # how they were trained is not known
    if len(members) > 1:
        parts.append(f"ensemble:{len(members)}")
    return "|".join(parts)
