"""Gives a parsed column the dtype and the shape of its Feature."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from .._codec.strings import nested_lists, with_bytes
from .._core.arrays import Ints, bounds_of
from .._core.casts import cast, lost
from .._core.errors import Fault, FeatureError, Remedy, RowFaults
from .._core.features import Feature, is_deflated
from .._core.ragged import Ragged
from .columns import Shapes

# The first three parts of a `ParsedColumn`, with `Strings` in place of a buffer and offsets.
Flat: TypeAlias = tuple[Any, Ints | None, Ints | None]


class Shaped:
    """One feature of several records. It raises RowFaults if the dtype cannot hold a value."""

    def __init__(self, name: str, feature: Feature, column: Flat, limit: int) -> None:
        """`limit` is the most bytes that one record's value may inflate to."""
        if is_deflated(feature):
            column = _inflated(name, feature, column, limit)
        self._shape = feature.shape
        self._values, self._cells, self._steps = column
        if feature.dtype is not None:
            self._convert(name, feature)

    def batched(self) -> Any:
        """An array, `Strings`, a list or a Ragged, with one row for each record."""
        if self._cells is None:
            cells = rows_of(self._values, self._shape)
        else:
            split = self._shape.index(None)
            outer, inner = self._shape[:split], self._shape[split + 1 :]
            width = _size(self._shape)
            offsets = self._cells if width == 1 else self._cells // width
            if outer:
                offsets = bounds_of(np.repeat(np.diff(offsets), _size(outer)))
            cells = Ragged(rows_of(self._values, inner), offsets)
            for size in reversed(outer):
                cells = Ragged(cells, np.arange(0, len(cells) + 1, size, dtype=np.int64))
        return cells if self._steps is None else Ragged(cells, self._steps)

    def shapes(self) -> Shapes | None:
        is_numbers = isinstance(self._values, np.ndarray)
        if self._cells is None or None not in self._shape[1:] or not is_numbers:
            return None
        found = np.tile([size or 0 for size in self._shape], (len(self._cells) - 1, 1))
        found[:, self._shape.index(None)] = np.diff(self._cells) // _size(self._shape)
        return Shapes(self._shape, found if self._steps is None else Ragged(found, self._steps))

    def _convert(self, name: str, feature: Feature) -> None:
        stored, dtype = self._values, feature.dtype
        assert isinstance(stored, np.ndarray)
        if feature.type == "byte":
            # torch would count a bool whose byte is 255 as 255.
            self._values = stored != 0 if dtype.kind == "b" else cast(stored.view(dtype), dtype)
            self._cells = None if self._cells is None else self._cells // dtype.itemsize
            return
        self._values = converted = cast(stored, dtype)
        if converted is stored or not len(places := np.flatnonzero(lost(stored, converted))):
            return
        cells = places // _size(self._shape) if self._cells is None else owners(self._cells, places)
        rows = cells if self._steps is None else owners(self._steps, cells)
        rows, firsts = np.unique(rows, return_index=True)
        remedy = "Give its Feature a dtype that can, or none"
        if feature.type == "int" and dtype == np.uint64:
            remedy = (
                "Leave out its dtype. If these are the bits of unsigned numbers, "
                ".view(torch.uint64) on the batch's tensor gives those"
            )
        raise RowFaults(
            {
                row: Fault(
                    FeatureError, f"{name!r} holds {value}, which {dtype} cannot hold", remedy
                )
                for row, value in zip(rows.tolist(), stored[places[firsts]].tolist(), strict=True)
            }
        )


def inflate(value: bytes, limit: int) -> bytes:
    inflater = zlib.decompressobj()
    inflated = inflater.decompress(value, limit + 1)
    if len(inflated) > limit or not inflater.eof:
        raise zlib.error("it is cut short, or larger than max_record_bytes")
    return inflated


def _inflated(name: str, feature: Feature, column: Flat, limit: int) -> Flat:
    """The column as it would be had its values been stored uncompressed."""
    values, bounds = with_bytes(column[0]), column[1]
    assert bounds is not None
    width, is_variable = _size(feature.shape) * feature.dtype.itemsize, None in feature.shape
    cells, faults = [], {}
    for row, (start, stop) in enumerate(pairwise(bounds.tolist())):
        cell = bytearray()
        try:
            for value in values[start:stop]:
                cell += inflate(value, limit - len(cell))
            if len(cell) % width if is_variable else len(cell) != width:
                raise zlib.error(f"{len(cell):,} bytes do not fit the shape {feature.shape}")
        except zlib.error as error:
            remedy = "Check that features.json belongs to these shards", Remedy.SKIP
            faults[row] = Fault(FeatureError, f"{name!r} does not inflate: {error}", remedy)
        cells.append(cell)
    if faults:
        raise RowFaults(faults)
    joined = np.frombuffer(bytearray().join(cells), np.uint8)
    return joined, bounds_of([len(cell) for cell in cells]) if is_variable else None, None


def _size(shape: Sequence[int | None]) -> int:
    return math.prod(size for size in shape if size is not None)


def owners(bounds: Any, indices: Any) -> Any:
    return bounds.searchsorted(indices, side="right") - 1


def rows_of(values: Any, shape: Sequence[Any]) -> Any:
    """Rows of the given shape."""
    if isinstance(values, list):
        return nested_lists(values, shape)
    return values.reshape(-1, *shape) if shape else values
