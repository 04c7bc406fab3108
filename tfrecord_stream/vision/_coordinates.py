"""Boxes and points that follow their image through its crop."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Ints
from .._core.errors import Fault, FeatureError, Remedy
from .._pipeline.columns import to_numpy
from ._crops import Crops
from ._frames import rows_of, unwrap, wrap

BOX_FORMATS = {
    "xyxy": ("xmin", "ymin", "xmax", "ymax"),
    "yxyx": ("ymin", "xmin", "ymax", "xmax"),
    "xywh": ("xmin", "ymin", "width", "height"),
}
# Labels often overhang their image a little. A larger value is in pixels, and clipping would
# silently ruin it.
_LARGEST = 2


class Points:
    """One column of relative (x, y), dense or ragged."""

    _noun, _plural, _clips = "point", "points", False

    def __init__(self, name: str, column: Any, fields: tuple[str, ...] = ("x", "y")) -> None:
        self._name, self._fields = name, f"({', '.join(fields)})"
        self._levels, values = unwrap(to_numpy(column))
        is_array, count = isinstance(values, np.ndarray), len(fields)
        if is_array and not len(values):  # Rows that are all empty may not know their type.
            is_known = values.ndim > 1 and values.dtype.kind == "f"
            values = values if is_known else np.empty((0, count), dtype=np.float32)
        if not is_array or values.dtype.kind != "f" or values.shape[1:][-1:] != (count,):
            found = f"{values.dtype} {values.shape}" if is_array else f"a {type(values).__name__}"
            raise FeatureError(
                f"ImageDecoder expected the {self._plural} in {name!r} to be floats whose last "
                f"axis is {self._fields}, and found {found}",
                remedy=f"Give each row an array of the shape ({self._plural}, {count}), for "
                f"example with map(..., ragged={name!r})",
            )
        self._values, self._flat = values, values.reshape(-1, count)
        self._rows = rows_of(self._levels, values.shape[:-1])

    def row_faults(self) -> dict[int, Fault]:
        remedy = ("Divide its x by the image's width and its y by the height", Remedy.SKIP)
        return self._faults(
            (self._flat > _LARGEST).any(axis=1), Fault(FeatureError, "is not relative", remedy)
        )

    def following(self, sizes: Ints, crops: Crops, outputs: Ints) -> Any:
        """The column after each row's crop, from an image of `sizes` to one of `outputs`."""
        rows, limits = self._rows, (0, 1) if self._clips else (-np.inf, np.inf)
        # Each becomes (entries, 1, x and y), to broadcast over a box's two corners.
        start, length, resized, offset, size, output = (
            each[rows, None, ::-1] for each in (*np.moveaxis(crops.axes, 2, 0), sizes, outputs)
        )
        inside = np.clip((self._corners() * size - start) / length, *limits)
        corners = np.clip((inside * resized - offset) / output, *limits)
        flipped = crops.flips[rows]
        corners[flipped, :, 0] = 1 - corners[flipped, ::-1, 0]
        values = self._as_given(corners).reshape(self._values.shape)
        return wrap(self._levels, values.astype(self._values.dtype))

    def _corners(self) -> Any:
        """(entries, corners, x and y)."""
        return self._flat.astype(np.float64).reshape(-1, self._flat.shape[1] // 2, 2)

    def _as_given(self, corners: NDArray[np.float64]) -> NDArray[np.float64]:
        return corners

    def _faults(self, is_bad: Any, fault: Fault) -> dict[int, Fault]:
        """That of the first such entry in each row."""
        start = f"{self._name!r} holds the {self._noun}"
        return {
            int(self._rows[entry]): fault._replace(
                cause=f"{start} {self._flat[entry].tolist()}, which {fault.cause}"
            )
            for entry in np.flatnonzero(is_bad)[::-1]
        }


class Boxes(Points):
    """One column of relative boxes. They keep their format, and are clipped to the image."""

    _noun, _plural, _clips = "box", "boxes", True

    def __init__(self, name: str, column: Any, box_format: str) -> None:
        super().__init__(name, column, BOX_FORMATS[box_format])
        self._format = box_format

    def row_faults(self) -> dict[int, Fault]:
        corners = self._corners()
        others = " or ".join(f'box_format="{each}"' for each in BOX_FORMATS if each != self._format)
        # Skipping would keep the boxes whose wrong order does not show.
        inverted = Fault(
            FeatureError,
            f"has a negative size if it is read as {self._fields}",
            f"If the boxes have another order, pass {others}. Otherwise mend or drop it in a map",
            skippable=False,
        )
        is_inverted = (corners[:, 1] < corners[:, 0]).any(axis=1)
        return super().row_faults() | self._faults(is_inverted, inverted)

    def _corners(self) -> Any:
        corners = super()._corners()
        if self._format == "xywh":
            return corners.cumsum(axis=1)
        return corners[..., ::-1] if self._format == "yxyx" else corners

    def _as_given(self, corners: NDArray[np.float64]) -> NDArray[np.float64]:
        if self._format == "xywh":
            return np.diff(corners, axis=1, prepend=0)
        return corners[..., ::-1] if self._format == "yxyx" else corners
