"""Finding which images of a dataset another file means: predictions, features or a split list.

The rule is that a listing's own ids and file names decide. A number that is read out of a file
name counts only where it contradicts neither.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Protocol

from bench.errors import UserError, first_few
from bench.progress import warn
from bench.readers.listing import (
    SPLIT_NAMES,
    ImageName,
    base_name,
    folder_of,
    image_id,
    is_file_name,
    without_suffix,
)

Reading = dict[str, str]
"""One way to understand a file's ids: the stored id of the image that each would mean."""


class Named(Protocol):
    """An image as its listing names it."""

    @property
    def id(self) -> str: ...

    @property
    def given_id(self) -> str | None: ...

    @property
    def file(self) -> str: ...

    @property
    def split(self) -> str | None: ...


class NameIndex:
    """Finds known names by any spelling of them: another folder, suffix, case or padding."""

    def __init__(self, names: Iterable[str]) -> None:
        self._folders: set[str] = set()
        self._names: dict[tuple[str, str], list[str]] = defaultdict(list)
        for name in names:
            short = image_id(name).lower()
            for folder in _folder_endings(name):
                self._folders.add(folder)
                self._names[folder, short].append(name)

    def find(self, name: str) -> list[str]:
        """Return the known names that are spelled most like this one."""
        # A folder that some known name has must agree, so that `dogs/1` never finds `cats/1`.
        # One that none has, such as another machine's, says nothing.
        folder = next((each for each in _folder_endings(name) if each in self._folders), "")
        candidates = self._names.get((folder, image_id(name).lower()), [])
        split = _split_folder(name)
        if split is not None:  # `test/1.jpg` is never `val/1.jpg`
            candidates = [known for known in candidates if _split_folder(known) in (None, split)]
        if len(candidates) < 2:
            return candidates

        base = base_name(name)
        stem = without_suffix(base)
        same_base = [known for known in candidates if base_name(known) == base]
        same_stem = [known for known in candidates if without_suffix(base_name(known)) == stem]
        return same_base or same_stem or candidates


def _split_folder(name: str) -> str | None:
    return SPLIT_NAMES.get(base_name(folder_of(name)).lower())


def _folder_endings(name: str) -> list[str]:
    """Return "a/b", "b" and "" for "a/b/1.jpg"."""
    parts = folder_of(name).lower().split("/")
    return list(dict.fromkeys("/".join(parts[start:]) for start in range(len(parts) + 1)))


