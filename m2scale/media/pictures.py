"""From an image file to pixels, and to patches of them."""

import io
import warnings
from typing import TYPE_CHECKING

import numpy as np

from m2scale.errors import UserError, require_extra
from m2scale.media.files import Attached, TooLargeError

if TYPE_CHECKING:
    from PIL.Image import Image

GRID = 4  # a picture's features are one row for the whole, then GRID × GRID for its parts
PATCH = 8  # pixels along a part, where no encoder reads the picture
MAX_PIXELS, MAX_SIDE = 120_000_000, 65_535

_WHOLE_PIXELS = 8_000_000  # Pillow holds several copies of a picture, so a larger one is shrunk as it is decoded
_SHRUNK_SIDE = 2048


def require_decoder() -> None:
    require_extra("media", "Reading pictures", "pyvips")


def read_pixels(file: Attached, size: int) -> np.ndarray:
    """[size, size, 3], from 0 to 1: upright, and on white where it is transparent."""
    from PIL import Image, ImageOps

    too_large = TooLargeError(f"{file:.300} has over {MAX_PIXELS:,} pixels, the limit. Scale it down.")
    try:
        with warnings.catch_warnings(action="ignore"):
            image: Image.Image = Image.open(io.BytesIO(file.content), formats=("PNG", "JPEG", "WEBP"))
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            if max(image.size) > MAX_SIDE:
                raise TooLargeError(f"{file:.300} has a side of over {MAX_SIDE:,} pixels, the limit. Scale it down.")
            image.draft("RGB", (2 * size, 2 * size))  # JPEG can be decoded at a half, a quarter or an eighth
            if image.format in ("PNG", "WEBP") and image.width * image.height > _WHOLE_PIXELS:
                image = _shrunk(file.content)
            image = ImageOps.exif_transpose(image)
            if image.mode.startswith("I"):  # converting would clip 16 bits, and not scale them
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            pixels = np.asarray(image.convert("RGBA").resize((size, size)), np.float32) / 255
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError):
        raise UserError(f"{file:.300} is damaged, or is not PNG, JPEG or WebP.") from None
    return 1 - pixels[..., 3:] * (1 - pixels[..., :3])


def _shrunk(content: bytes) -> "Image":
    """Decodes a picture a few rows at a time, to an upright one of at most _SHRUNK_SIDE pixels a side."""
    require_decoder()
    import pyvips
    from PIL.Image import fromarray

    pyvips.cache_set_max(0)  # or it keeps the last hundred operations, with their pictures
    try:
        small = pyvips.Image.thumbnail_buffer(content, _SHRUNK_SIDE, option_string="fail_on=error")
        return fromarray(small.colourspace("srgb").numpy().reshape(small.height, small.width, -1))
    except pyvips.Error as error:
        raise ValueError(error) from None


def patches(pixels: np.ndarray) -> np.ndarray:
    """The features of a picture of GRID × PATCH pixels a side: a thumbnail, then each cell of the grid."""
    whole = pixels.reshape(PATCH, GRID, PATCH, GRID, 3).mean((1, 3)).reshape(1, -1)
    parts = pixels.reshape(GRID, PATCH, GRID, PATCH, 3).swapaxes(1, 2).reshape(GRID * GRID, -1)
    return 2 * np.concatenate([whole, parts]) - 1
