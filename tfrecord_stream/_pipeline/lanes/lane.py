"""What a lane is, and how the rows of several are put together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ..._core.arrays import Ints, ints, stable_order
from ..._order.state import Marks
from ..rows import Rows, concat_rows


class Lane(Protocol):
    """One logical stream of rows. Going forward is cheap. Not thread-safe."""

    # If it is known without reading.
    length: int | None

    def take(self, places: Ints) -> Rows:
        """The rows at these ascending places, as far as the lane goes."""

    def reach(self, first: int, end: int) -> int:
        """`end`, or the lane's length if that is less. Places before `first` will not be taken."""

    def marks_at(self, place: int) -> Marks:
        """The known marks from which the place is best found."""

    def laps(self) -> int:
        """How often an endless lane has gone through all of its records, at least."""


def interleaved(parts: Sequence[tuple[Ints, Rows]]) -> tuple[Ints, Rows]:
    """Sorts rows by the index that each comes with. It also gives the sorted indices."""
    if len(parts) == 1:
        return parts[0]
    indices = np.concatenate([ints([]), *(where for where, _ in parts)])
    rows = concat_rows([each for _, each in parts])
    if (indices[1:] < indices[:-1]).any():
        order = stable_order(indices)
        indices, rows = indices[order], rows.take(order)
    met = ((where[row], each) for where, own in parts for row, each in own.met)
    rows.met = [(int(indices.searchsorted(index)), each) for index, each in met]
    return indices, rows
