"""Reasons why a number will not mean what it seems to, and the one way in which they are handled.

A doubt stops the command. If the user goes on as is, the doubt stays with the result. A minor one
stops nothing, and is shown wherever the result is. `reporting/wording.py` has the sentences.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from bench.errors import UserError
from bench.progress import note_fact

AS_IS = "as-is"
_MOST_EXAMPLES = 3

SeriousKind = Literal[
    # The text of captions.
    "markers",
    "unspaced",
    "broken_words",
    "dropped_letters",
    "joined",
    # Predictions beside their references.
    "rival_column",
    "failed_answers",
    "strangers",
    "lacking_images",
    "training_images",
    # A dataset.
    "unread_files",
    "missing_shards",
    "several_ids",
    # A run.
    "mixed_features",
    "seen_images",
    "changed_code",
    "older_import",
]
MinorKind = Literal[
    # Captions and predictions.
    "wordless",
    "subset",
    "one_image",
    "empty",
    "copies",
    "long",
    "short",
    # A dataset.
    "invented_split",
    "unsplit",
    "twins_dropped",
    "twins_kept",
    "in_no_split",
    "skipped",
    "unused_text",
    # An earlier version stored its sentence, which is the subject.
    "earlier",
]
DoubtKind = Literal[SeriousKind, MinorKind]

Place = Literal["command", "data", "row"]
"""Where a user can say to go on as is, besides on the command line."""


@dataclass(frozen=True)
class Doubt:
    """Stored with the result, so it holds no path and none of a dataset's captions."""

    kind: DoubtKind
    subject: str = ""
    count: int = 0
    total: int = 0
    examples: tuple[str, ...] = ()
    is_rare: bool = False
    """Whether it is of so few captions that it is minor."""

    @property
    def stops(self) -> bool:
        return self.kind in get_args(SeriousKind) and not self.is_rare


class DoubtError(UserError):
    """Some doubts stop the command. The API raises it again in words."""

    def __init__(self, doubts: list[Doubt], place: Place) -> None:
        super().__init__(doubts, place)
        self.doubts = doubts
        self.place = place


def doubt_of(
    kind: DoubtKind, found: Sequence[str], subject: str = "", total: int = 0
) -> list[Doubt]:
    """Return a doubt about the things that were `found`, or none if there are none."""
    if not found:
        return []
    examples = list(dict.fromkeys(found))[:_MOST_EXAMPLES]
    return [Doubt(kind, subject, len(found), total, tuple(examples))]


def settle(doubts: Iterable[Doubt], as_is: bool, place: Place = "command") -> None:
    """Refuse if any doubt stops the command, and note them all."""
    distinct = list(dict.fromkeys(doubts))
    serious = [doubt for doubt in distinct if doubt.stops]
    if serious and not as_is:
        raise DoubtError(serious, place)
    for doubt in distinct:
        note_fact(doubt)
