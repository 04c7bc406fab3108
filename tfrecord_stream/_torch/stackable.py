"""Records that DataLoader's own collation hands over to ours."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch.utils.data import get_worker_info

from .collation import collate_for_loader
from .internals import collation_table, register_collation
from .ipc.transport import parcel


class _Stackable(dict[Any, Any]):
    """torch chooses a collate function by the type of the first record."""


class _Boxed(tuple[Any]):
    """The same for a record that is no dict."""


def stackable(record: Any) -> Any:
    if type(record) is dict:
        return _Stackable(record)
    return record if type(record) is bytes or not collation_table() else _Boxed([record])


def _collate(records: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    if type(records[0]) is _Stackable:
        rows = [dict(records[0]), *records[1:]]
    else:
        rows = [each[0] if type(each) is _Boxed else each for each in records]
    batch = collate_for_loader(rows)
    return parcel(batch) if get_worker_info() else batch


register_collation({_Stackable: _collate, _Boxed: _collate})
