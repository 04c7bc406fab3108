"""Byte strings that lie end to end in one buffer, which is how the parser gives them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Ints, bounds_of, ranges
from .._core.ragged import Ragged
from . import codec


@dataclass(frozen=True, eq=False)
class Strings:
    """Like an array of strings, each of whose rows has `row_shape`."""

    buffer: NDArray[np.uint8]
    # Where each string starts, and where the last one ends.
    offsets: Ints
    row_shape: tuple[int, ...] = ()

    @classmethod
    def of(cls, strings: Sequence[bytes]) -> Strings:
        return cls(np.frombuffer(b"".join(strings), np.uint8), bounds_of(list(map(len, strings))))

    @property
    def nbytes(self) -> int:
        return self.buffer.nbytes + self.offsets.nbytes

    def __len__(self) -> int:
        return (len(self.offsets) - 1) // math.prod(self.row_shape)

    def __getitem__(self, rows: Ints | slice) -> Strings:
        width = math.prod(self.row_shape)
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            if stop - start == len(self):
                return self
            own = self.offsets[start * width : stop * width + 1]
            return Strings(self.buffer[own[0] : own[-1]], own - own[0], self.row_shape)
        chosen = rows if width == 1 else ranges(rows * width, np.full(len(rows), width))
        starts = self.offsets[chosen]
        sizes = self.offsets[chosen + 1] - starts
        taken = codec().concatenate([self.buffer], np.column_stack([0 * starts, starts, sizes]))
        return Strings(taken, bounds_of(sizes), self.row_shape)

    def reshape(self, _: int, *row_shape: int) -> Strings:
        return Strings(self.buffer, self.offsets, row_shape)

    def tolist(self) -> list[Any]:
        return nested_lists(codec().strings(self.buffer, np.diff(self.offsets)), self.row_shape)


def nested_lists(values: list[Any], row_shape: Sequence[int]) -> list[Any]:
    for size in reversed(row_shape):
        values = [values[start : start + size] for start in range(0, len(values), size)]
    return values


def with_bytes(column: Any) -> Any:
    """The column as users get it, with its strings as lists of bytes objects."""
    if type(column) is Strings:
        return column.tolist()
    if type(column) is Ragged:
        return Ragged(with_bytes(column.values), column.offsets)
    return column
