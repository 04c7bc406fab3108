"""Turns NumPy batches into tensors, and collates records, variable-length ones included."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

from .._core.arrays import bounds_of
from .._core.ragged import Ragged, StringList, VariableArray, VariableList


def to_tensors(batch: Any) -> Any:
    """Without a copy."""
    if not isinstance(batch, dict):
        return batch
    convert = torch.from_numpy if set(map(type, batch.values())) == {np.ndarray} else _tensors
    return dict(zip(batch, map(convert, batch.values()), strict=True))


def collate(records: Sequence[Any]) -> Any:
    """Like default_collate, which would transpose lists of byte strings."""
    first = records[0]
    if type(first) is dict:
        return {name: collate([record[name] for record in records]) for name in first}
    if type(first) is np.ndarray:
        return _stack(records)
    if _holds_only_strings(first):
        return list(records)
    if type(first) in (tuple, list) and len(set(map(len, records))) == 1:
        return [collate(column) for column in zip(*records, strict=True)]
    return default_collate(list(records))


def _holds_only_strings(value: Any) -> bool:
    is_list = type(value) is list and bool(value)
    return all(map(_holds_only_strings, value)) if is_list else isinstance(value, bytes)


def _stack(rows: Sequence[Any]) -> Any:
    if len(shapes := {np.shape(row) for row in rows}) > 1:
        raise ValueError(
            f"The transform returned arrays of different shapes, such as {shapes.pop()} and "
            f"{shapes.pop()}. Give them one shape, or work on a Ragged in batch_transform."
        )
    return default_collate([np.asarray(row) for row in rows])


def _tensors(column: Any) -> Any:
    if isinstance(column, np.ndarray):
        return torch.from_numpy(column)
    return column._map(torch.from_numpy) if isinstance(column, Ragged) else column


def _ragged(rows: Sequence[Any], depth: int) -> Ragged:
    offsets = bounds_of([len(row) for row in rows])
    if depth == 1 and isinstance(rows[0], np.ndarray):
        return Ragged(np.concatenate([np.asarray(row) for row in rows]), offsets)
    inner = [
        each for row in rows for each in (np.asarray(row) if isinstance(row, np.ndarray) else row)
    ]
    if not inner and (blank := getattr(rows[0], "blank", None)) is not None:
        return Ragged(_ragged([blank], getattr(blank, "depth", 1))[:0], offsets)
    if depth > 1:
        return Ragged(_ragged(inner, depth - 1), offsets)
    is_nested = bool(inner) and isinstance(inner[0], VariableArray | VariableList)
    return Ragged(_ragged(inner, getattr(inner[0], "depth", 1)) if is_nested else inner, offsets)


def _collate_variable(rows: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    if np.ndarray in map(type, rows):  # A transform cut or padded the others to this length.
        return _stack(rows)
    return _tensors(_ragged(rows, getattr(rows[0], "depth", 1)))


def _refuse_batches(rows: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    raise ValueError(
        "The stream already makes batches, and DataLoader is batching them again. "
        "Pass DataLoader(stream, batch_size=None), or use tfs.StreamLoader(stream)."
    )


# This map is DataLoader's documented way to teach it a type.
default_collate_fn_map[VariableArray] = default_collate_fn_map[VariableList] = _collate_variable
default_collate_fn_map[StringList] = lambda rows, collate_fn_map=None: list(map(list, rows))
default_collate_fn_map[Ragged] = _refuse_batches
