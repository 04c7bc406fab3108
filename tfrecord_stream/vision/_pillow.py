"""Decoding with Pillow: every format but JPEG, and JPEG too where the extension is missing."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Ints

try:
    from PIL import Image, UnidentifiedImageError
except ImportError as error:
    raise ImportError(
        'tfrecord_stream.vision needs Pillow. Run: pip install "tfrecord-stream[vision]"'
    ) from error

# Pillow knows many more, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP")


class BrokenImage(Exception):
    """The data is at fault. The argument says how."""


class OverPillowLimit(Exception):
    """The image has more pixels than Pillow's own limit allows."""


def measure(data: bytes) -> tuple[int, int]:
    """The height and width, from the header alone."""
    with _opened(data) as image:
        return image.height, image.width


def decode(data: bytes, axes: Ints, flip: bool, size: int) -> NDArray[np.uint8]:
    """One of `Crops`, as (size, size, 3) pixels."""
    with _opened(data) as image:
        rgb = _to_rgb(image)
        (top, height, rows, down), (left, width, columns, across) = axes.tolist()
        if (width, height) != rgb.size:
            rgb = rgb.crop((left, top, left + width, top + height))
        # Only the part that is kept: a thin image would be huge if it were resized whole.
        box = (
            across * width / columns,
            down * height / rows,
            (across + size) * width / columns,
            (down + size) * height / rows,
        )
        pixels = np.asarray(rgb.resize((size, size), Image.Resampling.BILINEAR, box))
    return pixels[:, ::-1] if flip else pixels


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    try:
        file = io.BytesIO(data)
        with Image.open(file, formats=_FORMATS) as image:
            # Pillow can be set, for the whole process, to fill a truncated image with grey.
            if image.format == "JPEG" and data.rfind(b"\xff\xd9", file.tell()) < 0:
                raise BrokenImage("it is cut short")
            yield image
    except UnidentifiedImageError:
        found = f"starts with {data[:12]!r}" if data else "is empty"
        raise BrokenImage(f"it has no JPEG, PNG, WebP, GIF or BMP header, and {found}") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise OverPillowLimit(str(error).rstrip(".")) from None
    except (BrokenImage, MemoryError):
        raise
    except Exception as error:  # Pillow's parsers raise many types on damaged data.
        raise BrokenImage(str(error).rstrip(".") or type(error).__name__) from None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey, which leaves nearly all of it white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode == "P":
        # Straight to RGB, a palette with transparency draws a warning.
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")
