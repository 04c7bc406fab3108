"""Which rows are at fault when a user's function raises one of this package's errors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._core.errors import CorruptRecordError, Fault, FeatureError, TFRecordError, problem_of
from ..._core.features import VALID
from ..._core.ragged import Ragged
from .. import columns

_ATTRIBUTE = "_culprits"


class _Culprits(NamedTuple):
    """Of the batch that a function passed on, which need not be the one that it got."""

    faults: dict[int, Fault]
    # For each row, a byte string that it holds, if any.
    strings: list[bytes | None]


def with_culprits(
    error: TFRecordError, faults: dict[int, Fault], strings: list[bytes | None]
) -> TFRecordError:
    """Lets a stream find the failed rows of a batch, if the error passes out of its function."""
    kept = [each if row in faults else None for row, each in enumerate(strings)]
    setattr(error, _ATTRIBUTE, _Culprits(faults, kept))
    return error


def fault_of(error: Exception, step: str) -> Fault | None:
    """For a function on a single row. None if the error is not about the row."""
    if culprits := getattr(error, _ATTRIBUTE, None):
        return min(_Culprits(*culprits).faults.values(), key=lambda fault: fault.skippable)
    for kind in CorruptRecordError, FeatureError:
        if isinstance(error, kind):
            cause = f"{step} raised: {problem_of(error).rstrip('.')}"
            return Fault(kind, cause, error.remedy or ())
    return None


def faults_in(error: Exception, batch: Any, rows: int) -> dict[int, Fault]:
    """For a batched function that got this batch. Empty if its rows cannot be told."""
    if not (culprits := getattr(error, _ATTRIBUTE, None)):
        return {}
    holders, found = defaultdict[int, list[int]](list), dict[int, Fault]()
    for column in filter(_holds_strings, _columns_of(batch)):
        for row in range(rows) if len(column) == rows else ():
            for each in _strings_in(column[row]):
                holders[id(each)].append(row)
    for row, fault in culprits.faults.items():
        own = holders[id(culprits.strings[row])]
        # Bytes that the function made itself say nothing against its having kept the order.
        if len(culprits.strings) == rows and (row in own or not own):
            own = [row]
        found |= dict.fromkeys(own, fault)
    return found


def spare_copy(batch: Any, rows: int) -> dict[str, Any] | None:
    """To call a function again with, since it may change its batch. None without any strings."""
    if not isinstance(batch, dict) or not any(map(_holds_strings, _columns_of(batch))):
        return None
    values = {name: column for name, column in columns.to_numpy(batch).items() if name != VALID}
    for column in _columns_of(values):
        is_array = getattr(column, "ndim", 0) > 0
        if not (is_array or isinstance(column, list | tuple | Ragged)) or len(column) != rows:
            return None
    return columns.take(values, np.arange(rows))  # type: ignore[no-any-return]


def _columns_of(batch: Any) -> Iterator[Any]:
    if isinstance(batch, Mapping):
        for column in batch.values():
            yield from _columns_of(column)
    else:
        yield batch


def _holds_strings(column: Any) -> bool:
    return next(_strings_in(column), None) is not None


def _strings_in(value: Any) -> Iterator[bytes]:
    if isinstance(value, bytes):
        yield value
    elif isinstance(value, Ragged):
        yield from _strings_in(value.values)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _strings_in(each)
