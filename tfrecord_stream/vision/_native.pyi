from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

# Of the libjpeg-turbo that it was built with. Version 2.1.5 is 2001005.
LIBJPEG_VERSION: int
LIBJPEG_HAS_SIMD: bool
# None if it was built without libdeflate. It then reads no PNG.
LIBDEFLATE_VERSION: str | None

class BrokenImage(Exception): ...

def measure(images: Sequence[bytes | None], headers: NDArray[np.int64]) -> dict[int, str]:
    """Writes each row of `Headers`, passing over None. Returns why each broken row is broken."""

def decode(
    images: Sequence[bytes | NDArray[np.uint8] | None],
    axes: NDArray[np.int64],
    flips: NDArray[np.bool_],
    pixels: NDArray[np.uint8],
    tuned: bool = True,
    interpolation: str = "bilinear",
    hook: bool = True,
    edits: NDArray[np.float64] | None = None,
) -> dict[int, str]:
    """Writes each crop, passing over None. Returns why each broken row is broken.

    An image is a JPEG, a PNG, or contiguous pixels of the shape (height, width, channels).
    """

def augment(pixels: NDArray[np.uint8], edits: NDArray[np.float64]) -> None:
    """Makes one image's edits in place, as `decode` does for each that it has written."""

def read_png(png: bytes, as_stored: bool) -> NDArray[np.uint8 | np.uint16]:
    """All its pixels, as for `Images.read`, with the upper byte first. Raises BrokenImage."""

def allow_wide_vectors(allow: bool) -> None:
    """For tests: whether AVX-512 is used, on a processor that has it."""
