"""Operations on one feature of many rows: an array, a list, a `Ragged`, or a dict of those."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, pairwise
from operator import itemgetter
from typing import Any

import numpy as np

from .._codec import codec
from .._core.arrays import Ints, bounds_of
from .._core.ragged import Ragged, StringList, VariableArray, VariableList, concatenated, convert
from .copies import with_own_lists
from .misfit import Path, require_one_shape, require_one_type, require_same_keys, unbatchable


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


def bytes_in(value: Any) -> int:
    """Roughly. A list's entries are taken to be like its first."""
    if (size := getattr(value, "nbytes", None)) is not None:
        return int(size)
    if isinstance(value, Ragged):
        return bytes_in(value.values)
    if isinstance(value, Mapping):
        return sum(map(bytes_in, value.values()))
    if isinstance(value, tuple):
        return sum(map(bytes_in, value))
    if isinstance(value, list):
        return len(value) and len(value) * bytes_in(value[0])
    return sys.getsizeof(value)


def length(column: Any) -> int:
    return length(next(iter(column.values()), ())) if isinstance(column, dict) else len(column)


def join(parts: Sequence[Any], path: Path = (), is_ragged: bool = False) -> Any:
    """Raises Misfit, whose row is the number of a part."""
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


def interleave(parts: Sequence[Any], places: Sequence[Ints], path: Path = ()) -> Any:
    """Puts the rows of each part at its places. Raises Misfit, as `join` does."""
    first = parts[0]
    if isinstance(first, dict):
        require_same_keys(parts, path)
        return {n: interleave([part[n] for part in parts], places, (*path, n)) for n in first}
    if not all(
        _is_flat(p) and (p.dtype, p.shape[1:]) == (first.dtype, first.shape[1:]) for p in parts
    ):
        joined, order = join(parts, path), np.argsort(np.concatenate(places))
        return pick(joined, order.tolist()) if type(joined) is list else take(joined, order)
    width = first.nbytes // len(first)
    spans = np.full((sum(map(len, places)), 3), width)
    for number, own in enumerate(places):
        spans[own, 0], spans[own, 1] = number, np.arange(len(own)) * width
    joined = codec().concatenate([part.reshape(-1).view(np.uint8) for part in parts], spans)
    return joined.view(first.dtype).reshape(-1, *first.shape[1:])


def split(column: Any) -> list[Any]:
    """Each row's value, as a record holds it. It shares no memory with another's."""
    if isinstance(column, dict):
        cells = {name: v if type(v) is np.ndarray else split(v) for name, v in column.items()}
        return codec().to_records(cells)
    if isinstance(column, Ragged):
        return _split_ragged(column)
    if isinstance(column, np.ndarray) and column.ndim > 1:
        return [row.copy(order="K") for row in column]
    return [StringList(row) if type(row) is list else row for row in column]


def _split_ragged(column: Ragged) -> list[Any]:
    values, edges = column.values, pairwise(column.offsets.tolist())
    if isinstance(values, np.ndarray):
        return [values[start:stop].copy().view(VariableArray) for start, stop in edges]
    steps = _split_ragged(values) if isinstance(values, Ragged) else list(values)
    rows = [VariableList(steps[start:stop]) for start, stop in edges]
    if isinstance(values, Ragged):
        (blank,) = _split_ragged(Ragged(values.values[:0], bounds_of([0])))
        for row in rows:
            row.blank = blank
    return rows
