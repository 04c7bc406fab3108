"""Turns NumPy batches into tensors, and collates records, variable-length ones included."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import default_collate

from .._codec import codec
from .._core.errors import ConfigError, add_note
from .._core.ragged import Ragged, StringList, VariableArray, VariableList, convert, join_rows
from .._pipeline.pipeline import Pipeline
from .._pipeline.record_pipeline import RecordPipeline
from .._pipeline.rows import Tensors
from .internals import register_collation
from .ipc import segments, transport
from .views import slicer


def to_tensors(batch: Any) -> Any:
    """Without a copy."""
    if not isinstance(batch, dict):
        return batch
    wrap = torch.from_numpy if set(map(type, batch.values())) == {np.ndarray} else _tensors
    return dict(zip(batch, map(wrap, batch.values()), strict=True))


def for_sending(pipeline: Pipeline[Any]) -> Pipeline[Any] | None:
    """The same for a worker in which nothing looks at a batch. None if a step would.

    Its batches get their tensors and bytes objects when they arrive.
    """
    size = pipeline.batch_size
    is_plain = isinstance(pipeline, RecordPipeline) and size and len(pipeline.steps) == 1
    if not is_plain or pipeline.options.last_batch == "pad":
        return None

    def room(rows: int, needed: int) -> NDArray[np.uint8] | None:
        """A segment holds one batch."""
        return segments.take(needed) if size and rows <= size else None

    return replace(pipeline, tensors=TORCH._replace(slicer=transport.slicer, room=room))


def collate(records: Sequence[Any], name: object = None) -> Any:
    """Like default_collate, which would transpose lists of byte strings."""
    first = records[0]
    if type(first) is dict:
        if (columns := codec().to_columns(list(records))) is not None:
            return {
                key: collate(each, key) if type(each) is list else torch.from_numpy(each)
                for key, each in columns.items()
            }
        return {key: collate(_column(records, key), key) for key in first}
    if type(first) is np.ndarray:
        return _stack(records, name)
    if isinstance(first, VariableArray | VariableList):
        return _collate_variable(records, name=name)
    if isinstance(first, StringList):
        return _collate_strings(records)
    if _holds_only_strings(first):
        return list(records)
    if type(first) in (tuple, list) and len(set(map(len, records))) == 1:
        return [collate(column, name) for column in zip(*records, strict=True)]
    if isinstance(first, torch.Tensor):
        _require_one_shape(records, name)
    return default_collate(list(records))


def _column(records: Sequence[Any], key: object) -> list[Any]:
    try:
        return [record[key] for record in records]
    except KeyError as error:
        add_note(error, "Some rows of a batch lack this feature. Return the same for every row.")
        raise


def _holds_only_strings(value: Any) -> bool:
    is_list = type(value) is list and bool(value)
    return all(map(_holds_only_strings, value)) if is_list else isinstance(value, bytes)


def _require_one_shape(rows: Sequence[Any], name: object) -> None:
    if len(shapes := {tuple(np.shape(row)) for row in rows}) > 1:
        feature, argument = ("", "...") if name is None else (f" for {name!r}", repr(name))
        raise ConfigError(
            f"A function returned arrays of different shapes{feature}, such as {shapes.pop()} and "
            f"{shapes.pop()}",
            remedy=(
                f"To batch them as a Ragged, run it with stream.map(..., ragged={argument}). "
                "Otherwise give them one shape, or work on a Ragged in batch_transform"
            ),
        )


def _stack(rows: Sequence[Any], name: object) -> Any:
    _require_one_shape(rows, name)
    return default_collate([np.asarray(row) for row in rows])


def _tensors(column: Any) -> Any:
    if isinstance(column, np.ndarray):
        return torch.from_numpy(column)
    return convert(column, _tensors) if isinstance(column, Ragged) else to_tensors(column)


def _collate_variable(
    rows: Sequence[Any], *, collate_fn_map: Any = None, name: object = None
) -> Any:
    if np.ndarray in map(type, rows):  # A transform cut or padded the others to this length.
        return _stack(rows, name)
    return _tensors(join_rows(rows))


def _collate_strings(rows: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    return list(map(list, rows))


def _collate_uint64(rows: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    """torch makes a tensor of a uint64 array, but not of a list of such numbers."""
    return torch.from_numpy(np.array(rows))


def _refuse_batches(rows: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    raise ValueError(
        "The stream already makes batches, and DataLoader is batching them again. "
        "Pass DataLoader(stream, batch_size=None), or use tfs.StreamLoader(stream)."
    )


TORCH = Tensors(to_tensors, collate, torch.from_numpy, slicer)
register_collation(
    {
        VariableArray: _collate_variable,
        VariableList: _collate_variable,
        StringList: _collate_strings,
        np.uint64: _collate_uint64,
        Ragged: _refuse_batches,
    }
)
