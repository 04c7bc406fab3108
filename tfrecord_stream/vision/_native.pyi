from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

def measure(jpegs: Sequence[bytes | None], sizes: NDArray[np.int64]) -> dict[int, str]:
    """Writes each height and width, passing over None. Returns why each broken row is broken."""

def decode(
    jpegs: Sequence[bytes | None],
    axes: NDArray[np.int64],
    flips: NDArray[np.bool_],
    pixels: NDArray[np.uint8],
    tuned: bool = True,
    interpolation: str = "bilinear",
) -> dict[int, str]:
    """Writes each crop, passing over None. Returns why each broken row is broken."""
