"""Edits: what an operation has drawn for each image, in the form that cpp/augment.cpp takes."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Ints

# The last axis holds a kind and its arguments.
Edits: TypeAlias = NDArray[np.float64]
FIELDS = 9
# A kind and its arguments, each of which is one number or one for each image.
Edit: TypeAlias = tuple[Any, ...]


class Kind(enum.IntEnum):
    NONE = 0
    AUTO_CONTRAST = enum.auto()
    EQUALIZE = enum.auto()
    POSTERIZE = enum.auto()  # The bits to keep.
    SOLARIZE = enum.auto()  # The lowest level to invert.
    SOLARIZE_ADD = enum.auto()  # What to add to the levels below 128.
    # The next four take a factor, as in Pillow's ImageEnhance.
    BRIGHTNESS = enum.auto()
    CONTRAST = enum.auto()
    SATURATION = enum.auto()
    SHARPNESS = enum.auto()
    HUE = enum.auto()  # A share of the circle.
    BLUR = enum.auto()  # Sigma.
    WARP = enum.auto()  # The matrix of Pillow's affine transform, the taps, and the fill.
    ERASE = enum.auto()  # Top, left, height, width, and a seed.


class Canvas(NamedTuple):
    """What operations know of the images."""

    height: int
    width: int
    interpolation: str


class Warps(NamedTuple):
    canvas: Canvas
    # 1 is nearest, 2 bilinear and 4 bicubic.
    taps: int
    # As 0xRRGGBB.
    fill: int

    def shears(self, factor: Any) -> list[Edit]:
        return [self._warp(1, factor, 0, 0, 1, 0), self._warp(1, 0, 0, factor, 1, 0)]

    def shifts(self, across: Any, down: Any) -> list[Edit]:
        return [self._warp(1, 0, across, 0, 1, 0), self._warp(1, 0, 0, 0, 1, down)]

    def rotation(self, degrees: Any) -> Edit:
        """Anticlockwise, about the centre."""
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        x, y = self.canvas.width / 2, self.canvas.height / 2
        return self._warp(cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y)

    def _warp(self, *matrix: Any) -> Edit:
        return Kind.WARP, *matrix, self.taps, self.fill


def enhancements(factor: Any) -> list[Edit]:
    kinds = Kind.BRIGHTNESS, Kind.CONTRAST, Kind.SATURATION, Kind.SHARPNESS
    return [(kind, factor) for kind in kinds]


def chosen(choices: Ints, options: Sequence[Edit], applies: Any = True) -> Edits:
    """`choices` has the shape (images, edits of each). The rest broadcasts to that."""
    edits = np.zeros((*choices.shape, FIELDS))
    for number, option in enumerate(options):
        is_chosen = (choices == number) & applies
        for place, value in enumerate(option):
            np.copyto(edits[..., place], value, where=is_chosen)
    return edits


def only(edit: Edit, applies: NDArray[np.bool_]) -> Edits:
    """`applies` has the shape (images, 1)."""
    return chosen(np.zeros(applies.shape, np.int64), [edit], applies)
