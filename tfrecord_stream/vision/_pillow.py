"""Decoding with Pillow: every format but JPEG, and JPEG too where the extension is missing."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Ints
from .._core.errors import CorruptRecordError, FeatureError, Refusal, Remedy
from .._core.extras import install_command

try:
    from PIL import Image, UnidentifiedImageError
except ImportError as error:
    raise ImportError(
        f"tfrecord_stream.vision needs Pillow. Run: {install_command('vision')}"
    ) from error

# It would import its formats on a decoding thread, and a fork meanwhile would inherit that lock.
Image.init()

# Pillow knows many more, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM")
_PNG_DEPTH_AND_COLOUR, _DEEP_GREY_WITH_ALPHA = slice(24, 26), bytes([16, 4])
INTERPOLATIONS = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
}


def corrupt(cause: str, remedy: str) -> Refusal:
    """Like every Refusal from here, its cause completes a sentence about the image."""
    return Refusal(cause, (remedy, Remedy.SKIP), CorruptRecordError)


def broken(how: str) -> Refusal:
    # The record's checksums held, so copying the file again would not help.
    return corrupt(f"cannot be decoded: {how}", "Write the file again without it")


def measure(data: bytes) -> tuple[int, int]:
    """The height and width, from the header alone."""
    with _opened(data) as image:
        return image.height, image.width


def decode(data: bytes, axes: Ints, flip: bool, interpolation: str, out: NDArray[np.uint8]) -> None:
    """Writes one of `Crops` to `out`, which is (height, width, 3)."""
    (top, height, rows, down), (left, width, columns, across) = axes.tolist()
    # The padding, and what is left of the output within it.
    above, beside = max(-down, 0), max(-across, 0)
    tall, wide = min(rows, out.shape[0]), min(columns, out.shape[1])
    # Only the part that is kept: a thin image would be huge if it were resized whole.
    box = (
        (across + beside) * width / columns,
        (down + above) * height / rows,
        (across + beside + wide) * width / columns,
        (down + above + tall) * height / rows,
    )
    with _opened(data) as image:
        rgb = _to_rgb(image)
        if (width, height) != rgb.size:
            rgb = rgb.crop((left, top, left + width, top + height))
        pixels = np.asarray(rgb.resize((wide, tall), INTERPOLATIONS[interpolation], box))
    if pixels.shape != out.shape:
        out[...] = 0
    (out[:, ::-1] if flip else out)[above : above + tall, beside : beside + wide] = pixels


def encode_jpeg(pixels: NDArray[np.uint8], **options: object) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    try:
        file = io.BytesIO(data)
        with Image.open(file, formats=_FORMATS) as image:
            # Pillow can be set, for the whole process, to fill a truncated image with grey.
            if image.format == "JPEG" and data.rfind(b"\xff\xd9", file.tell()) < 0:
                raise broken("it is cut short")
            if image.mode == "F" or (image.format == "TIFF" and image.mode == "I"):
                raise broken("its pixels are floats or signed integers, of no known range")
            if image.mode.startswith("I"):
                raise _grey("np.array(PIL.Image.open(io.BytesIO(data)))")
            # With an alpha channel, Pillow itself drops the low byte.
            if image.format == "PNG" and data[_PNG_DEPTH_AND_COLOUR] == _DEEP_GREY_WITH_ALPHA:
                raise _grey("cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)")
            yield image
    except UnidentifiedImageError:
        cause = f"it is no JPEG, PNG, WebP, GIF, BMP, TIFF or PPM, and starts with {data[:12]!r}"
        raise broken(cause) from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        remedy = "Raise max_pixels and PIL.Image.MAX_IMAGE_PIXELS if the image is genuine"
        raise corrupt(f"declares too many pixels ({str(error).rstrip('.')})", remedy) from None
    except (Refusal, MemoryError):
        raise
    except Exception as error:  # Pillow's parsers raise many types on damaged data.
        raise broken(str(error).rstrip(".") or type(error).__name__) from None


def _grey(code: str) -> Refusal:
    cause = "is grey with 16 bits, of which the decoder would keep only the upper 8"
    remedy = f"Keep its values with a map of your own, in which `{code}` decodes the bytes"
    # Skipping would drop every record of such a dataset.
    return Refusal(cause, remedy, FeatureError, skippable=False)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "P":
        # Straight to RGB, a palette with transparency draws a warning.
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")
