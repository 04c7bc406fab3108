"""A list of records that DataLoader can collate without ever building them."""

from __future__ import annotations

import sys
from collections import UserList
from typing import Any

from torch.utils.data import get_worker_info
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from .._core.features import Selection
from .._pipeline.decoding import Rows
from .ipc.transport import parcel
from .tensors import to_tensors


def is_stackable(selection: Selection) -> bool:
    """Whether each feature has a fixed shape."""
    return isinstance(selection, dict) and not any(
        each.sequence or None in each.shape for each in selection.values()
    )


class LazyRecords(UserList[Any]):
    """Splitting columns into records and stacking them again would cost more than reading them.

    torch's `collate` chooses a function by the type of the first record, so it alone is shown a
    stand-in. Anything else that looks gets the real records, which it may then change.
    """

    _rows: Rows | None = None
    _size = 0

    @classmethod
    def of(cls, rows: Rows, size: int) -> LazyRecords:
        records = cls.__new__(cls)
        records._rows, records._size = rows, size
        return records

    def __getattr__(self, name: str) -> Any:
        if name != "data" or self._rows is None:
            raise AttributeError(name)
        self.data, self._rows = self._rows.records(), None
        return self.data

    def __getitem__(self, index: Any) -> Any:
        caller = sys._getframe(1)
        is_collating = self._rows is not None and caller.f_code is collate.__code__
        if is_collating and caller.f_locals.get("collate_fn_map") is default_collate_fn_map:
            return _StandIn()
        return self.data[index]

    def __copy__(self) -> LazyRecords:
        return LazyRecords(self.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.data,)


class _StandIn:
    pass


def _collate_columns(records: LazyRecords, *, collate_fn_map: Any = None) -> Any:
    assert records._rows is not None
    batch = to_tensors(records._rows.batches([0, records._size])[0])
    return parcel(batch) if get_worker_info() else batch


default_collate_fn_map[_StandIn] = _collate_columns
