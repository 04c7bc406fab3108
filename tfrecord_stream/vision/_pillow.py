"""Reading and resizing with Pillow, for whatever the extension does not take."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Ints
from .._core.errors import Refusal
from .._core.extras import install_command
from ._refusals import JPEG_START, PNG_START, broken, corrupt, unreadable, unusual_kind

try:
    from PIL import ExifTags, Image, ImageColor, UnidentifiedImageError
except ImportError as error:
    raise ImportError(
        f"tfrecord_stream.vision needs Pillow. Run: {install_command('vision')}"
    ) from error

# It would import its formats on a decoding thread, and a fork meanwhile would inherit that lock.
Image.init()

# Pillow knows many more, and hands some of them to other programs.
_FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF"]
_FORMATS = [name for name in _FORMATS if name in Image.OPEN]
_PLAIN_MODES = ("L", "LA", "P", "PA", "RGB", "RGBA", "I", "F")
_PNG_BITS, _PNG_COLOUR_TYPE = 24, 25
_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
# In Pillow's message, these show a limit of its own and no damage.
_LIMITS = ("unsupported", "not supported", "not available", "too large", "too much memory")
INTERPOLATIONS = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
}


def measure(data: bytes) -> tuple[int, ...]:
    """A row of `Headers`."""
    with _opened(data) as image:
        channels = 3 if image.mode == "CMYK" else len(image.getbands())
        if image.format == "PNG":
            channels = _PNG_CHANNELS[data[_PNG_COLOUR_TYPE]]
        traits = _bits(image, data), image.mode in ("P", "PA"), _has_alpha(image)
        return image.height, image.width, channels, *traits


def orientation(data: bytes) -> int:
    """EXIF's, from 1 to 8. A tag that cannot be read counts as 1, which is upright."""
    # To look for the tag, Pillow would decode the whole PNG.
    if data.startswith(PNG_START) and b"eXIf" not in data:
        return 1
    with contextlib.suppress(Refusal), _opened(data) as image:
        # Pillow turns a TIFF by itself.
        found: Any = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation)
        return int(found) if found in range(1, 9) else 1
    return 1


def read(data: bytes, as_stored: bool, wants_grey: bool) -> NDArray[Any]:
    """(height, width, channels), as for `Images.read`. Of 16 bits, it keeps all only for grey."""
    with _opened(data) as image:
        if wants_grey:
            image.draft("L", None)  # A JPEG holds its luma.
        if image.mode == "CMYK" and image.format == "JPEG" and "adobe" not in image.info:
            # Pillow takes the inks to be inverted even so. This is TensorFlow's arithmetic.
            light = np.asarray(image, np.uint16)
            return (light[..., :3] * light[..., 3:] // 255).astype(np.uint8)
        bits, ppm_white = _bits(image, data), _ppm_white(image)
        if image.mode in ("P", "PA") and not as_stored:
            return np.asarray(image.convert("RGBA" if _has_alpha(image) else "RGB"))
        if image.mode.startswith("I") and bits == 16:
            pixels = np.asarray(image, np.uint16)
        elif image.mode in _PLAIN_MODES:
            pixels = np.asarray(image)
        else:
            pixels = np.asarray(image.convert("L" if image.mode == "1" else "RGB"))
        pixels = np.atleast_3d(pixels)
        # Pillow stretches the levels of fewer than 8 bits.
        step = 255 // (2**bits - 1) if bits < 8 and image.mode in ("1", "L") else 1
        if as_stored and ppm_white:
            pixels = np.rint(pixels / np.iinfo(pixels.dtype).max * ppm_white).astype(pixels.dtype)
        if as_stored:
            return pixels // step if step > 1 else pixels
        if (hidden := image.info.get("transparency")) is None or pixels.shape[2] % 2 == 0:
            return pixels
        # One colour is transparent, and is given as it was stored.
        opaque, dropped_bits = np.iinfo(pixels.dtype).max, max(0, bits - 8 * pixels.itemsize)
        hidden = np.minimum(np.multiply(hidden, step) >> dropped_bits, opaque)
        return np.dstack([pixels, ((pixels != hidden).any(axis=2) * opaque).astype(pixels.dtype)])


def resize(part: NDArray[Any], axes: Ints, interpolation: str, out: NDArray[Any]) -> None:
    """Writes one of `Crops`, without its flip. `part` is what the crop keeps of the image."""
    (_, height, rows, down), (_, width, columns, across) = axes.tolist()
    # The padding, and what is left of the output within it.
    above, beside = max(-down, 0), max(-across, 0)
    tall, wide = min(rows, out.shape[0]), min(columns, out.shape[1])
    if (tall, wide) != out.shape[:2]:
        out[...] = 0
    inner = out[above : above + tall, beside : beside + wide]
    top, left = down + above, across + beside
    if (rows, columns) == (height, width):
        inner[...] = part[top : top + tall, left : left + wide]
        return
    # Only what is kept: a thin image would be huge if it were resized whole.
    box = (
        left * width / columns,
        top * height / rows,
        (left + wide) * width / columns,
        (top + tall) * height / rows,
    )

    def resized(pixels: NDArray[Any]) -> NDArray[Any]:
        image = Image.fromarray(pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32))
        found = np.asarray(image.resize((wide, tall), INTERPOLATIONS[interpolation], box))
        return np.rint(found).clip(0, 65535) if pixels.dtype == np.uint16 else found

    if part.dtype == np.uint8 and part.shape[2] == 3:
        inner[...] = resized(part)
    else:  # Together, Pillow would weigh the colours by their alpha.
        for channel in range(part.shape[2]):
            inner[..., channel] = resized(part[..., channel])


