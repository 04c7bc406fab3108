"""A feature's encoded images as one flat list, and the way back to its own axes."""

from __future__ import annotations

import math
from itertools import chain
from typing import Any

import numpy as np

from .._core.arrays import Ints, ints
from .._core.errors import FeatureError
from .._core.ragged import Ragged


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
    """The images of one column: nested lists or an object array, alone or in a `Ragged`."""

    def __init__(self, name: str, column: Any) -> None:
        self.name = name
        self._levels, values = unwrap(column)
        if isinstance(values, np.ndarray) and values.ndim:
            # Rows that are all empty may not know their type.
            self._shape, flat = values.shape, values.ravel().tolist()
        elif isinstance(values, list | tuple):
            self._shape, flat = self._flattened(values)
        else:
            raise self._not_images(values)
        for each in flat:
            if not isinstance(each, bytes):
                raise self._not_images(each)
        self.data: list[bytes] = flat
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
        while flat and all(isinstance(each, list | tuple | np.ndarray) for each in flat):
            if len(lengths := set(map(len, flat))) > 1:
                raise FeatureError(
                    f"The rows of {self.name!r} hold different numbers of images, such as "
                    f"{min(lengths)} and {max(lengths)}",
                    remedy=f"Pass ragged={self.name!r} to the step that makes them",
                )
            shape.append(lengths.pop())
            flat = list(chain.from_iterable(flat))
        return tuple(shape), flat

    def _not_images(self, found: Any) -> FeatureError:
        return FeatureError(
            f"ImageDecoder expected {self.name!r} to be a list with one bytes value per record, or "
            f"with a list of them, and found a value of type {type(found).__name__}",
            remedy='Declare it as "byte", without a dtype, and pass the decoder to the '
            "stream's map()",
        )
