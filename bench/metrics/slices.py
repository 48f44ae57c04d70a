"""Slices: named subsets of the scored images, chosen by ids, a column, a word or an object."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from bench.config.schema import Section, validated
from bench.config.text import parse_json, read_text
from bench.errors import UserError, first_few, unknown
from bench.metrics.objects import TrueObjects
from bench.metrics.registry import References
from bench.progress import note
from bench.readers.columns import is_image_column
from bench.readers.listing import Listed, image_name
from bench.readers.matching import ImageIndex
from bench.store.files import Frozen

MAX_SLICES = 50

SliceKind = Literal["ids", "column", "word", "object"]
_OPTION = re.compile(r"(?:([^=:]+)=)?(ids|column|word|object):(.+)", re.DOTALL)


def _as_texts(values: Any) -> Any:
    values = values if isinstance(values, list | tuple) else [values]
    return [str(value).strip() if isinstance(value, str | int) else value for value in values]


_Texts = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_as_texts)]


class Slice(Section):
    """Which images a slice has. Where several values are given, any one will do."""

    ids: str | list[str | int] = []
    """A file that lists images, or the list itself."""
    column: str = ""
    value: _Texts = []
    """Without one, each of the column's values is a slice."""
    word: _Texts = []
    object: _Texts = []
    metrics: Annotated[list[str], Field(min_length=1)] | None = None
    """Its columns. The default is the table's metric."""

    @model_validator(mode="after")
    def _check_one_rule(self) -> Self:
        if sum(map(bool, (self.ids, self.column, self.word, self.object))) != 1:
            raise ValueError("a slice takes one of ids, column, word and object")
        if self.value and not self.column:
            raise ValueError("a slice's value goes with a column")
        return self


class Sliced(Frozen):
    """A slice of one table's images."""

    kind: SliceKind
    subject: str = ""
    """The column, or the file of ids."""
    values: list[str] = []
    places: list[int]
    """Those of its images among the table's, sorted by id."""
    metrics: list[str]