def colour_named(name: str) -> tuple[int, ...]:
    """Raises ValueError."""
    return ImageColor.getrgb(name)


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
            yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        remedy = "Raise max_pixels and PIL.Image.MAX_IMAGE_PIXELS if the image is genuine"
        raise corrupt(f"declares too many pixels ({str(error).rstrip('.')})", remedy) from None
    except (Refusal, MemoryError):
        raise
    except Exception as error:  # Pillow's parsers raise many types on damaged data.
        raise _refusal(data, error) from None


def _refusal(data: bytes, error: Exception) -> Refusal:
    is_unknown, cause = isinstance(error, UnidentifiedImageError), str(error).rstrip(".")
    kind = unusual_kind(data)
    if kind and (is_unknown or data.startswith((JPEG_START, PNG_START))):
        return unreadable(kind)
    if is_unknown:
        return corrupt(
            f"cannot be decoded: it has no header of a known format, and starts with {data[:12]!r}",
            'If it is raw pixels, give its Feature dtype="uint8" and their shape. Otherwise write '
            "the file again without it",
        )
    if any(words in cause.lower() for words in _LIMITS):
        return unreadable(f"an unusual image ({cause})")
    return broken(cause or type(error).__name__)


def _bits(image: Any, data: bytes) -> int:
    """Of each channel, as stored. Floats and signed numbers count as 32."""
    if image.format == "PNG":
        return data[_PNG_BITS]
    if image.mode == "F" or (image.format == "TIFF" and image.mode == "I"):
        return 32
    if image.mode.startswith("I"):
        return 16
    if image.format == "TIFF":
        return int(np.max(image.tag_v2.get(ExifTags.Base.BitsPerSample, 1)))
    return 1 if image.mode == "1" else 16 if _ppm_white(image) > 255 else 8


def _ppm_white(image: Any) -> int:
    """The highest level of a PPM whose levels Pillow will stretch, and otherwise 0."""
    is_stretched = image.format == "PPM" and image.mode != "1" and image.tile[0][0] != "raw"
    return int(image.tile[0][3][-1]) if is_stretched else 0


def _has_alpha(image: Image.Image) -> bool:
    return image.mode in ("LA", "PA", "RGBA") or "transparency" in image.info
