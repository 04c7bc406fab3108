"""Makes one batch of records, variable-length ones included.

torch's own collation goes by the first record. It drops the keys which that one lacks, and in a
worker it casts the other records to that one's dtype.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from .._codec import codec
from .._core.casts import common_dtype, with_usual_dtype
from .._core.errors import ConfigError, Refusal
from .._core.ragged import Ragged, StringList, VariableArray, VariableList, convert, join_rows
from .._pipeline.columns import to_numpy
from .._pipeline.copies import copied, with_own_lists
from .._pipeline.misfit import (
    Path,
    error_in,
    require_alike,
    require_one_shape,
    require_one_type,
    require_same_keys,
    require_unmasked,
    unbatchable,
)
from .internals import collation_table, register_collation

_LITERALS = frozenset([bool, int, float])
_NUMBERS = (int, float, np.number, np.bool_, np.ndarray, torch.Tensor)


def collate(rows: Sequence[Any], path: Path = (), *, transposes: bool = False) -> Any:
    """Raises a Refusal. With `transposes`, it treats plain lists of byte strings as torch does."""
    try:
        return _collate(rows, path, transposes)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise unbatchable(path, error) from error


def collate_for_loader(rows: Sequence[Any]) -> Any:
    """For a DataLoader that batches records itself. Their steps and files are unknown there."""
    try:
        return collate(rows, transposes=True)
    except Refusal as refusal:
        raise error_in(refusal, f"row {refusal.row} of a DataLoader's batch") from None


def _collate(rows: Sequence[Any], path: Path, transposes: bool) -> Any:
    first = rows[0]
    if type(first) is dict:
        return _of_dicts(rows, path, transposes)
    if isinstance(first, VariableArray | VariableList):
        return _of_variable(rows, path)
    if isinstance(first, StringList):
        return _of_strings(rows, path)
    if isinstance(first, bytes | str):
        return list(rows)
    if not transposes and _holds_only_strings(first):
        return copied(list(rows))
    if isinstance(first, Ragged) or first is None:
        raise unbatchable(path, f"it is {'None' if first is None else 'a Ragged'}")
    if isinstance(first, _NUMBERS):
        return _stack(rows, path)
    if type(first) not in (collation_table() or ()):
        if isinstance(first, Mapping):
            require_same_keys(rows, path)
            return _in_type_of(first, _of_dicts(list(map(dict, rows)), path, transposes))
        if type(first) is list or isinstance(first, tuple):
            return _of_tuples(rows, path, transposes)
    return default_collate(list(rows))


def _of_dicts(rows: Sequence[Any], path: Path, transposes: bool) -> dict[Any, Any]:
    columns = codec().to_columns(list(rows))
    if columns is None or sum(map(len, rows)) != len(rows) * len(columns):
        require_same_keys(rows, path)
        columns = {key: [row[key] for row in rows] for key in rows[0]}
    return {
        key: collate(each, (*path, key), transposes=transposes)
        if type(each) is list
        else torch.from_numpy(with_usual_dtype(each))
        for key, each in columns.items()
    }


def _in_type_of(mapping: Any, batch: dict[Any, Any]) -> Any:
    if not isinstance(mapping, MutableMapping):
        return batch
    other = copy.copy(mapping)
    for key, column in batch.items():
        other[key] = column
    return other


def _of_tuples(rows: Sequence[Any], path: Path, transposes: bool) -> Any:
    if not all(isinstance(row, list | tuple) for row in rows):
        require_one_type(rows, path)
    require_alike(list(map(len, rows)), path, "length", "Give it one length in all rows")
    columns = enumerate(zip(*rows, strict=True))
    batch = [collate(each, (*path, n), transposes=transposes) for n, each in columns]
    return getattr(type(rows[0]), "_make", list)(batch)


def _stack(rows: Sequence[Any], path: Path) -> torch.Tensor:
    types = set(map(type, rows))
    if len(types) == 1 and types <= _LITERALS and (array := np.array(rows)).dtype == types.pop():
        return torch.from_numpy(array)
    for row, value in enumerate(rows):
        if not isinstance(value, _NUMBERS):
            raise unbatchable(path, f"it is {value!r:.40}, and a number in another row", row)
        require_unmasked(value, path, row)
    require_one_shape([tuple(getattr(row, "shape", ())) for row in rows], path)
    if all(isinstance(row, torch.Tensor) and row.dtype == rows[0].dtype for row in rows):
        return torch.stack(list(rows))
    values = [each if type(each) is np.ndarray else to_numpy(each) for each in rows]
    if any(isinstance(each, torch.Tensor) for each in values):  # NumPy has no view of these.
        return torch.stack(list(map(torch.as_tensor, values)))
    arrays = [each for each in values if hasattr(each, "dtype")]
    dtype = common_dtype(arrays, [each for each in values if not hasattr(each, "dtype")])
    if dtype.kind not in "biufc" or dtype.char in "gG":
        raise unbatchable(path, f"a tensor cannot hold {dtype}")
    return torch.from_numpy(np.array(values, dtype))


def _of_variable(rows: Sequence[Any], path: Path) -> Any:
    types = set(map(type, rows))
    if np.ndarray in types:  # A transform cut or padded the others to this length.
        return _stack(rows, path)
    if type(None) in types:
        row = [each is None for each in rows].index(True)
        raise unbatchable(path, "it is a Ragged in another row, and None here", row)
    if len(types) > 1:
        require_one_type([row if len(row) else next(filter(len, rows), row) for row in rows], path)
    try:
        return convert(with_own_lists(join_rows(rows)), torch.from_numpy)
    except ValueError:
        shapes = [np.shape(row if len(row) else next(filter(len, rows))) for row in rows]
        if len({shape[1:] for shape in shapes}) > 1:
            require_one_shape(shapes, path, is_ragged=True)
        raise


def _of_strings(rows: Sequence[Any], path: Path) -> list[Any]:
    if not all(isinstance(row, list | tuple) or np.shape(row) == (0,) for row in rows):
        require_one_type(rows, path)
    return [with_own_lists(list(row)) for row in rows]


def _holds_only_strings(value: Any) -> bool:
    is_list = type(value) is list and bool(value)
    return all(map(_holds_only_strings, value)) if is_list else isinstance(value, bytes)


def _for_torch(rows: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    return collate_for_loader(rows)


def _refuse_batches(rows: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    raise ConfigError(
        "The stream already makes batches, and DataLoader is batching them again",
        remedy=("Pass DataLoader(stream, batch_size=None)", "use tfs.StreamLoader(stream)"),
    )


# torch makes a tensor of a uint64 array, but not of a list of such numbers.
register_collation(
    dict.fromkeys([VariableArray, VariableList, StringList, np.uint64], _for_torch)
    | {Ragged: _refuse_batches}
)
