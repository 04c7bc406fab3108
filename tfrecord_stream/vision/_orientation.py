"""EXIF's eight orientations. A crop is drawn for the upright image, and taken from the stored."""

from __future__ import annotations

from typing import Any, NamedTuple

from numpy.typing import NDArray

from .._core.arrays import Ints


class Turn(NamedTuple):
    """What makes stored pixels upright, in this order."""

    transposes: bool
    reverses_rows: bool
    reverses_columns: bool

    def upright(self, pixels: NDArray[Any]) -> NDArray[Any]:
        pixels = pixels.swapaxes(0, 1) if self.transposes else pixels
        return pixels[:: -1 if self.reverses_rows else 1, :: -1 if self.reverses_columns else 1]

    def stored_axes(self, axes: Ints, size: Ints, output: tuple[int, ...]) -> Ints:
        """For the axes of one of `Crops`, from an upright image of `size`."""
        stored = axes.copy()
        for axis, is_reversed in enumerate(self[1:]):
            start, length, resized, offset = axes[axis]
            if is_reversed:
                stored[axis, ::3] = size[axis] - start - length, resized - output[axis] - offset
        return stored[::-1] if self.transposes else stored


# Orientation 1 is upright already.
TURNS = {
    2: Turn(False, False, True),
    3: Turn(False, True, True),
    4: Turn(False, True, False),
    5: Turn(True, False, False),
    6: Turn(True, False, True),
    7: Turn(True, True, True),
    8: Turn(True, True, False),
}
