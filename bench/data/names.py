"""How files name an image: by an id, by a file name, or by both."""

import hashlib
import re
from numbers import Integral
from typing import NamedTuple

from bench.errors import UserError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm")
_PASSWORD = re.compile(r"(?<=://)[^/@\s]+@")
_NUMBERED = re.compile(r"(?:COCO_[a-z]+[0-9]{4}_|coco_)?0*([0-9]+)(?:\.0)?")


class ImageName(NamedTuple):
    """What one row of a file says about its image."""

    main: str
    """The id or the file name, whichever the image's stored id is made from."""
    id: str | None
    """The id that the row gives. It is never a number that was read out of a file name."""
    file: str | None


def image_name(main: object, *, given_id: object = None, file: object = None) -> ImageName:
    """Return the name of a row that calls its image `main`, and may say more in other columns."""
    text = spelled(main)
    file_text = None if file in (None, "") else spelled(file)
    id_text = None if given_id in (None, "") else spelled(given_id)
    if is_file_name(text):
        return ImageName(text, id_text, file_text or text)
    return ImageName(text, id_text or text, None if file_text == text else file_text)


def spelled(name: object) -> str:
    """Return an id or a file name as text, with forward slashes."""
    if isinstance(name, float) and name.is_integer():
        name = int(name)
    if isinstance(name, bool) or not isinstance(name, str | Integral) or not str(name).strip():
        raise UserError(f"{name!r:.80} is not an image id: expected a whole number or a name.")
    text = without_query(str(name).strip()).replace("\\", "/").removeprefix("./")
    return text[:-2] if text.endswith(".0") and text[:-2].isdigit() else text  # pandas' 42.0


def without_query(name: str) -> str:
    """Return a name without the password and the query of a web address, which may be secret.

    Where only the query tells one picture from another, a hash stands for it.
    """
    if "?" not in name and "@" not in name:
        return name
    name = _PASSWORD.sub("", name)
    address, _, query = name.partition("?")
    if query and is_file_name(address):
        return address
    if query and "://" in address:
        return f"{address}/{hashlib.sha256(query.encode()).hexdigest()[:16]}"
    return name


def is_file_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def base_name(name: str) -> str:
    return name.rpartition("/")[2]


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if is_file_name(name) else name


def image_id(name: object) -> str:
    """Return the short form of a name: "42" for "000042" and for "val/COCO_val2014_000042.jpg".

    Different images can share a short form, so it identifies one only where no other has it.
    """
    stem = without_suffix(base_name(spelled(name)))
    numbered = _NUMBERED.fullmatch(stem)
    return numbered[1] if numbered else stem
