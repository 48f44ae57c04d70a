"""The sentences for typed facts, such as doubts and departures. `caveats.py` has a verdict's."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from bench.config.overrides import shown
from bench.departures import Changed, Decoding, Departure, Remark, RemarkKind, Variant
from bench.doubts import AS_IS, Doubt, DoubtError, DoubtKind, Place
from bench.errors import DamagedError, NewerVersionError, UserError
from bench.evidence.facts import Difference, Estimate, overturning_sd
from bench.experiment.table import Budget, DataSummary, Epochs, StudyResult
from bench.metrics.slices import Sliced
from bench.progress import collecting_notes
from bench.store.records import RunRecord, Setback


class _Wording(NamedTuple):
    cause: str
    remedy: str = ""
    """A minor doubt has none."""


_DOUBTS: dict[DoubtKind, _Wording] = {
    # The text of captions.
    "markers": _Wording(
        "{share} {subject} hold markers, which count as words: {examples}.",
        "Remove the markers, and any block of reasoning between them.",
    ),
    "unspaced": _Wording(
        "{share} {subject} have no spaces between their words, so each counts as one word: "
        "see {examples}.",
        "Segment them into words first.",
    ),
    "broken_words": _Wording(
        "{share} {subject} have words that the tokenizer breaks into pieces: see {examples}.",
        "Check that their file is saved as UTF-8, and that they hold words and not symbols.",
    ),
    "dropped_letters": _Wording(
        "{share} {subject} have letters that the tokenizer drops, such as {examples}.",
        "Transliterate them, or replace each word by a Latin placeholder in every file.",
    ),
    "joined": _Wording(
        "{share} {subject} look like several captions, joined by {examples}.",
        "Split them with --ref-separator {examples}. For a dataset that is --caption-separator, "
        "or the setting data.caption_separator.",
    ),
    "wordless": _Wording("Left out {count:,} captions that have no words, of: {examples}."),
    # Predictions beside their references.
    "rival_column": _Wording(
        "In {subject}, the column {examples} holds sentences too, and may be the predictions.",
        "Name the right one with --pred-column (in a study's row, column).",
    ),
    "failed_answers": _Wording(
        "In {subject}, {share} predictions only say that the model's API failed: rows {examples}.",
        "Run those images again.",
    ),
    "strangers": _Wording(
        "{share} {subject} share no word with their references.",
        "Check the columns and the language of both files, and that both are saved as UTF-8.",
    ),
    "lacking_images": _Wording(
        "{subject} has predictions for {share} images. Leaving out hard images raises every score, "
        "and it lacks {examples}.",
        "Add the missing captions, or give references for just the images that are meant.",
    ),
    "training_images": _Wording(
        "{share} {subject} are for training images: {examples}.",
        "If its ids only number the rows, name the column of images with --pred-image-column. "
        "Otherwise keep the predictions of one held-out split.",
    ),
    "subset": _Wording("Scored the {count:,} images that have predictions, of {total:,}."),
    "one_image": _Wording(
        "CIDEr is always 0 for one image, since no n-gram is rarer than another."
    ),
    "empty": _Wording("{share} {subject} have no words, and score 0."),
    "copies": _Wording(
        "{share} {subject} equal one of their references. "
        "Check that the ground truth is not being scored as the prediction."
    ),
    "long": _Wording(
        "The {subject} have {count:,} words on average, and the references {total:,}. "
        "At such a length CIDEr and BLEU are low, whatever the captions say."
    ),
    "short": _Wording(
        "The {subject} have only {count:,} words on average, and the references {total:,}. "
        "At such a length all the scores are low, whatever the captions say."
    ),
    # A dataset.
    "invented_split": _Wording(
        "No split was given, so the images got a seeded 80/10/10 split. "
        "Scores on it compare with no published ones."
    ),
    "unsplit": _Wording("No split was given, so all {count:,} images are scored."),
    "twins_dropped": _Wording(
        "Left out {count:,} training images that are copies of held-out ones: {examples}."
    ),
    "twins_kept": _Wording(
        "{count:,} images are copies of one in another split, and stay there: {examples}."
    ),
    "in_no_split": _Wording("Left out {count:,} captioned names that are in no split: {examples}."),
    "skipped": _Wording("Skipped {count:,} images, as data.skip_bad_images asks: {examples}."),
    "unused_text": _Wording(
        "{count:,} text files have no image beside them that can be read: {examples}."
    ),
    "unread_files": _Wording(
        "{subject} has captions in {examples}, whose name gives no split, so they are not read.",
        "Name each file for its split, or move it out of the folder.",
    ),
    "missing_shards": _Wording(
        "{subject} lacks {count:,} of its numbered files: {examples}.", "Download them."
    ),
    "several_ids": _Wording(
        "{count:,} files have several ids, and would count as several images: {examples}.",
        "If the ids number the captions, name the column of files with --image-column, "
        "data.image_column or --ref-image-column.",
    ),
    # A run.
    "mixed_features": _Wording(
        "The grid and the regions come from different sources: {examples}. Unless one network's "
        "feature map gave both, their cosine means nothing, and neither does fusion.",
        "Take both from one file, with imported.path, or both from the detector.",
    ),
    "seen_images": _Wording(
        "Run {subject} was trained on {share} images of this split: {examples}.",
        "Choose a split or a dataset that it has not seen.",
    ),
    "changed_code": _Wording(
        "The code of {examples} has changed since run {subject} was trained, and its weights may "
        "mean something else to the new code.",
        "Train it again, or restore the code.",
    ),
    "older_import": _Wording(
        "Run {subject} was imported without {examples}, so it does not run as its authors ran it.",
        "Repeat `bench import-run`.",
    ),
    "earlier": _Wording("{subject}"),
}


def doubt_text(doubt: Doubt) -> str:
    """Return the sentence that goes with a result."""
    return f"Taken {AS_IS}: {doubt_cause(doubt)}" if doubt.stops else doubt_cause(doubt)


def doubt_cause(doubt: Doubt) -> str:
    return _filled(_DOUBTS[doubt.kind].cause, doubt)


def refusal(error: DoubtError) -> str:
    """Return the cause and the remedy of each doubt that has stopped a command."""
    lines = []
    for doubt in error.doubts:
        lines.append(f"{doubt_cause(doubt)} {_filled(_DOUBTS[doubt.kind].remedy, doubt)}")
    otherwise = _OVERRIDES[error.place]
    lines.append(f"--{AS_IS}{otherwise} goes on all the same, and marks the result.")
    return "\n".join(lines)


_OVERRIDES: dict[Place, str] = {
    "command": "",
    "data": ", or data.as_is: true,",
    "row": ", or `as_is: true` in the study's row,",
}


def _filled(template: str, doubt: Doubt) -> str:
    return template.format(
        subject=doubt.subject,
        count=doubt.count,
        total=doubt.total,
        share=f"{doubt.count:,} of {doubt.total:,}",
        examples=", ".join(doubt.examples),
    )


@contextmanager
def in_words() -> Iterator[list[str]]:
    """Word the doubts that are noted or raised inside the block, and yield the list of notes."""
    with collecting_notes(doubt_text) as notes:
        try:
            yield notes
        except DoubtError as error:
            raise UserError(refusal(error)) from None


def damage_note(run: str, error: DamagedError) -> str:
    """Say what is wrong with a run, and what to do about it."""
    remove = f"`bench runs --remove {run}`"
    if isinstance(error, NewerVersionError):
        return f"{error} To discard the run instead: {remove}."
    return (
        f"{error.path} is damaged: {error.reason}. Restore it, or clear it away with {remove}. "
        "The command that made the run then repeats only what was lost."
    )


def missing_interval_note(figures: Iterable[Estimate | Difference | None]) -> str:
    """Say why some of these have no interval, or return "" if all have one."""
    if all(figure is None or figure.has_interval for figure in figures):
        return ""
    return (
        "Where no interval or p is given, the number does not vary over these images, so its "
        "uncertainty cannot be estimated. It is not exact."
    )


def unresampled_note(columns: Sequence[str]) -> str:
    """Say why these columns have no interval, or return "" if there are none."""
    if not columns:
        return ""
    return (
        f"No interval is valid for {' or '.join(columns)}: a count of distinct things changes with "
        "the number of images, so it compares only on the same ones."
    )


def slice_notes(slices: Mapping[str, Sliced]) -> list[str]:
    """Say which images each slice has."""
    notes = []
    for label, each in slices.items():
        values = " or ".join(f"“{value}”" for value in each.values)
        rule = {
            "ids": f"that {each.subject or 'a list'} names",
            "column": f"whose {each.subject} is {values}",
            "word": f"with {values} in a reference",
            "object": f"that show the object {values}",
        }[each.kind]
        notes.append(f"The slice {label} is the {len(each.places):,} images {rule}.")
    if notes:
        notes.append("In a slice, CIDEr keeps the document frequencies of the whole split.")
    return notes


def images_text(result: StudyResult) -> str:
    """Say which images a table is of. `bench compare` has no profile, and need know no split."""
    if result.profile:
        return f"the {result.split} split of {data_name(result.data)}"
    return f"{sum(result.data.images.values()):,} images of {data_name(result.data)}"


def coverage_note(*seeds: int) -> str:
    """Say what the intervals of systems with so many seeds do and do not cover."""
    if min(seeds) > 1:
        return "95% intervals cover the choice of images and of seeds."
    if max(seeds) > 1:
        return (
            "95% intervals cover the choice of images, and of seeds only where there are several."
        )
    return "95% intervals cover the choice of images. With one seed, seed variance is not covered."


_REMARKS: dict[RemarkKind, str] = {
    "quoted": "{subject}",
    "bare_weights": (
        "The encoder's weights came without a configuration, so they are read as Google's "
        "ViT-B/16, with a mean and a deviation of 0.5 for the pixels."
    ),
    "other_resolution": (
        "The encoder runs at {subject} px, the multiple of its patch size that is nearest to "
        "{detail}."
    ),
    "unused_dropout": "This encoder takes no dropout on its tokens, so vit.dropout is not used.",
    "frozen_vit": "The ViT is frozen, not trained end to end.",
    "frozen_at_random": "This is a frozen random encoder, not one trained from scratch.",
    "imported_input": "The input {subject} is imported from {detail}.",
    "own_detector": "The built-in detector, {subject}, stands in for the paper's.",
    "coco_detector": (
        "The built-in detector, {subject}, stands in for the paper's. It was trained on most of "
        "COCO's Karpathy validation and test images."
    ),
    "image_graphs": "The images' semantic graphs come from {subject}.",
    "no_image_graphs": (
        "It runs without the images' semantic graphs, which graphs.images would supply."
    ),
    "caption_graphs": "The captions' graphs come from {subject}.",
    "parsed_graphs": "The captions' graphs come from a light rule-based parser, not from SPICE's.",
    "authors_weights": "These are the authors' weights, from {subject}, and were not trained here.",
    "trained_elsewhere": (
        "{subject} was trained elsewhere, and may have seen these images and references."
    ),
    "hub_commit": "Its files are those of the hub's commit {subject}.",
}


def departure_text(departure: Departure) -> str:
    match departure:
        case Changed(name=name, value=value, recipe=recipe):
            return f"{name} = {shown(value)} (recipe: {shown(recipe)})"
        case Variant():
            changes = [f"{name} = {shown(value)}" for name, value in departure.values.items()]
            if departure.has_code:
                changes.append("code of its own")
            return (
                f"{departure.name} is {departure.parent} with {', '.join(changes) or 'no change'}."
            )
        case Decoding():
            prompt = f"the prompt “{departure.prompt}”" if departure.prompt else "no prompt"
            options = [
                f", {name} = {json.dumps(value)}" for name, value in departure.processor.items()
            ]
            return (
                f"It decodes with {prompt}, a beam of {departure.beam} and at most "
                f"{departure.max_tokens} tokens{''.join(options)}."
            )
        case Remark(kind=kind, subject=subject, detail=detail):
            return _REMARKS[kind].format(subject=subject, detail=detail)


def with_origin(departure: Departure) -> str:
    """Return a departure's sentence, with where a setting's value came from if that is known."""
    text = departure_text(departure)
    return (
        f"{text}, from {departure.place}"
        if isinstance(departure, Changed) and departure.place
        else text
    )


def setback_text(setback: Setback) -> str:
    text = "SCST ended below its XE start: "
    text += f"validation CIDEr {setback.start:.1f}, then {setback.end:.1f}"
    if setback.beams:
        text += ", though at beams of {} and {}".format(*setback.beams)
    return f"{text}."


def epochs_text(epochs: Sequence[Epochs]) -> str:
    """Return each phase's epochs, as in "at most 9 of XE, then 3 to 4 of SCST"."""
    parts = []
    for each in epochs:
        count = str(each.most)
        if each.fewest is None:
            count = f"at most {count}"
        elif each.fewest < each.most:
            count = f"{each.fewest} to {count}"
        parts.append(
            f"{count} of {each.phase.upper() if each.phase in ('xe', 'scst') else each.phase}"
        )
    return ", then ".join(parts)


