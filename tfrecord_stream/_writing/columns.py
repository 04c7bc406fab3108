"""A column of a batch in one form, whatever it came from, and how it is stored."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._codec.encoding import StoredColumn
from .._codec.strings import Strings
from .._core.arrays import Ints, bounds_of, ints
from .._core.errors import Refusal
from .._core.ragged import Ragged
from .values import (
    FLOAT32,
    LISTS,
    STRINGS,
    UNSEEN,
    EncodedText,
    Flat,
    Form,
    as_array,
    flattened,
    flattened_array,
    flattened_items,
    require_one_dtype,
    stored_type,
)

# The one length that its type gives all lists at some depth, or else the length of each.
Axis: TypeAlias = int | Ints


class Text(Strings):
    """Strings that are known to be UTF-8."""


@dataclass
class NestedLists:
    """`count` items, each of which is a value, or lists of values nested along `axes`."""

    count: int
    # None if there is no value, and nothing tells their type.
    values: NDArray[Any] | Strings | None
    axes: list[Axis] = field(default_factory=list)
    # For each row, its item, or -1 for a null. None stands for 0, 1, 2 and so on.
    places: Ints | None = None
    # The first axis counts the steps of a feature list.
    is_sequence: bool = False
    # It is read as a Ragged even if all its rows happen to have one length.
    is_ragged: bool = False

    @property
    def rows(self) -> int:
        return self.count if self.places is None else len(self.places)

    def take(self, rows: Ints) -> NestedLists:
        """Changes it to those rows, where -1 stands for a null."""
        self.places = rows if self.places is None else np.append(self.places, -1)[rows]
        return self


def places_of(is_present: NDArray[np.bool_]) -> Ints:
    """For items from which the nulls were left out."""
    return np.where(is_present, np.cumsum(is_present, dtype=np.int64) - 1, -1)


def from_python(column: Any) -> NestedLists:
    """From an array, a tensor, a Ragged or a list, with one item for each row."""
    if isinstance(column, Ragged):
        return _from_ragged(column)
    if isinstance(column, LISTS):
        return _from_rows(list(column))
    if isinstance(column, np.ma.MaskedArray) and column.ndim == 1 and not column.dtype.names:
        is_present = ~np.ma.getmaskarray(column)
        return from_python(column.data[is_present]).take(places_of(is_present))
    is_array = hasattr(column, "__array__") and not isinstance(column, STRINGS)
    if not is_array or not (array := as_array(column)).ndim:
        raise Refusal(
            f"is a single {type(column).__name__}, and no column",
            "Pass a list or an array with one item for each row. For one record, call write",
        )
    if array.ndim == 1 and array.dtype.kind in "OT":
        return _from_rows(array.tolist())
    flat, shape = flattened_array(array)
    return NestedLists(shape[0], _joined(flat), list(shape[1:]))


def stored_column(key: str, nested: NestedLists, has_schema: bool) -> tuple[StoredColumn, Form]:
    """For a column that has values. The form is that of a row, or of a step."""
    values, axes, count, steps = nested.values, nested.axes, nested.count, None
    assert values is not None
    if nested.is_sequence:
        steps = bounds_of(np.broadcast_to(axes[0], count))
        axes, count = axes[1:], int(steps[-1])
    shape, cells = _cells(axes, count, nested.is_ragged)
    strings = None
    if isinstance(values, Strings):
        form = Form("byte", None, shape, isinstance(values, Text))
        strings, values = values.offsets, values.buffer
    else:
        form = Form(stored_type(values.dtype, bool(shape), has_schema), values.dtype.str, shape)
        if form.type == "byte":
            bounds = np.arange(count + 1, dtype=np.int64) * cells if type(cells) is int else cells
            strings, cells, values = ints(bounds) * values.itemsize, 1, values.view(np.uint8)
        elif form.type == "float":
            values = values.astype(FLOAT32, copy=False)
    return StoredColumn(key, values, strings, cells, steps, nested.places), form


def _cells(axes: list[Axis], count: int, is_ragged: bool) -> tuple[tuple[int | None, ...], Axis]:
    """The shape of `count` cells, and their bounds or their one number of values."""
    shape: list[int | None] = []
    # For each cell, the size of the axis that varies.
    varying = None
    for axis in axes:
        if isinstance(axis, int):
            shape.append(axis)
        elif not len(axis):
            shape.append(UNSEEN)
        elif axis.min() == axis.max():
            shape.append(int(axis[0]))
        elif varying is None and ((lengths := axis.reshape(count, -1)) == lengths[:, :1]).all():
            shape.append(None)
            varying = lengths[:, 0]
        else:
            raise Refusal(
                "has lists of different lengths within a row, or varies in several axes",
                "Store it flattened, with its lengths as another column. Lists of lists can "
                "also be passed as a Ragged of a Ragged, or as an Arrow array",
            )
    width = math.prod(max(size, 0) for size in shape if size is not None)
    if varying is not None:
        return tuple(shape), bounds_of(varying * width)
    if is_ragged and (free := [n for n, axis in enumerate(axes) if not isinstance(axis, int)]):
        shape[free[-1]] = None
    return tuple(shape), width


def _from_ragged(ragged: Ragged) -> NestedLists:
    values, offsets = ragged.values, ragged.offsets
    offsets = np.asarray(offsets) if isinstance(offsets, LISTS) else as_array(offsets)
    is_valid = offsets.ndim == 1 and len(offsets) and offsets.dtype.kind in "iu"
    if not is_valid or (np.diff(ints(offsets), prepend=0, append=len(values)) < 0).any():
        raise Refusal(
            f"is a Ragged whose offsets do not rise from 0 to at most its {len(values):,} values",
            "Build it with Ragged.from_rows",
        )
    inner = from_python(values[int(offsets[0]) : int(offsets[-1])])
    if inner.places is not None:
        raise Refusal("has a null inside a list", "Fill such nulls, or leave them out")
    axes = [np.diff(ints(offsets)), *inner.axes]
    is_sequence = isinstance(values, Ragged)
    if isinstance(values, list):  # Only a Ragged in it can vary, so its other axes are fixed.
        axes[1:] = map(_fixed_if_equal, inner.axes)
    return NestedLists(
        len(offsets) - 1, inner.values, axes, is_sequence=is_sequence, is_ragged=True
    )


def _fixed_if_equal(axis: Axis) -> Axis:
    return int(axis[0]) if not isinstance(axis, int) and axis.min() == axis.max() else axis


def _from_rows(rows: list[Any]) -> NestedLists:
    """Each row is read as `write` reads a value, but one type is chosen for them all."""
    types = set(map(type, rows))
    if type(None) in types:
        is_present = np.array([row is not None for row in rows])
        return _from_rows([row for row in rows if row is not None]).take(places_of(is_present))
    count, items = len(rows), rows
    axes: list[Axis] = []
    while items and all(issubclass(each, LISTS) for each in types):
        axes.append(_lengths(items))
        items = list(chain.from_iterable(items))
        types = set(map(type, items))
    if not items:
        return NestedLists(count, None)
    if not axes and not all(issubclass(each, (*STRINGS, int, float, np.generic)) for each in types):
        return _from_arrays(rows)
    flat, shape = flattened_items(items, (len(items),))
    return NestedLists(count, _joined(flat), [*axes, *shape[1:]])


def _from_arrays(rows: list[Any]) -> NestedLists:
    """Rows of which some are arrays or tensors."""
    # pandas holds an empty list as an array of objects, which would pass for one of strings.
    found = [None if _is_untyped(row) else flattened(row) for row in rows]
    if None in found:
        is_present = np.array([each is not None for each in found])
        typed = [row for row, each in zip(rows, found, strict=True) if each]
        return _from_rows(typed).take(places_of(is_present))
    flats, shapes = zip(*filter(None, found), strict=True)
    if len(set(map(len, shapes))) > 1:
        raise Refusal("has rows with different numbers of axes", "Reshape them alike")
    filled = [flat for flat in flats if len(flat)] or flats[:1]
    require_one_dtype({getattr(flat, "dtype", "strings") for flat in filled})
    if isinstance(filled[0], np.ndarray):
        values = _joined(np.concatenate(filled))
    else:
        kind = Text if all(isinstance(flat, EncodedText) for flat in filled) else Strings
        values = kind.of(list(chain.from_iterable(filled)))
    sizes = ints(shapes).reshape(len(rows), -1)
    axes: list[Axis] = [
        int(own[0]) if (own == own[0]).all() else np.repeat(own, sizes[:, :axis].prod(axis=1))
        for axis, own in enumerate(sizes.T)
    ]
    return NestedLists(len(rows), values, axes)


def _is_untyped(row: Any) -> bool:
    return isinstance(row, np.ndarray) and row.dtype.kind == "O" and not row.size


def _joined(flat: Flat) -> NDArray[Any] | Strings:
    if isinstance(flat, np.ndarray):
        return flat
    return (Text if isinstance(flat, EncodedText) else Strings).of(flat)


def _lengths(items: list[Any]) -> Ints:
    return np.fromiter(map(len, items), np.int64, len(items))
