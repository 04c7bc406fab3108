"""Makes each feature of a function's result dense or ragged, by its name."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..._core.arrays import ints
from ..._core.casts import array_of, common_dtype, with_usual_dtype
from ..._core.checks import Names, names_in
from ..._core.errors import Refusal
from ..._core.ragged import (
    Ragged,
    StringList,
    VariableArray,
    VariableList,
    as_variable,
    depth_of,
    join_rows,
)
from .. import columns
from ..copies import IMMUTABLE
from ..misfit import Path, require_one_shape, require_unmasked, unbatchable

# Most records hold nothing else, which is quick to see.
_LEAVES = IMMUTABLE | {np.ndarray}


def checked_kinds(ragged: Names, dense: Names) -> dict[str, Any]:
    found = {"ragged": names_in("ragged", ragged), "dense": names_in("dense", dense)}
    if both := set(found["ragged"]) & set(found["dense"]):
        raise ValueError(f"{both.pop()!r} is named in both ragged and dense. Choose one.")
    return found


def depths_after(record: Any, ragged: Iterable[str], dense: Iterable[str]) -> dict[str, int]:
    """The ragged levels of each name, in the results of a function that gets such records."""
    depths = dict.fromkeys(ragged, 1)
    if isinstance(record, (dict, Mapping)) and not _LEAVES.issuperset(map(type, record.values())):
        for name, value in record.items():
            if type(value) not in _LEAVES and (depth := depth_of(value)):
                depths[name] = depth
    for name in dense:
        depths.pop(name, None)
    return depths


def shape_record(result: Any, depths: Mapping[str, int], named: Iterable[str]) -> Any:
    """Marks the ragged values for collation, and unmarks the others."""
    if result is None:
        raise Refusal("the function returned None", "Return the row; filter() drops rows")
    if named:
        _require(result, named)
    if type(result) is not dict and not isinstance(result, Mapping):
        return _dense(result, ())
    record = dict(result)
    if not _LEAVES.issuperset(map(type, record.values())):
        for name, value in record.items():
            if type(value) not in _LEAVES and name not in depths:
                is_ragged = isinstance(value, Ragged)
                record[name] = as_variable(value, 1) if is_ragged else _dense(value, (name,))
    for name, depth in depths.items() if depths else ():
        if name in record:
            record[name] = _ragged_value(name, record[name], depth)
    return record


def shape_batch(result: Any, ragged: Iterable[str], dense: Iterable[str]) -> dict[str, Any]:
    """The named columns in their kinds. The function has said what the others are."""
    _require(result, [*ragged, *dense])
    shaped = {}
    for name in ragged:
        column = columns.to_numpy(result[name])
        shaped[name] = batch_column(name, column if isinstance(column, Ragged) else list(column), 1)
    return shaped | {name: dense_column(name, columns.to_numpy(result[name])) for name in dense}


def batch_column(name: str, column: Any, depth: int) -> Any:
    """An array or a Ragged shows its kind. A list of rows has the `depth` that its name had."""
    if isinstance(column, Ragged):
        return _with_numbers_or_lists(column, (name,))
    if depth and isinstance(column, list | tuple):
        rows = [_ragged_value(name, row, depth) for row in column]
        try:
            return join_rows(rows)
        except ValueError as error:
            raise unbatchable((name,), error) from None
    return dense_column(name, column)


def depth_of_column(column: Any) -> int:
    return 1 + depth_of_column(column.values) if isinstance(column, Ragged) else 0


def dense_column(name: str, column: Any) -> Any:
    """An array, if the column holds numbers."""
    if not isinstance(column, Ragged | list | tuple):
        return _with_numbers_or_lists(column, (name,))
    listed = columns.split(column) if isinstance(column, Ragged) else map(columns.to_numpy, column)
    rows = [_dense(row, (name,)) for row in listed]
    if not rows or not isinstance(rows[0], np.ndarray | numbers.Number | np.bool_):
        return [list(row) if isinstance(row, StringList) else row for row in rows]
    require_one_shape(list(map(np.shape, rows)), (name,))
    arrays = [row for row in rows if hasattr(row, "dtype")]
    try:
        literals = [row for row in rows if not hasattr(row, "dtype")]
        stacked = np.array(rows, common_dtype(arrays, literals)) if arrays else array_of(rows)
    except (TypeError, ValueError) as error:
        raise unbatchable((name,), error) from None
    return _with_numbers_or_lists(stacked, (name,))


def _with_numbers_or_lists(column: Any, path: Path) -> Any:
    """Each array in it can become a tensor."""
    if isinstance(column, dict):
        return {name: _with_numbers_or_lists(each, (*path, name)) for name, each in column.items()}
    if isinstance(column, Ragged):
        return Ragged(_with_numbers_or_lists(column.values, path), column.offsets)
    if not isinstance(column, np.ndarray):
        return column
    require_unmasked(column, path)
    if column.dtype.char in "gG":
        raise unbatchable(path, f"a tensor cannot hold {column.dtype}")
    return with_usual_dtype(column) if column.dtype.kind in "biufc" else column.tolist()


def _require(result: Any, names: Iterable[str]) -> None:
    for name in names:
        if not isinstance(result, Mapping) or name not in result:
            found = list(result) if isinstance(result, Mapping) else f"a {type(result).__name__}"
            raise Refusal(
                f"ragged or dense names {name!r}, but the function returned {found}",
                "Correct the name",
            )


def _ragged_value(name: str, value: Any, depth: int) -> Any:
    try:
        return as_variable(value, depth)
    except (TypeError, ValueError) as error:
        raise Refusal(
            f"the ragged feature {name!r} cannot be read as a row of values ({error})",
            f"Return an array or, for several levels, a tfs.Ragged, or pass dense={name!r}",
        ) from None


def _dense(value: Any, path: Path) -> Any:
    if isinstance(value, VariableArray):
        return np.asarray(value)
    if type(value) is dict:
        return {name: _dense(each, (*path, name)) for name, each in value.items()}
    if type(value) is tuple:
        return tuple(_dense(each, path) for each in value)
    if not isinstance(value, list):
        return value
    leaf: Any = value
    while isinstance(leaf, list) and leaf:
        leaf = leaf[0]
    if isinstance(leaf, bytes | str):
        return StringList(value)
    if not value:
        return StringList() if isinstance(value, VariableList | StringList) else ints([])
    # DataLoader's collation would transpose a list.
    if isinstance(leaf, numbers.Number | np.ndarray | np.bool_):
        try:
            if (array := array_of(value)).dtype.kind in "biufc":
                return array
        except ValueError as error:
            if all(isinstance(each, numbers.Number) for each in value):
                raise unbatchable(path, error) from None
    return [_dense(each, path) for each in value]