def parse_slices(options: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Parse options such as `pets=object:dog,cat` and `column:domain=out-domain`."""
    slices: dict[str, dict[str, Any]] = {}
    for option in options:
        parts = _OPTION.fullmatch(option)
        if parts is None:
            raise UserError(
                f"--slice {option} must be word:WORDS, object:OBJECTS, ids:FILE, column:COLUMN or "
                "column:COLUMN=VALUES, with NAME= before it if you like."
            )
        name, kind, rest = parts.groups()
        rule: dict[str, Any] = {kind: rest.split(",")}
        if kind == "ids":
            rule, name = {kind: rest}, name or Path(rest).stem
        elif kind == "column":
            column, _, values = rest.partition("=")
            rule, name = (
                {kind: column, "value": values.split(",") if values else []},
                name or values,
            )
        if (name or rest) in slices:
            raise UserError(
                f"Two slices are called {name or rest!r}. Name them, as in NAME={kind}:."
            )
        slices[name or rest] = rule
    return slices


def checked_slices(slices: Mapping[str, Mapping[str, Any]]) -> dict[str, Slice]:
    return {name: validated(Slice, rule, f"The slice {name}") for name, rule in slices.items()}


@dataclass(frozen=True)
class Slicer:
    """The scored images, and all that a slice may go by."""

    images: Sequence[str]
    references: References
    index: ImageIndex
    """It has the whole dataset."""
    objects: TrueObjects | None
    with_column: Callable[[str], Mapping[str, Listed]]
    """Reads the dataset again, with this column as its images' `groups`."""

    def sliced(
        self, slices: Mapping[str, Slice], columns: Callable[[Slice], list[str]]
    ) -> dict[str, Sliced]:
        """Return the slices by their labels. `columns` gives those of each."""
        order = sorted(self.images)
        found: dict[str, Sliced] = {}
        for name, rule in slices.items():
            for label, about, members in self._parts(name, rule):
                places = [place for place, image in enumerate(order) if image in members]
                if len(places) < 2:
                    raise UserError(
                        f"The slice {label} has {len(places)} of the {len(order):,} scored images, "
                        "and needs two or more."
                    )
                if label in found or not label.strip():
                    raise UserError(f"Each slice needs a name of its own, and {label!r} is none.")
                found[label] = Sliced(**about, places=places, metrics=columns(rule))
                if len(found) > MAX_SLICES:
                    raise UserError(f"With {name}, there are more than the limit of 50 slices.")
        return found

    def _parts(self, name: str, rule: Slice) -> list[tuple[str, dict[str, Any], set[str]]]:
        """Return each slice that a rule makes: its label, its facts and its images."""
        if rule.ids:
            subject = Path(rule.ids).name if isinstance(rule.ids, str) else ""
            return [(name, {"kind": "ids", "subject": subject}, self._listed(name, rule.ids))]
        if rule.word:
            return [(name, {"kind": "word", "values": rule.word}, self._with_words(rule.word))]
        if rule.object:
            return [(name, {"kind": "object", "values": rule.object}, self._showing(rule.object))]

        listed = self.with_column(rule.column)
        by_value: dict[str, set[str]] = {}
        spellings: dict[str, str] = {}
        for image in self.images:
            for value in listed[image].groups:
                by_value.setdefault(spellings.setdefault(value.casefold(), value), set()).add(image)
        if not by_value:
            raise UserError(f"The references have no column {rule.column!r}, or it is empty.")
        about = {"kind": "column", "subject": rule.column}
        if not rule.value:
            return [
                (value, about | {"values": [value]}, by_value[value]) for value in sorted(by_value)
            ]
        members = set()
        for value in rule.value:
            if value.casefold() not in spellings:
                raise unknown(f"value of {rule.column}:", value, by_value)
            members |= by_value[spellings[value.casefold()]]
        return [(name, about | {"values": rule.value}, members)]

    def _listed(self, name: str, ids: str | list[str | int]) -> set[str]:
        given = _read_ids(Path(ids)) if isinstance(ids, str) else ids
        names = [image_name(each) for each in given]
        images = self.index.match(names, f"the slice {name}")
        strange = [each.main for each, image in zip(names, images, strict=True) if image is None]
        if strange:
            raise UserError(f"The slice {name} names unknown images: {first_few(strange)}.")
        members = set(filter(None, images))
        unscored = members - set(self.images)
        if unscored:
            note(f"The slice {name} leaves out {len(unscored):,} images that are not scored.")
        return members

    def _with_words(self, words: Sequence[str]) -> set[str]:
        sought = [f" {' '.join(word.lower().split())} " for word in words]
        members = set()
        for image, texts in zip(self.images, self.references, strict=True):
            if any(word in f" {text} " for text in texts for word in sought):
                members.add(image)
        return members

    def _showing(self, names: Sequence[str]) -> set[str]:
        if self.objects is None:
            raise UserError(
                "A slice by object needs CHAIR's files: --objects, or a profile's chair."
            )
        words = self.objects.words
        for name in names:
            if words.object_of(name) is None:
                raise unknown("object", name, set(words.objects.values()))
        sought = set(map(words.object_of, names))
        shown = self.objects.of(self.images, self.references)
        return {image for image, own in zip(self.images, shown, strict=True) if own & sought}


def _read_ids(path: Path) -> list[Any]:
    """Return the images of a JSON list, or of a text with one on each line or between commas."""
    text = read_text(path)
    if text.lstrip().startswith("["):
        return list(parse_json(text, str(path)))
    cells = [cell.strip().strip('"') for cell in re.split(r"[\r\n,;\t]", text)]
    headers = [place for place, cell in enumerate(cells) if is_image_column(cell)]
    return [cell for cell in cells[max(headers, default=-1) + 1 :] if cell]