def budget_text(budget: Budget | None, verb: str = "Trained") -> str:
    if budget is None:
        return ""
    return f"{verb} on {budget.images:,} images. Epochs: {epochs_text(budget.epochs)}."


def data_name(data: DataSummary) -> str:
    return "generated scenes" if data.is_demo else data.name


def data_text(data: DataSummary) -> str:
    sizes = ", ".join(f"{count:,} {split}" for split, count in data.images.items())
    return f"{data_name(data)} ({sizes} images)"


def reading(interval: Difference, is_significant: bool, lone_seeds: int) -> str:
    """Say what one comparison shows, with a lead on one seed told apart from one on several."""
    if not interval.has_interval:
        return ""
    if not is_significant:
        return toss_up(interval.bound)
    side = "ahead" if interval.difference > 0 else "behind"
    if not lone_seeds:
        return side
    clearance = min(abs(interval.low), abs(interval.high))
    deviation = overturning_sd(interval, clearance, lone_seeds)
    return f"{side}, on one seed (overturned by a seed sd of {deviation:.1f})"


def toss_up(bound: float | None) -> str:
    """Say that neither side is shown to be ahead, and how large a difference is ruled out."""
    return "a toss-up" if bound is None else f"a toss-up, within ±{bound:.1f}"


def listed(names: Sequence[str]) -> str:
    """Return "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def authors_summary(run: RunRecord) -> str:
    """Say where an imported run's weights are from, and how they were last used."""
    assert run.settings.authors is not None
    origin = f"authors' weights from {run.settings.authors.file}"
    if not run.predictions:
        return origin
    return f"{origin}, on {run.settings.data.path}, beam {run.settings.decode.beam}"
