from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

# Of the libjpeg-turbo that it was built with. Version 2.1.5 is 2001005.
LIBJPEG_VERSION: int
LIBJPEG_HAS_SIMD: bool

def measure(jpegs: Sequence[bytes | None], sizes: NDArray[np.int64]) -> dict[int, str]:
    """Writes each height and width, passing over None. Returns why each broken row is broken."""

def decode(
    jpegs: Sequence[bytes | None],
    axes: NDArray[np.int64],
    flips: NDArray[np.bool_],
    pixels: NDArray[np.uint8],
    tuned: bool = True,
    interpolation: str = "bilinear",
    hook: bool = True,
) -> dict[int, str]:
    """Writes each crop, passing over None. Returns why each broken row is broken."""

def allow_wide_vectors(allow: bool) -> None:
    """For tests: whether AVX-512 is used, on a processor that has it."""
