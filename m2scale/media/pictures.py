"""From an image file to pixels, and to patches of them."""

import io
import warnings

import numpy as np

from m2scale.errors import UserError
from m2scale.media.files import Attached, TooLargeError

GRID = 4  # a picture's features are one row for the whole, then GRID × GRID for its parts
PATCH = 8  # pixels along a part, where no encoder reads the picture
MAX_PIXELS = 120_000_000


def read_pixels(file: Attached, size: int) -> np.ndarray:
    """[size, size, 3], from 0 to 1: upright, and on white where it is transparent."""
    from PIL import Image, ImageOps

    too_large = TooLargeError(f"{file:.300} has over {MAX_PIXELS:,} pixels, the limit. Scale it down.")
    try:
        with warnings.catch_warnings(action="ignore"):
            image: Image.Image = Image.open(io.BytesIO(file.content), formats=("PNG", "JPEG", "WEBP"))
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            image.draft("RGB", (2 * size, 2 * size))
            image = ImageOps.exif_transpose(image)
            if image.mode.startswith("I"):  # converting would clip 16 bits, and not scale them
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            pixels = np.asarray(image.convert("RGBA").resize((size, size)), np.float32) / 255
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError):
        raise UserError(f"{file:.300} is damaged, or is not PNG, JPEG or WebP.") from None
    return 1 - pixels[..., 3:] * (1 - pixels[..., :3])


def patches(pixels: np.ndarray) -> np.ndarray:
    """Of GRID × PATCH pixels a side."""
    whole = pixels.reshape(PATCH, GRID, PATCH, GRID, 3).mean((1, 3)).reshape(1, -1)
    parts = pixels.reshape(GRID, PATCH, GRID, PATCH, 3).swapaxes(1, 2).reshape(GRID * GRID, -1)
    return 2 * np.concatenate([whole, parts]) - 1
