"""A feature's images as one flat list, and the way back to its own axes."""

from __future__ import annotations

import math
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Ints, ints
from .._core.errors import FeatureError
from .._core.ragged import Ragged
from .._pipeline.columns import to_numpy

MOST_CHANNELS = 4


def unwrap(column: Any) -> tuple[list[Ints], Any]:
    """The offsets of each ragged level, outermost first, and the values within them."""
    levels = []
    while isinstance(column, Ragged):
        levels.append(ints(column.offsets))
        column = column.values
    return levels, column


def wrap(levels: list[Ints], values: Any) -> Any:
    for offsets in reversed(levels):
        values = Ragged(values, offsets)
    return values


def rows_of(levels: list[Ints], shape: tuple[int, ...]) -> Ints:
    """The row of each element, for values of this shape within those levels."""
    rows = np.repeat(np.arange(shape[0]), math.prod(shape[1:]))
    for offsets in reversed(levels):
        rows = offsets.searchsorted(rows, side="right") - 1
    return rows


class Frames:
    """The images of one column, each as bytes or as an array of (height, width, channels).

    The column is nested lists or an array, alone or in a `Ragged`.
    """

    def __init__(self, name: str, column: Any, are_masks: bool = False) -> None:
        """A mask's array may hold any numbers, and needs no axis of channels."""
        self.name, self._are_masks = name, are_masks
        self._levels, values = unwrap(to_numpy(column))
        if isinstance(values, list | tuple):
            self._shape, flat = self._flattened(values)
        elif not isinstance(values, np.ndarray) or not values.ndim:
            raise self._not_images(values)
        # Rows that are all empty may not know their type.
        elif values.dtype == object or (not values.size and values.ndim < 4):
            self._shape, flat = values.shape, values.ravel().tolist()
        else:
            self._shape, flat = self._cut(values)
        self.are_encoded = set(map(type, flat)) <= {bytes}
        self.data: list[Any] = flat if self.are_encoded else list(map(self._checked, flat))
        self.row_count = len(column)
        self.rows = rows_of(self._levels, self._shape)

    def describe(self, frame: int) -> str:
        """The image at this place in `data`, as its row knows it."""
        index = [int(each) for each in np.unravel_index(frame, self._shape)]
        for offsets in reversed(self._levels):
            outer = int(offsets.searchsorted(index[0], side="right")) - 1
            index[:1] = outer, index[0] - int(offsets[outer])
        if len(index) == 1:
            return f"the image in {self.name!r}"
        return f"frame {index[1] if len(index) == 2 else tuple(index[1:])} of {self.name!r}"

    def column(self, values: Any) -> Any:
        """One value for each image, arranged as the images were."""
        return wrap(self._levels, values.reshape(*self._shape, *values.shape[1:]))

    def _flattened(self, values: Any) -> tuple[tuple[int, ...], list[Any]]:
        shape, flat = [len(values)], list(values)
        while flat and all(map(_holds_images, flat)):
            if len(lengths := set(map(len, flat))) > 1:
                raise FeatureError(
                    f"The rows of {self.name!r} hold different numbers of images, such as "
                    f"{min(lengths)} and {max(lengths)}",
                    remedy=f"Pass ragged={self.name!r} to the step that makes them",
                )
            shape.append(lengths.pop())
            flat = list(chain.from_iterable(flat))
        return tuple(shape), flat

    def _cut(self, values: NDArray[Any]) -> tuple[tuple[int, ...], list[Any]]:
        """Ragged levels that are an image's own height or width are taken out of `_levels`."""
        axes, given = len(self._levels) + values.ndim, values
        if self._are_masks and (axes < 4 or values.shape[-1] > MOST_CHANNELS):
            axes, values = axes + 1, values[..., None]
        if axes < 4 or values.ndim < 2:
            raise self._not_images(given[0])
        if values.ndim >= 4:
            shape = values.shape[:-3]
            return shape, list(values.reshape(math.prod(shape), *values.shape[-3:]))
        lines = self._levels.pop() if values.ndim == 2 else None
        images = []
        for top, bottom in pairwise(self._levels.pop().tolist()):
            if lines is None or top == bottom:
                images.append(
                    values[top:bottom].reshape(bottom - top, *(0, *values.shape[1:])[-2:])
                )
            elif np.ptp(widths := np.diff(lines[top : bottom + 1])):
                raise self._not_images(Ragged(values, lines))
            else:
                pixels = values[lines[top] : lines[bottom]]
                images.append(pixels.reshape(bottom - top, widths[0], values.shape[1]))
        return (len(images),), images

    def _checked(self, image: Any) -> Any:
        image = to_numpy(image)
        if isinstance(image, bytes):
            return image
        if not isinstance(image, np.ndarray):
            raise self._not_images(image)
        pixels = image[..., None] if self._are_masks and image.ndim == 2 else image
        has_type = pixels.dtype.kind in "biuf" if self._are_masks else pixels.dtype == np.uint8
        if not has_type or pixels.ndim != 3 or not 1 <= pixels.shape[2] <= MOST_CHANNELS:
            raise self._not_images(image)
        return np.ascontiguousarray(pixels) if pixels.size else b""

    def _not_images(self, found: Any) -> FeatureError:
        words = f"a value of type {type(found).__name__}"
        if isinstance(found, bytes):
            words = "one bytes value in all, as a single row has"
            remedy = "Pass the decoder itself to map(), or call it in a function with batched=True"
        elif isinstance(found, np.ndarray | np.generic):
            words = f"{found.dtype} values of the shape {found.shape}"
            remedy = (
                'If these are pixels, give their Feature dtype="uint8" and that shape, or convert '
                'them in a map. If they are an encoded image, declare it as "byte", without a dtype'
            )
        else:
            remedy = "Name the feature that holds the images, or have a map give their bytes"
        return FeatureError(
            f"ImageDecoder expected {self.name!r} to hold one bytes value per record, a uint8 "
            f"array of (height, width, channels), or a list of those, and found {words}",
            remedy=remedy,
        )


def _holds_images(value: Any) -> bool:
    if isinstance(value, np.ndarray) and value.dtype == object:
        return True
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 3
