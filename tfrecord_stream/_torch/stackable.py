"""Items that DataLoader's own collation hands over to ours.

torch chooses a collate function by the type of the first item.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch.utils.data import default_convert, get_worker_info

from .._core.errors import ConfigError
from .._pipeline.runs import Run, batch_of
from .collation import collate_for_loader
from .internals import collation_table, register_collation
from .ipc.transport import parcel
from .tensors import TORCH


class _Stackable(dict[Any, Any]):
    """A record. It may share a batch with the plain dicts of another dataset."""


class _Boxed(tuple[Any]):
    """A record that is no dict."""


class Row(tuple[Run, int]):
    """Stands for a record of a run, which need not be made if its whole batch is of such rows."""

    __slots__ = ()

    def __getitem__(self, name: Any) -> Any:
        """For torch's own collation, if another dataset's dict comes first in the batch."""
        return _record(self)[name]


@dataclass
class WholeBatch:
    """A finished batch, which takes so many places in the DataLoader's."""

    value: Any
    places: int


def stackable(record: Any) -> Any:
    if type(record) is dict:
        return _Stackable(record)
    return record if type(record) is bytes or not collation_table() else _Boxed([record])


def rows_of(run: Run) -> Iterator[Row]:
    return map(Row, zip(itertools.repeat(run), run.rows))


def whole(batch: Any) -> WholeBatch:
    """For a DataLoader that was left at its batch size of 1, and should act as with None."""
    return WholeBatch(default_convert(batch), 1)  # type: ignore[no-untyped-call]


def _collate(records: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    batch = _of_runs(records) if set(map(type, records)) == {Row} else None
    if batch is None:
        first, *others = map(_record, records)
        batch = collate_for_loader([dict(first) if type(first) is _Stackable else first, *others])
    return parcel(batch) if get_worker_info() else batch


def _record(item: Any) -> Any:
    if type(item) is Row:
        run, row = item
        return run.record(row)
    return item[0] if type(item) is _Boxed else item


def _of_runs(rows: Sequence[Row]) -> Any:
    """A DataLoader takes each run's rows in their order, and all of them before the next run's."""
    parts, done = list[Run](), 0
    while done < len(rows):
        run, start = rows[done]
        parts.append(run.part(start, min(start + len(rows) - done, run.rows.stop)))
        done += len(parts[-1].rows)
    return batch_of(parts, TORCH)


def _unwrap(batches: Sequence[WholeBatch], *, collate_fn_map: Any = None) -> Any:
    if len(batches) > batches[0].places:
        raise ConfigError(
            "The stream already makes batches, and DataLoader is batching them again",
            remedy=("Leave out the DataLoader's batch_size", "use tfs.StreamLoader(stream)"),
        )
    return batches[0].value


register_collation({Row: _collate, _Stackable: _collate, _Boxed: _collate, WholeBatch: _unwrap})
