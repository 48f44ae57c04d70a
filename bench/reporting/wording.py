"""The sentences for typed facts: doubts, departures and setbacks. `claims.py` words caveats."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from bench.doubts import AS_IS, Doubt, DoubtError, DoubtKind, Place
from bench.errors import UserError
from bench.progress import collecting_notes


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