class ImageIndex:
    """The images of one dataset, found by the ids and file names that its listing gives."""

    def __init__(self, images: Iterable[Named]) -> None:
        self.images = {image.id: image for image in images}
        self._with_id: dict[str, list[str]] = defaultdict(list)
        self._with_file: dict[str, list[str]] = defaultdict(list)
        for image in self.images.values():
            self._with_file[image.file].append(image.id)
            if image.given_id is not None:
                self._with_id[image.given_id].append(image.id)
        self._ids = NameIndex(self._with_id)
        self._files = NameIndex(self._with_file)

    def match(
        self, names: Sequence[ImageName], where: str, needed: Collection[str] = ()
    ) -> list[str | None]:
        """Return the stored id of the image that each name means, or None if there is none.

        `needed` are the images that the file must cover. It may then name unknown ones too.
        """
        by_file = [self._by_file_name(name, where) for name in names]
        ids = [
            name.id
            for name, image in zip(names, by_file, strict=True)
            if image is None and name.id is not None
        ]
        reading = self._read_ids(ids, where, set(needed))

        matched = []
        for name, image in zip(names, by_file, strict=True):
            if image is None and name.id is not None:
                image = reading.get(name.id)
                self._check_file(name, image, where)
            if image is None and name.file is not None:
                image = self._by_number_in(name.file, where)
            matched.append(image)
        return matched

    def owners(self, names: Sequence[ImageName], where: str) -> list[str | None]:
        """Match the names of the listing's own annotations, whose ids can only be its ids."""
        found: dict[ImageName, str | None] = {}
        for name in dict.fromkeys(names):
            if name.id is not None:
                found[name] = self._with_given_id(name.id, where)
            else:
                found[name] = self.match([name], where)[0]
        return [found[name] for name in names]

    def with_file(self, file: str, where: str) -> str | None:
        """Return the image whose listing gives it this file."""
        image = self._with_stem(file, where)
        return image if image is not None and is_file_name(self.images[image].file) else None

    def _by_file_name(self, name: ImageName, where: str) -> str | None:
        image = None if name.file is None else self.with_file(name.file, where)
        if image is None or name.id is None or name.file is None:
            return image
        # An id that only repeats the number in the file's name says nothing more.
        by_id = self._with_given_id(name.id, where)
        if by_id != image and image_id(name.id) != image_id(name.file):
            self._check_file(name, by_id, where)
        return image

    def _check_file(self, name: ImageName, image: str | None, where: str) -> None:
        """Refuse a row whose id leads to one picture while it names another."""
        if image is None or name.file is None or not is_file_name(name.file):
            return
        listed = self.images[image].file
        if is_file_name(listed) and "://" not in name.file + listed:
            raise UserError(
                f"{where} gives {name.file} the id {name.id}, which the dataset gives to {listed}. "
                "Name the one column that is right."
            )

    def _by_number_in(self, file: str, where: str) -> str | None:
        """Read a file name as an id, unless the listing gives that id another file."""
        image = self._with_given_id(file, where)
        if image is None:
            return None
        listed = self.images[image].file
        return None if is_file_name(listed) and "://" not in listed else image

    def _read_ids(self, ids: Sequence[str], where: str, needed: set[str]) -> Reading:
        """Decide, for a whole file, whether its ids are the listing's or stand for file names."""
        as_ids: Reading = {}
        as_stems: Reading = {}
        for name in dict.fromkeys(ids):
            by_id = self._with_given_id(name, where)
            by_stem = self._with_stem(name, where, or_none=by_id is not None)
            if by_stem is not None:
                as_stems[name] = by_stem
            # "007" is the file 007.jpg sooner than the id 7.
            spells_file = by_stem is not None and image_id(name) != name == self._stem(by_stem)
            if by_id is not None and (name in self._with_id or not spells_file):
                as_ids[name] = by_id

        clashes = [name for name in as_ids if as_stems.get(name, as_ids[name]) != as_ids[name]]
        if not clashes:
            return as_stems | as_ids

        example = clashes[0]
        clash = (
            f"{example} is the id of {self.images[as_ids[example]].file}, and also the number in "
            f"the name of {self.images[as_stems[example]].file}"
        )
        if needed:
            ids_fit = needed <= set(as_ids.values())
            stems_fit = needed <= set(as_stems.values())
        else:
            ids_fit = as_ids.keys() >= as_stems.keys()
            stems_fit = as_stems.keys() >= as_ids.keys()

        if ids_fit and not stems_fit:
            return as_ids
        # Where nearly all the names are ids too, one stray id must not shift every image.
        if stems_fit and not ids_fit and (needed or 2 * len(as_ids) < len(as_stems)):
            return as_stems
        if ids_fit and (self._is_one_split(as_ids) or not self._is_one_split(as_stems)):
            warn(f"In {where}, {clash}. Such numbers were taken as the dataset's ids.")
            return as_ids
        raise UserError(
            f"In {where}, {clash}, and the file does not show which is meant. "
            "Name its images by their whole file names."
        )

    def _is_one_split(self, reading: Reading) -> bool:
        images = set(reading.values())
        split = self.images[next(iter(images))].split
        return images == {image.id for image in self.images.values() if image.split == split}

    def _stem(self, image: str) -> str:
        return without_suffix(base_name(self.images[image].file))

    def _with_given_id(self, name: str, where: str) -> str | None:
        spellings = [name] if name in self._with_id else self._ids.find(name)
        return self._one([i for each in spellings for i in self._with_id[each]], name, where)

    def _with_stem(self, name: str, where: str, or_none: bool = False) -> str | None:
        """With `or_none`, a name that several files have finds nothing, and is no error."""
        files = [name] if name in self._with_file else self._files.find(name)
        images = [image for file in files for image in self._with_file[file]]
        return None if or_none and len(images) > 1 else self._one(images, name, where)

    def _one(self, images: list[str], name: str, where: str) -> str | None:
        if len(images) > 1:
            raise UserError(
                f"In {where}, {name} could be any of the images {first_few(images)}. "
                "Name it as the dataset does."
            )
        return images[0] if images else None
