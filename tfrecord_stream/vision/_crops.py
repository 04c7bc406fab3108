"""Which part of each image becomes the output. Both backends take their crops from here."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Ints
from ._keys import uniform

Interval: TypeAlias = tuple[float, float]
# A (height, width) for all images, or one for each.
Size: TypeAlias = tuple[int, int] | Ints

SCALE = (0.08, 1.0)
RATIO = (3 / 4, 4 / 3)
_ATTEMPTS = 10
# A key's draws are an area and a ratio for each attempt, the corner, the flip, and the shift.
_FLIP_DRAW = 2 * _ATTEMPTS + 3
_SHIFT_DRAWS = _FLIP_DRAW + np.array([1, 2])


class Crops(NamedTuple):
    """`axes[image]` holds (start, length, resized, offset) for the rows, then for the columns.

    Along an axis, `length` pixels from `start` are resized to `resized` pixels, and the output
    begins at `offset` in those. Where it reaches beyond them, it is black. A flip comes last.
    """

    axes: Ints
    flips: NDArray[np.bool_]


class Regions(NamedTuple):
    """A rectangle in each image: its (top, left) and its (height, width)."""

    starts: Ints
    lengths: Ints

    @classmethod
    def whole(cls, sizes: Ints) -> Regions:
        return cls(np.zeros_like(sizes), sizes)

    def take(self, images: Ints) -> Regions:
        return Regions(self.starts[images], self.lengths[images])

    def rescaled(self, old: Ints, new: Ints) -> Regions:
        """The same parts of images that have the `new` sizes."""
        starts, stops = (
            np.rint(edges * new / old).astype(np.int64)
            for edges in (self.starts, self.starts + self.lengths)
        )
        starts = np.minimum(starts, new - 1)
        return Regions(starts, np.maximum(stops - starts, 1))


def stretched(regions: Regions, size: Size) -> Ints:
    """The axes that make each region fill the output."""
    return _centred(regions, np.full_like(regions.lengths, size), size)


def padded(regions: Regions, size: Size) -> Ints:
    """The axes that put each whole region in the middle of the output, as ImageOps.pad does."""
    # How long each axis would be if the other one filled the output.
    needed = np.rint(regions.lengths / regions.lengths[:, ::-1] * np.flip(size, -1))
    return _centred(regions, np.clip(needed.astype(np.int64), 1, size), size)


def covering(regions: Regions, size: Size, resize: Size) -> Ints:
    """The axes that make each region just cover `resize`, and take the middle.

    For a square, that is torchvision's Resize(resize) and CenterCrop(size).
    """
    needed = regions.lengths * np.flip(resize, -1) // regions.lengths[:, ::-1]
    return _centred(regions, np.maximum(needed, resize), size)


def shifted(regions: Regions, size: Size) -> Ints:
    """The axes that push each of `shifted_regions` against the other edge of the output."""
    offsets = np.where(regions.starts > 0, 0, regions.lengths - size)
    return np.stack([*regions, regions.lengths, offsets], axis=2)


def shifted_regions(sizes: Ints, keys: NDArray[np.uint64], padding: int) -> Regions:
    """What torchvision's RandomCrop(size, padding) keeps of an image of that very size."""
    shifts = (uniform(keys, _SHIFT_DRAWS) * (2 * padding + 1)).astype(np.int64) - padding
    shifts = np.clip(shifts, 1 - sizes, sizes - 1)
    return Regions(np.maximum(shifts, 0), sizes - abs(shifts))


def random_regions(
    sizes: Ints, keys: NDArray[np.uint64], scale: Interval = SCALE, ratio: Interval = RATIO
) -> Regions:
    """What torchvision's RandomResizedCrop cuts out, decided by `keys` alone."""
    numbers = uniform(keys, np.arange(1, _FLIP_DRAW))
    areas, ratios, corners = np.split(numbers, [_ATTEMPTS, 2 * _ATTEMPTS], axis=1)
    areas = (scale[0] + (scale[1] - scale[0]) * areas) * sizes.prod(axis=1, keepdims=True)
    middle = np.sqrt(ratio[0] * ratio[1])
    ratios = middle * (ratio[1] / middle) ** (2 * ratios - 1)
    attempts = np.rint(np.sqrt(np.stack([areas / ratios, areas * ratios], axis=2))).astype(np.int64)
    fits = ((attempts > 0) & (attempts <= sizes[:, None])).all(axis=2)
    found = fits.any(axis=1, keepdims=True)

    first_fit = attempts[np.arange(len(sizes)), fits.argmax(axis=1)]
    # Where no attempt fits: the largest central box of an allowed ratio.
    allowed = np.rint(sizes[:, ::-1] * [1 / ratio[0], ratio[1]]).astype(np.int64)
    lengths = np.where(found, first_fit, np.clip(allowed, 1, sizes))
    slack = sizes - lengths
    return Regions(np.where(found, (corners * (slack + 1)).astype(np.int64), slack // 2), lengths)


def random_flips(keys: NDArray[np.uint64]) -> NDArray[np.bool_]:
    return uniform(keys, np.array([_FLIP_DRAW]))[:, 0] < 0.5


def _centred(regions: Regions, resized: Ints, size: Size) -> Ints:
    offsets = np.rint((resized - size) / 2).astype(np.int64)
    return np.stack([*regions, resized, offsets], axis=2)
