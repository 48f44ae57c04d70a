"""Opening a photo as the picture that a person sees."""

import base64
import io
import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from bench.errors import UserError

MAX_PIXELS = 100_000_000
THUMBNAIL = 256
_FOURTEEN_BITS = 64  # in the high byte
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS decides


def open_image(path: Path) -> Image.Image:
    """Upright 8-bit RGB, with transparency laid over white."""
    too_large = UserError(f"{path} has more than the limit of {MAX_PIXELS:,} pixels.")
    try:
        with Image.open(path, formats=FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise too_large
            # Pillow keeps only the high byte of 16-bit colours.
            has_16_bits = any(";16" in str(tile.args) for tile in file.tile)
            image = ImageOps.exif_transpose(file)
    except Image.DecompressionBombError:
        raise too_large from None
    except FileNotFoundError:
        raise UserError(f"{path} is missing.") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise UserError(f"{path} is not a readable image ({error}).") from error
    if image.mode == "F":
        raise UserError(f"{path} has floating-point pixels, whose range is unknown.")
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip instead of scaling
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
        has_16_bits = True
    if has_16_bits and np.asarray(image.convert("RGB")).max() < _FOURTEEN_BITS:
        raise UserError(
            f"{path} uses at most 14 of its 16 bits, so it would be seen as nearly black. "
            "Scale it to the whole range, or save it with 8 bits."
        )
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def thumbnail(path: Path, square: bool) -> str:
    """Return a small JPEG in base64. `square` shows it as the networks see it."""
    return base64.b64encode(small_jpeg(path, square)).decode()


def small_jpeg(path: Path, square: bool = False) -> bytes:
    image = open_image(path)
    small = (THUMBNAIL, THUMBNAIL)
    image = image.resize(small) if square else ImageOps.contain(image, small)
    data = io.BytesIO()
    image.save(data, "JPEG", quality=85)
    return data.getvalue()


def square_pixels(path: Path, resolution: int) -> NDArray[np.uint8]:
    """[3, resolution, resolution]: the whole picture resized, not cropped."""
    image = open_image(path).resize((resolution, resolution), Image.Resampling.BILINEAR)
    return np.ascontiguousarray(np.asarray(image).transpose(2, 0, 1))
