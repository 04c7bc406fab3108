"""Lets a stream's batches through a DataLoader that was left at its default batch size of 1."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch.utils.data import default_convert

from .._core.errors import ConfigError
from .internals import register_collation


@dataclass
class WholeBatch:
    """torch chooses a collate function by the type of the first item."""

    value: Any


def _collate(batches: Sequence[WholeBatch], *, collate_fn_map: Any = None) -> Any:
    if len(batches) > 1:
        raise ConfigError(
            "The stream already makes batches, and DataLoader is batching them again",
            remedy=("Leave out the DataLoader's batch_size", "use tfs.StreamLoader(stream)"),
        )
    return default_convert(batches[0].value)  # type: ignore[no-untyped-call]


register_collation({WholeBatch: _collate})
