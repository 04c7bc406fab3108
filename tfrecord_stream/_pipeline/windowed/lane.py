"""What a lane of rows is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ..._core.arrays import Ints, bounds_of, ints, ranges
from ..._core.errors import TFRecordError
from ..checkpoint import Mark, Marks
from ..joined import concat_rows
from ..rows import Rows


class Taken(NamedTuple):
    """What stands at some places of a lane."""

    rows: Rows
    # The rows at each place: one, or a whole batch by length.
    sizes: Ints
    # What was met, each with the index of the place that it belongs to.
    marks: list[tuple[int, str, Mark]]
    skipped: list[tuple[int, TFRecordError]]


class RowLane(Protocol):
    """One logical stream of rows. Going forward is cheap. Not thread-safe."""

    def reach(self, first: int, end: int) -> int:
        """`end`, or the lane's length if that is less. Places before `first` will not be taken."""

    def take(self, places: Ints) -> Taken:
        """The places ascend, and `reach` has shown that they exist."""

    def marks_at(self, place: int) -> Marks:
        """The known marks from which the place is best found."""

    def laps(self) -> int:
        """How often an endless lane has gone through all of its records, at least."""


def arranged(parts: Sequence[tuple[Ints, Taken]]) -> Taken:
    """Joins what was taken for the given indices, in the order of those."""
    indices = np.concatenate([ints([]), *(where for where, _ in parts)])
    rows = concat_rows([taken.rows for _, taken in parts])
    sizes = np.concatenate([ints([]), *(taken.sizes for _, taken in parts)])
    if (indices[1:] < indices[:-1]).any():
        order = np.argsort(indices)
        rows, sizes = rows.take(ranges(bounds_of(sizes)[order], sizes[order])), sizes[order]
    marks = [(int(where[n]), name, mark) for where, t in parts for n, name, mark in t.marks]
    skipped = [(int(where[n]), error) for where, taken in parts for n, error in taken.skipped]
    return Taken(rows, sizes, marks, skipped)
