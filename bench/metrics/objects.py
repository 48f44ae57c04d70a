"""The objects that a caption names, and those that an image shows, by CHAIR's rules."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from bench.config.text import numbered_lines, parse_json, read_text
from bench.errors import UserError, first_few
from bench.readers.listing import Listed, image_name
from bench.readers.matching import ImageIndex
from bench.store.cache import cached_value, user_cache
from bench.store.keys import digest, stamp
from bench.store.records import Span

LEMMATISER = "inflections-1"
"""It knows only the forms of the listed words, so it needs no dictionary and no tagger."""

_TOKEN = re.compile(r"\w+(?:-\w+)*|[^\w\s]")
_IRREGULAR = {"woman": "women", "goose": "geese", "mouse": "mice", "child": "children"}
_VERB_FORMS = {
    "ski": ("skiing",),
    "skateboard": ("skateboarding",),
    "snowboard": ("snowboarding",),
    "seat": ("seated",),
    "tie": ("tied",),
}
_ANIMALS = (
    *("bird", "cat", "dog", "horse", "sheep", "cow"),
    *("elephant", "bear", "zebra", "giraffe", "animal", "cub"),
)
_NO_PERSON = {
    *((age, animal) for age in ("baby", "adult") for animal in _ANIMALS),
    *(("passenger", vehicle) for vehicle in ("jet", "train")),
}
_NO_OBJECT = {("train", "track"), ("home", "plate")}


class Mention(NamedTuple):
    object: str
    span: Span


class WordList:
    """The authors' list. Each line has an object's name, and then its other words."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise UserError(
                f"CHAIR needs its authors' word list, and {path} does not exist. `bench data "
                "download chair` fetches it, and --synonyms or chair.synonyms names another."
            )
        self.objects: dict[tuple[str, ...], str] = {}
        """By the words of each name."""
        for _, line in numbered_lines(read_text(path)):
            names = [tuple(_words(name)) for name in re.split(r"[,;\t]", line.replace('"', ""))]
            names = list(filter(None, names))
            self.objects |= {name: " ".join(names[0]) for name in names}
        self.checksum = digest(sorted(self.objects.items()))[:8]

        known = {word for name in [*self.objects, *_NO_PERSON, *_NO_OBJECT] for word in name}
        self._lemmas = {form: word for word in sorted(known) for form in _forms(word)}
        self._lemmas |= {word: word for word in known}

    def object_of(self, name: str) -> str | None:
        """Return the object that a whole name means."""
        return self.objects.get(tuple(self._lemmas.get(word, word) for word in _words(name)))

    def mentions(self, caption: str) -> list[Mention]:
        """Return each place where a caption names an object."""
        tokens = list(_TOKEN.finditer(caption))
        words = [self._lemmas.get(word, word) for word in (token[0].lower() for token in tokens)]
        found = []
        place = 0
        while place < len(words):
            pair = tuple(words[place : place + 2])
            name = pair if pair in self.objects or pair in _NO_OBJECT else pair[:1]
            is_other = pair in _NO_PERSON or (name == ("seat",) and "toilet" in words)
            if name in self.objects and not is_other:
                span = (tokens[place].start(), tokens[place + len(name) - 1].end())
                found.append(Mention(self.objects[name], span))
            place += len(name)
        return found


def _words(text: str) -> list[str]:
    return _TOKEN.findall(text.lower())


def _forms(word: str) -> Iterator[str]:
    """Yield a word's plurals, and the forms of its verb."""
    yield f"{word}s"
    if word.endswith(("s", "x", "ch", "sh", "o")):
        yield f"{word}es"
    for singular, plural in (("y", "ies"), ("fe", "ves"), ("f", "ves"), *_IRREGULAR.items()):
        if word.endswith(singular):
            yield word.removesuffix(singular) + plural
    if word.endswith("man") and word != "man":
        yield f"{word[:-2]}en"
    yield from _VERB_FORMS.get(word, ())


class TrueObjects:
    """What images show: their labelled objects, and those that their references name."""

    def __init__(self, instances: Path, synonyms: Path) -> None:
        self._path = instances.absolute()
        self._synonyms = synonyms.absolute()

    @cached_property
    def words(self) -> WordList:
        return WordList(self._synonyms)

    @cached_property
    def key(self) -> str:
        return digest(self._labels, self.words.checksum)

    def of(self, ids: Sequence[str], references: Sequence[Sequence[str]]) -> list[set[str]]:
        """Return each image's objects."""
        shown = self.labelled(ids)
        for objects, texts in zip(shown, references, strict=True):
            objects.update(each.object for text in texts for each in self.words.mentions(text))
        return shown

    def labelled(self, ids: Sequence[str]) -> list[set[str]]:
        """Return each image's labelled objects. An image that the file lacks is refused."""
        images = self._index.match([image_name(image) for image in ids], str(self._path))
        lacking = [image for image, found in zip(ids, images, strict=True) if found is None]
        if lacking:
            raise UserError(
                f"{self._path} lacks {len(lacking):,} of the {len(ids):,} images: "
                f"{first_few(lacking)}. CHAIR needs the labelled objects of each."
            )
        return [set(self._objects[str(image)]) for image in images]

    @cached_property
    def _index(self) -> ImageIndex:
        return ImageIndex(Listed(key, file, key, None, []) for key, file, _ in self._labels)

    @cached_property
    def _objects(self) -> dict[str, list[str]]:
        meanings = {}
        for name in sorted({name for _, _, names in self._labels for name in names}):
            meanings[name] = self.words.object_of(name)
            if meanings[name] is None:
                raise UserError(f"{self._synonyms} has no line for {name!r}, a labelled object.")
        return {key: [str(meanings[name]) for name in names] for key, _, names in self._labels}

    @cached_property
    def _labels(self) -> list[tuple[str, str, list[str]]]:
        """Each image's id, file and categories. COCO's file takes seconds to parse."""
        if not self._path.is_file():
            raise UserError(f"CHAIR's file of objects, {self._path}, does not exist.")
        path = user_cache("objects", f"{digest(str(self._path), stamp(self._path))}.json")
        return list(cached_value(path, lambda: _read_instances(self._path)))


def _read_instances(path: Path) -> list[Any]:
    content = parse_json(read_text(path), str(path), ("segmentation", "bbox"))
    try:
        names = {category["id"]: str(category["name"]) for category in content["categories"]}
        files = {str(image["id"]): image.get("file_name") for image in content["images"]}
        objects: dict[str, set[str]] = {key: set() for key in files}
        for annotation in content["annotations"]:
            objects[str(annotation["image_id"])].add(names[annotation["category_id"]])
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} is not like COCO's instances files, whose `annotations` each name one of "
            f"their `images` and one of their `categories` ({type(error).__name__}: {error})."
        ) from None
    return [[key, str(files[key] or key), sorted(objects[key])] for key in files]
