"""Wraps parsed columns as Arrow arrays, in the memory that the parser filled."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from .._codec.interface import Absent
from .._codec.strings import Strings
from .._core.arrays import Ints
from .._core.features import Feature, as_given, is_stack, is_text
from .._core.ragged import Ragged


def to_arrow(column: Any, feature: Feature, absent: Absent | None = None) -> pa.Array:
    cells, lists = absent or (None, None)
    # Only the sizes after the last variable one are fixed in a batch.
    fixed = list(itertools.takewhile(bool, reversed(as_given(feature).shape)))[::-1]
    array = _array(column, fixed, [lists] * feature.sequence + [None] * is_stack(feature) + [cells])
    # The cast copies nothing. It raises ArrowInvalid for a string that is not UTF-8.
    return array.cast(_of_text(array.type)) if is_text(feature) else array


def _of_text(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_of_text(kind.value_type), kind.list_size)
    is_list = pa.types.is_large_list(kind)
    return pa.large_list(_of_text(kind.value_type)) if is_list else pa.large_string()


def _array(column: Any, row_shape: Sequence[Any], nulls: Sequence[Ints | None]) -> pa.Array:
    """`nulls` holds the absent rows of its outermost levels."""
    if isinstance(column, Ragged):
        length, (own, *inner) = len(column), nulls or [None]
        values = _array(column.values, row_shape, inner)
        buffers = [_validity(length, own), pa.py_buffer(column.offsets)]
        return pa.Array.from_buffers(pa.large_list(values.type), length, buffers, children=[values])
    lengths = itertools.accumulate(row_shape, operator.mul, initial=len(column))
    validities = list(map(_validity, lengths, itertools.chain(nulls, itertools.repeat(None))))
    if isinstance(column, list):
        for _ in row_shape:
            column = list(itertools.chain.from_iterable(column))
        column = Strings.of(column)
    array = _flat(column, validities[-1])
    for axis, size in reversed(list(enumerate(row_shape))):
        kind, buffers = pa.list_(array.type, size), [validities[axis]]
        array = pa.Array.from_buffers(kind, len(array) // size, buffers, children=[array])
    return array


def _flat(values: Any, validity: pa.Buffer | None) -> pa.Array:
    if isinstance(values, Strings):
        buffers = [validity, pa.py_buffer(values.offsets), pa.py_buffer(values.buffer)]
        return pa.Array.from_buffers(pa.large_binary(), len(values.offsets) - 1, buffers)
    flat = values.reshape(-1)
    data = np.packbits(flat, bitorder="little") if flat.dtype == bool else flat
    kind = pa.from_numpy_dtype(flat.dtype)
    return pa.Array.from_buffers(kind, len(flat), [validity, pa.py_buffer(data)])


def _validity(length: int, nulls: Ints | None) -> pa.Buffer | None:
    if nulls is None or not len(nulls):
        return None
    is_present = np.ones(length, dtype=bool)
    is_present[nulls] = False
    return pa.py_buffer(np.packbits(is_present, bitorder="little"))
