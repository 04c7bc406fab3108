"""Records that DataLoader's own collation hands to the codec."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data import get_worker_info

from .._codec import codec
from .internals import collate_with, register_collation
from .ipc.transport import parcel


class _Stackable(dict[Any, Any]):
    """torch chooses a collate function by the type of the first record."""


def stackable(record: Any) -> Any:
    return _Stackable(record) if type(record) is dict else record


def _collate(records: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    if (columns := codec().to_columns(list(records))) is None:
        return collate_with(collate_fn_map, [dict(records[0]), *records[1:]])
    batch = {
        name: collate_with(collate_fn_map, each) if type(each) is list else torch.from_numpy(each)
        for name, each in columns.items()
    }
    return parcel(batch) if get_worker_info() else batch


register_collation({_Stackable: _collate})
