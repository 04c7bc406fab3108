"""Turns the strings of a "tensor" feature into columns of the values that they hold."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

import numpy as np

from .._codec.interface import Column
from .._codec.strings import with_bytes
from .._codec.tensors import (
    AS_BYTES,
    advice,
    header_of,
    leading_tensor,
    read_tensor,
    spare_bytes,
    too_large,
    widened,
)
from .._core.arrays import bounds_of, ints
from .._core.errors import Fault, FeatureError, Refusal, RowFaults
from .._core.features import Feature, Nesting, array_dtype, default_values, nested
from .nested import Nested
from .shaping import Flat, Shaped, owners

_Cell = tuple[Any, tuple[int, ...]]


class TensorColumn:
    """Thread-safe. A cell is a feature, or one step of a feature list."""

    def __init__(self, name: str, feature: Feature, limit: int) -> None:
        """`limit` is the most bytes that one record's tensors may take."""
        self._name, self._feature, self._limit = name, feature, limit
        self._dtype = None if feature.dtype is None else str(feature.dtype)
        shape, steps = tuple(feature.shape), int(bool(feature.sequence))
        self._is_nested = shape.count(None) > 1
        # What the same values would be declared as, had they been stored bare.
        self._bare = Feature("byte", () if self._is_nested else shape, dtype=array_dtype(feature))
        if self._is_nested:
            self._bare = nested(self._bare, (None,) * steps + shape, Nesting(steps, "bytes"))
        self._absent = self._default()
        self._spare = spare_bytes(limit)
        # What the declared shape takes, with one entry along each axis that may vary.
        width = 8 if self._dtype is None else self._bare.dtype.itemsize
        self._declared_bytes = width * math.prod(size or 1 for size in shape)

    def shaped(self, column: Flat) -> Shaped | Nested:
        """Raises RowFaults."""
        cells, steps = self._cells(column), column[2]
        contents = [content for content, _ in cells]
        if self._is_nested:
            rows, rank = np.arange(len(cells) + 1) if steps is None else steps, len(self._absent[1])
            shapes = ints([shape for _, shape in cells]).ravel()
            parts = [
                Shaped(self._name, Feature("byte", (None,)), (contents, rows, None), 0),
                Shaped(self._name, Feature("int", (None, rank)), (shapes, rows * rank, None), 0),
            ]
            return Nested(self._name, self._bare, parts, 1 << 62)
        bounds = bounds_of(list(map(len, contents))) if None in self._bare.shape else None
        values: Any
        if self._dtype is None:
            values = [string for strings in contents for string in strings]
        else:
            values = np.frombuffer(bytearray().join(contents), np.uint8)
        return Shaped(self._name, self._bare, (values, bounds, steps), 0)

    def _cells(self, column: Flat) -> list[_Cell]:
        strings, bounds, steps = with_bytes(column[0]), *column[1:]
        starts = range(len(strings) + 1) if bounds is None else bounds.tolist()
        rows = range(len(starts)) if steps is None else steps.tolist()
        cells, faults = [], {}
        # Tensors of one shape start alike, which saves parsing and copying them.
        header, size, shape = b"", -1, self._absent[1]
        is_fixed = None not in self._feature.shape and self._dtype not in (None, "bfloat16")
        for row, (first, last) in enumerate(pairwise(rows)):
            room, spare = self._limit, self._spare
            for cell in range(first, last):
                start, count = starts[cell], starts[cell + 1] - starts[cell]
                if count == 1 and len(data := strings[start]) == size and data.startswith(header):
                    cells.append((memoryview(data)[len(header) :], shape))
                    continue
                try:
                    own = strings[start : start + count]
                    content, found = self._read(own, min(room, spare + self._declared_bytes))
                except Refusal as refusal:
                    place = f"step {cell - first} of " * (steps is not None) + repr(self._name)
                    faults[row] = Fault(FeatureError, f"{place} {refusal.cause}", refusal.remedy)
                    break
                cells.append((content, found))
                taken = len(content) * (8 if self._dtype is None else 1) or _offset_bytes(found)
                stored = (2 if self._dtype == "bfloat16" else 1) * sum(map(len, own))
                room, spare = room - taken, spare - max(0, taken - stored - self._declared_bytes)
                if count and is_fixed and (prefix := header_of(strings[start], content)):
                    header, size, shape = prefix, len(strings[start]), found
        if faults:
            raise RowFaults(faults)
        return cells

    def _read(self, strings: Any, room: int) -> _Cell:
        if not strings:
            return self._absent
        if len(strings) > 1:
            raise Refusal(f"holds {len(strings):,} strings, and not one tensor", AS_BYTES)
        tensor = read_tensor(strings[0], room)
        declared, shape = self._feature.shape, tensor.shape
        fits = len(declared) == len(shape) and all(
            size in (None, found) for size, found in zip(declared, shape, strict=True)
        )
        if tensor.dtype != self._dtype or not fits:
            raise Refusal(
                f"is a tensor of {tensor.dtype or 'strings'} and the shape {shape}, but is "
                f"declared with {self._dtype or 'strings'} and {declared}",
                advice(tensor, declared, self._feature.sequence, self._feature.key),
            )
        if 0 in shape and _offset_bytes(shape) > room:
            raise too_large(shape)
        if isinstance(tensor.values, bytes) and tensor.dtype == "bfloat16":
            return widened(tensor.values).tobytes(), shape
        return tensor.values, shape

    def _default(self) -> _Cell:
        """Without a default, an empty tensor. The parser refuses that for a fixed shape."""
        values, shape = default_values(self._feature) or [], list(self._feature.shape)
        content = values if self._dtype is None else b"".join(values)
        count = len(content) // (1 if self._dtype is None else self._bare.dtype.itemsize)
        if None in shape:
            shape[shape.index(None)] = count // math.prod(size or 1 for size in shape)
        return content, tuple(min(count, 1) if size is None else size for size in shape)


def _offset_bytes(shape: tuple[int, ...]) -> int:
    """Empty rows take no byte in the file, but an offset each in a batch."""
    return 8 * math.prod(size or 1 for size in shape)


def misread_tensors(name: str, feature: Feature, column: Column, flat: Flat) -> dict[int, Fault]:
    """Among raw arrays, by row. A header whose size fits the dtype would pass for values."""
    values, cells, steps = flat
    bounds = np.arange(0, len(values) + 1, column.width) if cells is None else cells
    if not len(values) or 0x08 not in (firsts := values.take(bounds[:-1], mode="clip").tobytes()):
        return {}
    suspects = np.flatnonzero(np.frombuffer(firsts, np.uint8) == 0x08)
    suspects = suspects[values.take(bounds[suspects] + 2, mode="clip") == 0x12]
    for cell in suspects.tolist():
        if tensor := leading_tensor(values[bounds[cell] : bounds[cell + 1]].data):
            cause = (
                f"{name!r} was written by tf.io.serialize_tensor, and its header would be read as "
                "values"
            )
            remedy = advice(tensor, feature.shape, feature.sequence, feature.key)
            row = cell if steps is None else int(owners(steps, cell))
            # Skipping would drop every record.
            return {row: Fault(FeatureError, cause, remedy, skippable=False)}
    return {}
