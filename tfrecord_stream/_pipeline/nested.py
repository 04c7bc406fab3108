"""Puts together what TFDS stores in pieces: nested sequences, and tensors of differing shapes."""

from __future__ import annotations

import math
import operator
import zlib
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from .._codec.strings import with_bytes
from .._codec.tensors import spare_bytes, widened
from .._core.arrays import Ints, bounds_of, ints
from .._core.errors import Fault, FeatureError, Remedy, RowFaults
from .._core.features import Feature, default_values, nesting_of
from .._core.ragged import Ragged
from .columns import Shapes
from .shaping import Shaped, inflate, rows_of


def stored_parts(name: str, feature: Feature) -> list[Feature]:
    """The columns to parse: the values, the lengths of each inner Sequence, and any shapes."""
    if (nesting := nesting_of(feature)) is None:
        return [feature]
    shape = feature.shape[nesting.sequences :]
    flat = "/ragged_flat_values" * (nesting.sequences > 1)
    has_shapes = shape.count(None) > 1
    key = f"{name}/value" if has_shapes else name
    if nesting.encoding == "none":
        parts = [Feature(feature.type, (None, *shape), dtype=feature.dtype, key=key + flat)]
    else:
        parts = [Feature("byte", (None,), key=key + flat)]
    for level in range(nesting.sequences - 1):
        parts.append(Feature("int", (None,), key=f"{key}/ragged_row_lengths_{level}"))
    if has_shapes:
        parts.append(Feature("int", (None, len(shape)), key=f"{name}/shape{flat}"))
    return parts


class Nested:
    """Like `Shaped`, from the columns of `stored_parts`. It raises RowFaults if they disagree."""

    def __init__(self, name: str, feature: Feature, parts: Sequence[Shaped], limit: int) -> None:
        """`limit` is the most bytes that one record's tensors may take."""
        nesting = nesting_of(feature)
        assert nesting is not None
        self._name, self._feature, self._nesting, self._limit = name, feature, nesting, limit
        self._tensor_shape = feature.shape[nesting.sequences :]
        # How many dimensions are ragged in a batch: all up to the last variable one.
        self._depth = max((n + 1 for n, size in enumerate(feature.shape) if not size), default=0)
        stored, *others = (with_bytes(part.batched()) for part in parts)
        self._rows = len(stored)
        shapes = others.pop() if self._tensor_shape.count(None) > 1 else None
        lengths = self._sequence_lengths([*others, stored]) if nesting.sequences else []
        if nesting.encoding == "none":
            values = stored.values
            self._values: Any = _flattened(values) if isinstance(values, list) else values.ravel()
        else:
            self._values, self._shapes = self._decode(stored, shapes)
            for axis in range(self._depth - nesting.sequences):
                rows = self._shapes[:, :axis].prod(axis=1)
                lengths.append(np.repeat(self._shapes[:, axis], rows))
        self._offsets = list(map(bounds_of, lengths[: self._depth]))

    def batched(self) -> Any:
        column = rows_of(self._values, self._feature.shape[self._depth :])
        for offsets in reversed(self._offsets):
            column = Ragged(column, offsets)
        return column

    def shapes(self) -> Shapes | None:
        if None not in self._tensor_shape[1:]:
            return None
        found: Any = self._shapes
        for offsets in reversed(self._offsets[: self._nesting.sequences]):
            found = Ragged(found, offsets)
        return Shapes(self._tensor_shape, found)

    def _sequence_lengths(self, levels: list[Ragged]) -> list[Ints]:
        """Each of `levels` has one entry for each item of a Sequence, from the outermost on."""
        lengths = [levels[0].lengths, *(level.values for level in levels[:-1])]
        owners = np.arange(self._rows)
        for found, size, items in zip(lengths, self._feature.shape, levels, strict=False):
            is_wrong = found < 0 if size is None else found != size
            # As floats, damaged lengths cannot overflow into the right sum.
            totals = np.bincount(owners, found, self._rows)
            if wrong := {*owners[is_wrong].tolist(), *np.flatnonzero(totals != items.lengths)}:
                cause = f"has row lengths that do not fit its values or {self._feature.shape}"
                raise RowFaults({int(row): self._fault(cause) for row in wrong})
            owners = np.repeat(np.arange(self._rows), items.lengths)
        return lengths

    def _decode(self, stored: Ragged, shapes: Ragged | None) -> tuple[Any, Ints]:
        """The values of all tensors in one flat array, and the shape of each."""
        tensors, faults = [], {}
        for row, (start, stop) in enumerate(pairwise(stored.offsets.tolist())):
            try:
                own = None if shapes is None else shapes[row].tolist()
                tensors += self._tensors(stored.values[start:stop], own)
            except ValueError as error:
                faults[row] = self._fault(str(error))
        if faults:
            raise RowFaults(faults)
        joined = bytearray().join(data for data, _ in tensors)
        if self._nesting.is_bfloat16:
            values = widened(joined)
        else:
            values = np.frombuffer(joined, self._feature.dtype)
        found = ints([shape for _, shape in tensors])
        return values, found.reshape(len(tensors), len(self._tensor_shape))

    def _tensors(
        self, strings: list[bytes], shapes: list[list[int]] | None
    ) -> list[tuple[bytes, list[int]]]:
        """The bytes and the shape of each tensor in one record."""
        sequences, encoding, _ = self._nesting
        if not strings and (default := default_values(self._feature)):
            strings, encoding = default, "bytes"
        if not sequences and len(strings) != 1:
            raise ValueError(f"has {len(strings)} byte strings, not 1")
        if shapes is not None and len(shapes) != len(strings):
            raise ValueError(f"has {len(shapes)} shapes for {len(strings)} tensors")
        tensors, room, spare = [], self._limit, spare_bytes(self._limit)
        for index, data in enumerate(strings):
            try:
                data = inflate(data, room) if encoding == "zlib" else data
                shape = self._shape_of(len(data), shapes[index] if shapes else None)
                # Empty rows take no byte in the file, but an offset each in a batch.
                offsets = 0 if data else 8 * max(accumulate(shape, operator.mul))
                room, spare = room - (len(data) or offsets), spare - offsets
                if min(room, spare) < 0 or math.prod(filter(None, shape)) >= 1 << 56:
                    raise ValueError(f"the shape {tuple(shape)} exceeds max_record_bytes")
            except (zlib.error, ValueError) as error:
                place = f" in {'step' if sequences == 1 else 'tensor'} {index}" * bool(sequences)
                raise ValueError(f"cannot be decoded{place}: {error}") from None
            tensors.append((data, shape))
        return tensors

    def _shape_of(self, size: int, stored: list[int] | None) -> list[int]:
        declared = self._tensor_shape
        width = 2 if self._nesting.is_bfloat16 else self._feature.dtype.itemsize
        length = size // (width * math.prod(each or 1 for each in declared))
        shape = stored or [each or length for each in declared]
        if min(shape, default=0) < 0 or any(
            a and a != b for a, b in zip(declared, shape, strict=True)
        ):
            raise ValueError(f"its shape {tuple(shape)} does not fit {declared}")
        if math.prod(shape) * width != size:
            raise ValueError(f"{size:,} bytes do not fit the shape {tuple(stored or declared)}")
        return shape

    def _fault(self, cause: str) -> Fault:
        remedy = "Check that features.json belongs to these shards", Remedy.SKIP
        return Fault(FeatureError, f"{self._name!r} {cause}", remedy)


def _flattened(strings: list[Any]) -> list[bytes]:
    while strings and isinstance(strings[0], list):
        strings = [each for row in strings for each in row]
    return strings
