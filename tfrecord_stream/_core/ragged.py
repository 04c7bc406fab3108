"""Rows of different lengths."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np


class Ragged:
    """Rows of different lengths: row i is `values[offsets[i]:offsets[i + 1]]`.

    `values` is a tensor, a list of bytes or, for a second variable dimension, another `Ragged`.
    """

    __module__ = "tfrecord_stream"

    def __init__(self, values: Any, offsets: Any) -> None:
        self.values = values
        self.offsets = offsets

    @property
    def lengths(self) -> Any:
        return self.offsets[1:] - self.offsets[:-1]

    def to_padded(self, fill: Any = 0) -> Any:
        """A tensor in which every row is filled up to the longest; for bytes, a list of lists."""
        values = self.values.to_padded(fill) if isinstance(self.values, Ragged) else self.values
        longest = int(self.lengths.max()) if len(self) else 0
        if isinstance(values, list):
            blank = b"" if fill == 0 else fill
            for size in _inner_sizes(values):
                blank = [blank] * size
            rows = Ragged(values, self.offsets)
            return [row + [blank] * (longest - len(row)) for row in rows]
        shape = (len(self), longest, *values.shape[1:])
        if isinstance(values, np.ndarray):
            padded, columns = np.full(shape, fill, values.dtype), np.arange(longest)
        elif str(values.dtype) in ("torch.uint16", "torch.uint32", "torch.uint64"):
            # torch cannot assign to a part of such a tensor.
            return (
                Ragged(values.to(self.offsets.dtype), self.offsets).to_padded(fill).to(values.dtype)
            )
        else:
            padded = values.new_full(shape, fill)
            columns = self.offsets.new_ones(longest).cumsum(0) - 1
        padded[columns < self.lengths[:, None]] = values
        return padded

    def to(self, device: Any, *, non_blocking: bool = False) -> Ragged:
        """A copy on another device. A dtype in its place converts only the values."""
        values, place = self.values, self.offsets.new_empty(0).to(device).device
        if not isinstance(values, list):
            values = values.to(device, non_blocking=non_blocking)
        return Ragged(values, self.offsets.to(place, non_blocking=non_blocking))

    def pin_memory(self) -> Ragged:
        """A copy in pinned memory. DataLoader calls this."""
        return self._map(lambda tensor: tensor.pin_memory())

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            row = range(len(self))[operator.index(index)]
            return self.values[int(self.offsets[row]) : int(self.offsets[row + 1])]
        rows = range(len(self))[index]
        if rows.step != 1:
            raise ValueError("A Ragged can be sliced only in steps of 1. Use to_padded() first.")
        offsets = self.offsets[rows.start : rows.start + len(rows) + 1]
        return Ragged(self.values[int(offsets[0]) : int(offsets[-1])], offsets - offsets[0])

    def __repr__(self) -> str:
        return f"Ragged(values={self.values!r}, offsets={self.offsets!r})"

    def _map(self, convert: Callable[[Any], Any]) -> Ragged:
        values = self.values
        if isinstance(values, Ragged):
            values = values._map(convert)
        elif not isinstance(values, list):
            values = convert(values)
        return Ragged(values, convert(self.offsets))


class VariableArray(np.ndarray[Any, Any]):
    """One record's variable-length values. The type tells collation to make a Ragged."""

    # How many leading dimensions are ragged in a batch.
    depth = 1

    def __array_finalize__(self, source: Any) -> None:
        if getattr(source, "depth", 1) > 1:
            self.depth = source.depth

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Elementwise results stay variable. Anything reduced is an ordinary value."""
        if context and array.shape == self.shape:
            return super().__array_wrap__(array)
        return np.asarray(array)[()]

    def __getitem__(self, index: Any) -> Any:
        """An ordinary array: code that cuts or pads to one length expects a dense batch."""
        return np.asarray(self)[index]


class VariableList(list[Any]):
    """Like VariableArray, for byte strings and for steps of different lengths."""

    # An empty step, which shows the type of the steps even where there are none.
    blank: Any = None


class StringList(list[Any]):
    """One record's byte strings in a fixed shape. The type keeps them from being transposed."""


def _inner_sizes(values: list[Any]) -> list[int]:
    """The sizes of the lists nested in `values`, innermost first."""
    return (
        [*_inner_sizes(values[0]), len(values[0])] if values and isinstance(values[0], list) else []
    )
