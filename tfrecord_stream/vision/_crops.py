"""Which part of each image becomes the output. Both backends take their crops from here."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Ints
from .._order.keyed import draws

_MIN_AREA = 0.08
_MAX_RATIO = 4 / 3
_ATTEMPTS = 10


class Crops(NamedTuple):
    """`axes[image]` holds (start, length, resized, offset) for the rows, then for the columns.

    Along an axis, `length` pixels from `start` are resized to `resized` pixels, and the output is
    the part of those that begins at `offset`.
    """

    axes: Ints
    flips: NDArray[np.bool_]


def centre_crops(sizes: Ints, size: int, resize: int) -> Crops:
    """torchvision's Resize(resize) and CenterCrop(size), for each (height, width)."""
    resized = sizes * resize // sizes.min(axis=1, keepdims=True)
    offsets = np.rint((resized - size) / 2).astype(np.int64)
    axes = np.stack([np.zeros_like(sizes), sizes, resized, offsets], axis=2)
    return Crops(axes, np.zeros(len(sizes), dtype=np.bool_))


def random_crops(sizes: Ints, size: int, keys: NDArray[np.uint64]) -> Crops:
    """torchvision's RandomResizedCrop(size) and RandomHorizontalFlip(), decided by `keys` alone."""
    areas, ratios, corners, flips = _uniform(keys, _ATTEMPTS, _ATTEMPTS, 2, 1)
    areas = (_MIN_AREA + (1 - _MIN_AREA) * areas) * sizes.prod(axis=1, keepdims=True)
    ratios = _MAX_RATIO ** (2 * ratios - 1)
    attempts = np.rint(np.sqrt(np.stack([areas / ratios, areas * ratios], axis=2))).astype(np.int64)
    fits = ((attempts > 0) & (attempts <= sizes[:, None])).all(axis=2)
    found = fits.any(axis=1, keepdims=True)

    first_fit = attempts[np.arange(len(sizes)), fits.argmax(axis=1)]
    # Where no attempt fits: the largest central box of an allowed ratio.
    largest = np.minimum(sizes, np.rint(sizes[:, ::-1] * _MAX_RATIO).astype(np.int64))
    lengths = np.where(found, first_fit, largest)
    slack = sizes - lengths
    starts = np.where(found, (corners * (slack + 1)).astype(np.int64), slack // 2)
    axes = np.stack([starts, lengths, np.full_like(sizes, size), np.zeros_like(sizes)], axis=2)
    return Crops(axes, flips[:, 0] < 0.5)


def _uniform(keys: NDArray[np.uint64], *counts: int) -> list[NDArray[np.float64]]:
    """For each count, that many numbers in [0, 1) per key."""
    counters = np.tile(np.arange(1, sum(counts) + 1), (len(keys), 1))
    numbers = (draws(keys[:, None], counters) >> np.uint64(32)) / 2.0**32
    return np.split(numbers, np.cumsum(counts)[:-1], axis=1)
