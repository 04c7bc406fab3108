"""Finds the columns in whatever `write_batch` is given."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from .._core.arrays import ints
from .._core.errors import Refusal
from .._core.extras import install_command
from .._core.features import VALID
from .columns import NestedLists, from_python, places_of
from .encoder import check_key
from .values import as_array

_ARROW = ("__arrow_c_stream__", "__arrow_c_array__")


def chunks_of(table: Any) -> Iterator[dict[str, NestedLists]]:
    """The columns of consecutive rows. Those of one chunk have one length. Raises Refusal."""
    return map(_converted, _named_columns(table))


def _named_columns(table: Any) -> Iterator[Iterable[tuple[Any, Any]]]:
    if isinstance(table, Mapping):
        yield table.items()
    elif _is_pandas(table, "DataFrame"):
        # An index without a name only numbers the rows.
        names = [name for name in table.index.names if name is not None and name not in table]
        yield [*((name, table.index.get_level_values(name)) for name in names), *table.items()]
    elif isinstance(table, np.ndarray) and table.dtype.names:
        yield [(name, table[name]) for name in table.dtype.names]
    elif _speaks_arrow(table) and (found := _arrow(table).as_table(table)) is not None:
        yield from _arrow(table).chunks_of(found)
    else:
        raise Refusal(
            f"a {type(table).__name__} is no batch",
            "Pass a dict of columns, a pandas, Polars or Arrow table, or a list of payloads. "
            "Call write for each of several dicts",
            TypeError,
        )


def _converted(named: Iterable[tuple[Any, Any]]) -> dict[str, NestedLists]:
    columns: dict[str, NestedLists] = {}
    kept, lengths = None, {}
    for name, column in named:
        try:
            check_key(name)
            if name == VALID:
                mask = as_array(np.array(column) if isinstance(column, list) else column)
                kept, lengths[name] = ints(np.flatnonzero(mask)), mask.size
                continue
            parts = list(_nested(column))
        except Refusal as refusal:
            # That pyarrow is missing is no fault of the column's.
            raise (refusal if refusal.kind is ImportError else refusal.after(repr(name))) from None
        for suffix, nested in parts:
            if (key := name + suffix) in columns:
                raise Refusal(f"two columns are called {key!r}", "Rename one")
            columns[key], lengths[key] = nested, nested.rows
    if not columns:
        raise Refusal("it has no columns", "Pass at least one")
    if len(set(counts := list(lengths.values()))) > 1:
        usual = max(counts, key=counts.count)
        odd = next(key for key, count in lengths.items() if count != usual)
        raise Refusal(
            f"{odd!r} has {lengths[odd]:,} rows, but {list(lengths)[counts.index(usual)]!r} has "
            f"{usual:,}",
            "Give every column one item for each row, with None where a row has no value",
        )
    if kept is not None and len(kept) < lengths[VALID]:  # The others only pad a stream's batch.
        for nested in columns.values():
            nested.take(kept)
    return columns


def _nested(column: Any) -> Iterator[tuple[str, NestedLists]]:
    """With what it adds to the column's name, for a column that has fields."""
    if type(column) is np.ndarray:
        yield "", from_python(column)
    elif isinstance(column, Mapping):
        for field, inner in column.items():
            check_key(field)
            yield from ((f"/{field}{suffix}", nested) for suffix, nested in _nested(inner))
    elif _is_pandas(column, "Series", "Index"):
        yield from _from_pandas(column.array)
    elif _is_pandas(column, "Categorical") or hasattr(column, "__arrow_array__"):
        yield from _from_pandas(column)
    elif _speaks_arrow(column) and not _is_pandas(column, "DataFrame"):
        yield from _arrow(column).from_arrow(column)
    else:
        yield "", from_python(column)


def _from_pandas(array: Any) -> Iterator[tuple[str, NestedLists]]:
    """pandas does not need pyarrow, unless it keeps the column in Arrow's memory."""
    dtype = array.dtype
    if getattr(dtype, "storage", "") == "pyarrow":
        yield from _arrow(array).from_arrow(array)
    elif _is_pandas(array, "Categorical"):
        for suffix, nested in _nested(array.categories):
            yield suffix, nested.take(ints(array.codes))
    elif dtype.kind in "mM":
        raise Refusal(
            f"has the dtype {dtype}, which no tensor can hold",
            'Convert it with .astype("int64").astype("Int64").mask(column.isna()), or leave it out',
        )
    elif dtype.kind != "O" and dtype.na_value is not sys.modules["pandas"].NA:
        yield "", from_python(np.asarray(array))  # A NaN among floats is a value.
    elif (is_present := ~np.asarray(array.isna())).all():
        yield "", from_python(array.to_numpy(getattr(dtype, "numpy_dtype", object)))
    else:
        present = array[is_present].to_numpy(getattr(dtype, "numpy_dtype", object))
        yield "", from_python(present).take(places_of(is_present))


def _is_pandas(value: Any, *classes: str) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and any(isinstance(value, getattr(pandas, each)) for each in classes)


def _speaks_arrow(value: Any) -> bool:
    return any(hasattr(value, method) for method in _ARROW)


def _arrow(value: Any) -> ModuleType:
    try:
        from . import arrow_columns
    except ImportError as error:
        raise Refusal(
            f"a {type(value).__name__} is read through pyarrow ({error})",
            f"Run {install_command('arrow')}, or pass a dict of arrays",
            ImportError,
        ) from None
    return arrow_columns
