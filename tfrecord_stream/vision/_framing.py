"""The decoder's arguments about geometry, and the crops that follow from them."""

from __future__ import annotations

import math
import numbers
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Ints
from .._core.checks import one_of, whole_number
from . import _crops
from ._crops import Interval, Regions, Size


class Framing(NamedTuple):
    """Plain values, which is how a pickle stores them."""

    # None keeps each image's own.
    size: tuple[int, int] | None
    fit: str
    flip: bool
    # For a centre crop.
    resize: tuple[int, int] | None
    # For a random crop.
    scale: Interval | None
    ratio: Interval | None
    padding: int = 0

    @classmethod
    def of(
        cls,
        train: bool,
        size: Any,
        resize: Any,
        fit: str = "crop",
        flip: bool | None = None,
        scale: Any = None,
        ratio: Any = None,
        padding: int = 0,
    ) -> Framing:
        fit = one_of("fit", fit, "crop", "stretch", "pad")
        flip = bool(train) if flip is None else one_of("flip", flip, True, False, None)
        size = None if size is None else sides("size", size, (1, 1))
        scale = None if scale is None else interval("scale", scale, 1)
        ratio = None if ratio is None else interval("ratio", ratio, math.inf)
        crops = fit == "crop" and size is not None
        if train and resize is not None:
            raise ValueError("resize applies to evaluation only. Leave it out with train=True.")
        if resize is not None and not crops:
            raise ValueError('resize needs fit="crop" and a size. Leave it out otherwise.')
        if (padding := whole_number("padding", padding, 0)) and (size or scale or ratio):
            raise ValueError(
                "padding shifts an image at its stored size. Pass size=None, and leave out scale "
                "and ratio."
            )
        if crops and not train:
            default = [side * 256 // 224 for side in size]
            resize = sides("resize", default if resize is None else resize, size)
        if train and (crops or scale or ratio):
            return cls(size, fit, flip, None, scale or _crops.SCALE, ratio or _crops.RATIO)
        return cls(size, fit, flip, resize, None, None, padding if train else 0)

    @property
    def is_random(self) -> bool:
        return bool(self.flip or self.scale or self.padding)

    def regions(self, sizes: Ints, keys: NDArray[np.uint64]) -> Regions:
        """What each row keeps of an image of its size."""
        if self.scale and self.ratio:
            return _crops.random_regions(sizes, keys, self.scale, self.ratio)
        if self.padding:
            return _crops.shifted_regions(sizes, keys, self.padding)
        return Regions.whole(sizes)

    def flips(self, keys: NDArray[np.uint64]) -> NDArray[np.bool_]:
        return _crops.random_flips(keys) if self.flip else np.zeros(len(keys), dtype=np.bool_)

    def axes(self, regions: Regions, output: Size) -> Ints:
        """Those of `Crops`, which fit the regions into an output of that size."""
        if self.padding:
            return _crops.shifted(regions, output)
        if self.resize:
            return _crops.covering(regions, output, self.resize)
        return (_crops.padded if self.fit == "pad" else _crops.stretched)(regions, output)


def sides(name: str, value: Any, least: tuple[int, int]) -> tuple[int, int]:
    both = list(value) if np.ndim(value) == 1 else [value, value]
    if len(both) != 2:
        raise ValueError(f"{name} must be a number or (height, width), not {value!r}.")
    return whole_number(name, both[0], least[0]), whole_number(name, both[1], least[1])


def interval(name: str, value: Any, most: float) -> Interval:
    if np.shape(value) != (2,) or not all(isinstance(end, numbers.Real) for end in value):
        raise TypeError(f"{name} must be two numbers, (lowest, highest), not {value!r}.")
    lowest, highest = map(float, value)
    if not 0 < lowest <= highest <= most or math.isinf(highest):
        limit = "" if math.isinf(most) else f" <= {most}"
        raise ValueError(
            f"{name} must be finite, with 0 < lowest <= highest{limit}, not {value!r}."
        )
    return lowest, highest
