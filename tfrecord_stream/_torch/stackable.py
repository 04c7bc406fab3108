"""Items that DataLoader's own collation hands over to ours.

torch chooses a collate function by the type of the first item.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch.utils.data import default_convert, get_worker_info

from .._core.errors import ConfigError
from .collation import collate_for_loader
from .internals import collation_table, register_collation
from .ipc.transport import parcel


class _Stackable(dict[Any, Any]):
    """A record. It may share a batch with the plain dicts of another dataset."""


class _Boxed(tuple[Any]):
    """A record that is no dict."""


@dataclass
class WholeBatch:
    """A finished batch, which takes so many places in the DataLoader's."""

    value: Any
    places: int


def stackable(record: Any) -> Any:
    if type(record) is dict:
        return _Stackable(record)
    return record if type(record) is bytes or not collation_table() else _Boxed([record])


def whole(batch: Any) -> WholeBatch:
    """For a DataLoader that was left at its batch size of 1, and should act as with None."""
    return WholeBatch(default_convert(batch), 1)  # type: ignore[no-untyped-call]


def _collate(records: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    if type(records[0]) is _Stackable:
        rows = [dict(records[0]), *records[1:]]
    else:
        rows = [each[0] if type(each) is _Boxed else each for each in records]
    batch = collate_for_loader(rows)
    return parcel(batch) if get_worker_info() else batch


def _unwrap(batches: Sequence[WholeBatch], *, collate_fn_map: Any = None) -> Any:
    if len(batches) > batches[0].places:
        raise ConfigError(
            "The stream already makes batches, and DataLoader is batching them again",
            remedy=("Leave out the DataLoader's batch_size", "use tfs.StreamLoader(stream)"),
        )
    return batches[0].value


register_collation({_Stackable: _collate, _Boxed: _collate, WholeBatch: _unwrap})
