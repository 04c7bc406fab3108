"""Operations on one feature of many rows: an array, a list, a `Ragged`, or a dict of those."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from .._codec import codec
from .._codec.strings import Strings
from .._core.arrays import Ints, bounds_of, ints
from .._core.ragged import (
    Ragged,
    StringList,
    VariableArray,
    VariableList,
    as_variable,
    concatenated,
    convert,
)
from .copies import with_own_lists
from .misfit import Path, require_one_shape, require_one_type, require_same_keys, unbatchable

# From this many bytes on, copying each row to its place beats joining the rows and sorting them.
_WIDE_ROW = 256
# What Python needs for an object, beside its content.
_NUMBER_BYTES, _STRING_BYTES, _ARRAY_BYTES, _DICT_BYTES = 32, 48, 128, 256
# Where a size decides more than how far to read ahead, it is judged by so many entries.
SAMPLES = 16


class Shapes(NamedTuple):
    """Of a feature whose arrays vary along an inner axis. Its Ragged does not keep them whole."""

    declared: Sequence[int | None]
    # A column like the feature's, with each array's shape in place of the array.
    found: Any


def to_numpy(column: Any) -> Any:
    """Views tensors as arrays. One that NumPy cannot view, such as bfloat16, stays a tensor."""
    if isinstance(column, (np.ndarray, list)):
        return column
    if isinstance(column, Ragged):
        return convert(column, to_numpy)
    if isinstance(column, Mapping):
        return {name: to_numpy(each) for name, each in column.items()}
    if hasattr(column, "numpy"):
        with contextlib.suppress(TypeError, RuntimeError):
            return column.numpy()
    return column


def take(column: Any, rows: Ints) -> Any:
    if isinstance(column, dict):
        return {name: take(each, rows) for name, each in column.items()}
    if isinstance(column, list | tuple):
        return with_own_lists(pick(column, rows.tolist()))
    if isinstance(column, Ragged) and _is_flat(column.values):
        values, starts = column.values, column.offsets[rows]
        lengths = column.offsets[rows + 1] - starts
        spans = np.column_stack([0 * starts, starts, lengths]) * (values.nbytes // len(values))
        taken = codec().concatenate([values.reshape(-1).view(np.uint8)], spans)
        return Ragged(taken.view(values.dtype).reshape(-1, *values.shape[1:]), bounds_of(lengths))
    return with_own_lists(column[rows]) if type(column) is Ragged else column[rows]


def pick(values: Sequence[Any], rows: list[int]) -> list[Any]:
    return list(itemgetter(*rows)(values)) if len(rows) > 1 else [values[row] for row in rows]


def _is_flat(values: Any) -> bool:
    is_numbers = isinstance(values, np.ndarray) and values.dtype.kind in "biufc"
    return is_numbers and values.size > 0 and values.flags.c_contiguous


def are_arrays(values: Any) -> bool:
    return type(values) is dict and set(map(type, values.values())) == {np.ndarray}


def cut(column: Any, bounds: list[int]) -> Iterator[Any]:
    """The rows between each bound and the next, as views."""
    parts = [slice(start, stop) for start, stop in pairwise(bounds)]
    if not isinstance(column, dict):
        return map(column.__getitem__, parts)
    each = [
        cut(inner, bounds) if type(inner) is dict else map(inner.__getitem__, parts)
        for inner in column.values()
    ]
    return (dict(zip(column, part, strict=True)) for part in zip(*each, strict=True))


def bytes_in(value: Any, samples: int = 1) -> int:
    """Roughly, judging a list by so many of its entries.

    It decides where chunks end, so it is the same on any Python and with either backend.
    """
    if isinstance(value, bytes | str):
        return _STRING_BYTES + len(value)
    if type(value) is Strings:
        return _STRING_BYTES * (len(value.offsets) - 1) + int(value.offsets[-1] - value.offsets[0])
    if (size := getattr(value, "nbytes", None)) is not None and isinstance(size, int):
        return int(size) + (_ARRAY_BYTES if getattr(value, "ndim", 0) else _NUMBER_BYTES)
    if isinstance(value, Ragged):
        return bytes_in(value.values, samples) + 8 * len(value)
    if isinstance(value, list | tuple):
        # The other backend gives `Strings` in place of these.
        if samples > 1 and value and set(map(type, value)) == {bytes}:
            return _STRING_BYTES * len(value) + sum(map(len, value))
        if samples > 1 and value and set(map(type, value)) == {list}:
            return bytes_in(list(chain.from_iterable(value)), samples)
        step = -(-len(value) // samples) if isinstance(value, list) else 1
        sizes = [bytes_in(each, samples) for each in value[:: step or 1]]
        return sum(sizes) * len(value) // max(1, len(sizes))
    if isinstance(value, Mapping):
        return _DICT_BYTES + sum(bytes_in(each, samples) for each in value.values())
    if hasattr(value, "getbands"):  # An image of Pillow's.
        return int(4 * value.width * value.height)
    # Of another object only the arrays and strings count, since the rest may be shared.
    names = (*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ()))
    parts = (getattr(value, name, None) for name in names)
    own = (each for each in parts if isinstance(each, bytes | str) or hasattr(each, "nbytes"))
    return _NUMBER_BYTES + sum(map(bytes_in, own))


def length(column: Any) -> int:
    return length(next(iter(column.values()), ())) if isinstance(column, dict) else len(column)


def flat_rows(column: Any) -> tuple[Any, Ints] | None:
    """The entries of all its rows as one column, and the rows' bounds. None for single values."""
    if isinstance(column, Ragged):
        return column.values, ints(column.offsets)
    if not has_axis(column[0]):
        return None
    if isinstance(column, list | tuple):
        return list(chain.from_iterable(column)), bounds_of(list(map(len, column)))
    rows, size, *rest = column.shape
    return column.reshape(rows * size, *rest), np.arange(rows + 1) * size


