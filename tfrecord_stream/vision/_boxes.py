"""Bounding boxes that follow their image through its crop."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core.arrays import Ints
from .._core.errors import Fault, FeatureError, Remedy
from .._pipeline.columns import to_numpy
from ._crops import Crops
from ._frames import rows_of, unwrap, wrap

# Labels often overhang their image a little. A larger value is in pixels, and clipping would
# silently ruin it.
_LARGEST = 2


class Boxes:
    """One column of relative (xmin, ymin, xmax, ymax), dense or ragged."""

    def __init__(self, name: str, column: Any) -> None:
        self._name = name
        self._levels, values = unwrap(to_numpy(column))
        is_array = isinstance(values, np.ndarray)
        if is_array and not len(values):  # Rows that are all empty may not know their type.
            is_known = values.ndim > 1 and values.dtype.kind == "f"
            values = values if is_known else np.empty((0, 4), dtype=np.float32)
        if not is_array or values.dtype.kind != "f" or values.shape[1:][-1:] != (4,):
            found = f"{values.dtype} {values.shape}" if is_array else f"a {type(values).__name__}"
            raise FeatureError(
                f"ImageDecoder expected the boxes in {name!r} to be floats whose last axis is "
                f"(xmin, ymin, xmax, ymax), and found {found}",
                remedy="Give each row an array of the shape (boxes, 4), for example with "
                f"map(..., ragged={name!r})",
            )
        self._values = values
        self._rows = rows_of(self._levels, values.shape[:-1])

    def row_faults(self) -> dict[int, Fault]:
        boxes = self._values.reshape(-1, 4)
        return {
            int(self._rows[box]): Fault(
                FeatureError,
                f"{self._name!r} holds the box {boxes[box].tolist()}, which is not relative",
                ("Divide its x by the image's width and its y by the height", Remedy.SKIP),
            )
            for box in np.flatnonzero((boxes > _LARGEST).any(axis=1))[::-1]
        }

    def following(self, sizes: Ints, crops: Crops, outputs: Ints) -> Any:
        """The column after each row's crop, from an image of `sizes` to one of `outputs`."""
        rows = self._rows
        # Each becomes (boxes, 1, x and y), to broadcast over the two corners.
        start, length, resized, offset, size, output = (
            each[rows, None, ::-1] for each in (*np.moveaxis(crops.axes, 2, 0), sizes, outputs)
        )
        corners = self._values.reshape(-1, 2, 2).astype(np.float64)
        inside = np.clip((corners * size - start) / length, 0, 1)
        corners = np.clip((inside * resized - offset) / output, 0, 1)
        flipped = crops.flips[rows]
        corners[flipped, :, 0] = 1 - corners[flipped, ::-1, 0]
        return wrap(self._levels, corners.reshape(self._values.shape).astype(self._values.dtype))
