"""A list of records that DataLoader can collate without ever building them."""

from __future__ import annotations

import copy
from collections import UserList
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.utils.data import get_worker_info

from .._core.features import Selection
from .._core.ragged import StringList
from .._pipeline.tables.base import Table
from .internals import collate_with, collation_table, register_collation
from .ipc.transport import parcel
from .tensors import to_tensors


def is_stackable(selection: Selection) -> bool:
    """Whether each feature has a fixed shape."""
    return isinstance(selection, dict) and not any(
        each.sequence or None in each.shape for each in selection.values()
    )


class _FirstRecord(dict[str, Any]):
    """An ordinary record, of a type that sends torch's collation to `_collate`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class LazyRecords(UserList[Any]):
    """Splitting columns into records and stacking them again would cost more than reading them.

    torch chooses a collate function by the type of the first record, so only that one is built,
    until something looks at the others.
    """

    _table: Table | None = None
    _first: _FirstRecord | None = None

    @classmethod
    def of(cls, table: Table) -> LazyRecords:
        records = cls.__new__(cls)
        records._table = table
        return records

    def __getattr__(self, name: str) -> Any:
        if name != "data" or self._table is None:
            raise AttributeError(name)
        self.data, self._table = self._table.records(), None
        if self._first is not None:
            self.data[0] = self._first
        return self.data

    def __getitem__(self, index: Any) -> Any:
        if self._table is None or type(index) is not int or index:
            return self.data[index]
        if self._first is None:
            self._as_built = {name: _first_of(each) for name, each in self._table.columns().items()}
            self._first = _FirstRecord(self._as_built)
        return self._first

    def __copy__(self) -> LazyRecords:
        return LazyRecords(self.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.data,)

    def untouched_columns(self) -> Any:
        """None if a record may have been changed."""
        if self._table is None or self._first is None or list(self._first) != list(self._as_built):
            return None
        columns = self._table.columns()
        for name, value in self._first.items():
            if value is not self._as_built[name] or not _equals(value, columns[name]):
                return None
        return columns


def _first_of(column: Any) -> Any:
    value = column[0]
    if isinstance(value, np.ndarray):
        return value.copy()
    return StringList(copy.deepcopy(value)) if isinstance(value, list) else value


def _equals(value: Any, column: Any) -> bool:
    if isinstance(value, np.ndarray):
        return (value.shape, value.tobytes()) == (column.shape[1:], column[0].tobytes())
    return not isinstance(value, list) or value == column[0]


def _collate(records: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    is_default = collate_fn_map is collation_table()
    if is_default and isinstance(records, LazyRecords) and (columns := records.untouched_columns()):
        batch = to_tensors(columns)
        return parcel(batch) if get_worker_info() else batch
    return collate_with(collate_fn_map, [dict(records[0]), *records[1:]])


register_collation({_FirstRecord: _collate})