def has_axis(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def join(parts: Sequence[Any], path: Path = (), is_ragged: bool = False) -> Any:
    """Raises a Refusal, whose row is the number of a part."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if isinstance(first, dict):
        require_same_keys(parts, path)
        return {name: join([part[name] for part in parts], (*path, name)) for name in first}
    if isinstance(first, list | tuple) and all(isinstance(p, list | tuple) for p in parts):
        return list(chain.from_iterable(parts))
    if len(set(map(type, parts))) > 1 and not all(isinstance(p, np.ndarray) for p in parts):
        require_one_type(parts, path)
    if isinstance(first, Ragged):
        lengths = np.concatenate([part.lengths for part in parts])
        # Rows that are all empty may not know their type.
        blank = next((part.values for part in parts if len(part.values)), first.values)[:0]
        values = [part.values if len(part.values) else blank for part in parts]
        return Ragged(join(values, path, is_ragged=True), bounds_of(lengths))
    require_one_shape([tuple(part.shape[1:]) for part in parts], path, is_ragged)
    if isinstance(first, np.ndarray):
        try:
            return concatenated(parts)
        except ValueError as error:
            raise unbatchable(path, error) from None
    joined = first.new_empty((sum(map(len, parts)), *first.shape[1:]))
    for part, start in zip(parts, bounds_of(list(map(len, parts))).tolist(), strict=False):
        joined[start : start + len(part)] = part
    return joined


def interleave(parts: Sequence[Any], order: Ints, path: Path = ()) -> Any:
    """`join`, with the rows that `order` names, each once."""
    first = parts[0]
    if isinstance(first, dict):
        require_same_keys(parts, path)
        return {n: interleave([part[n] for part in parts], order, (*path, n)) for n in first}
    width = first.nbytes // len(first) if _is_flat(first) else 0
    if width < _WIDE_ROW or not all(
        _is_flat(p) and (p.dtype, p.shape[1:]) == (first.dtype, first.shape[1:]) for p in parts
    ):
        joined = join(parts, path)
        return pick(joined, order.tolist()) if type(joined) is list else take(joined, order)
    bounds = bounds_of(list(map(len, parts)))
    owners = bounds.searchsorted(order, side="right") - 1
    spans = np.column_stack([owners, (order - bounds[owners]) * width, np.full(len(order), width)])
    joined = codec().concatenate([part.reshape(-1).view(np.uint8) for part in parts], spans)
    return joined.view(first.dtype).reshape(-1, *first.shape[1:])


def split(column: Any, shapes: Mapping[str, Shapes] | None = None) -> list[Any]:
    """Each row's value, as a record holds it. It shares no memory with another's."""
    if isinstance(column, dict):
        cells = {n: _split_ragged(column[n], own)[:-1] for n, own in (shapes or {}).items()}
        return codec().to_records(
            {n: v if type(v) is np.ndarray else cells.get(n) or split(v) for n, v in column.items()}
        )
    if isinstance(column, Ragged):
        return _split_ragged(column, None)[:-1]
    if isinstance(column, np.ndarray) and column.ndim > 1:
        return [row.copy(order="K") for row in column]
    return [StringList(row) if type(row) is list else row for row in column]


def _split_ragged(column: Ragged, shapes: Shapes | None) -> list[Any]:
    """After the rows comes an empty one, which shows their type even if there are none."""
    if shapes and not isinstance(shapes.found, Ragged):
        return _arrays(column, shapes)
    values, edges = column.values, pairwise([*column.offsets.tolist(), 0])
    if isinstance(values, np.ndarray):
        return [values[start:stop].copy().view(VariableArray) for start, stop in edges]
    if not isinstance(values, Ragged):
        return [VariableList(values[start:stop]) for start, stop in edges]
    steps = _split_ragged(values, shapes and shapes._replace(found=shapes.found.values))
    rows = [VariableList(steps[start:stop]) for start, stop in edges]
    for row in rows:
        row.blank = steps[-1]
    return rows


def _arrays(values: Any, shapes: Shapes) -> list[Any]:
    depth = 0
    while isinstance(values, Ragged):
        values, depth = values.values, depth + 1
    flat, found = values.reshape(-1), [*shapes.found.tolist(), [n or 0 for n in shapes.declared]]
    edges = pairwise([*bounds_of(shapes.found.prod(axis=1)).tolist(), 0])
    return [
        as_variable(flat[start:stop].reshape(shape).copy(), depth)
        for (start, stop), shape in zip(edges, found, strict=True)
    ]
