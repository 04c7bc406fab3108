"""`Run`: single rows that stay in their columns, for a reader that only batches them again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import ints
from .._core.errors import Refusal, TFRecordError
from .._core.ragged import Ragged
from . import columns
from .tables.base import Slicer, Table, Tensors
from .tables.columns import Columns


class Run(NamedTuple):
    """The rows of consecutive steps. Making records of them would cost more than all the rest."""

    values: dict[str, Any]
    slicer: Slicer | None
    rows: range
    # The same values, for a batch that needs records after all.
    table: Table

    @classmethod
    def of(cls, table: Table, tensors: Tensors) -> Run | None:
        """None unless its columns are sure to be what collation would make of its records."""
        if table.holds_records():
            return None
        try:
            values = table.columns()
        except TFRecordError:  # Its parts may differ, and yet never share a batch.
            return None
        if table.blame:  # A user's function may return any objects, and one array many times.
            if not values or not all(map(_is_plain, values.values())):
                return None
            values = columns.take(values, np.arange(columns.length(values)))
        # It may hold on to a whole window, but it alone knows the shapes in a nested Ragged.
        if not any(type(v) is Ragged and type(v.values) is Ragged for v in values.values()):
            table = Columns(values)
        return cls(values, tensors.slicer(values), range(columns.length(values)), table)

    def part(self, start: int, stop: int) -> Run:
        return Run(self.values, self.slicer, range(start, stop), self.table)

    def record(self, row: int) -> Any:
        return self.table.take(ints([row])).records()[0]


def _is_plain(column: Any) -> bool:
    """Numbers or byte strings, which a batch holds in the same way whoever makes it."""
    while type(column) is Ragged:
        column = column.values
    if type(column) is list:
        return set(map(type, column)) == {bytes}
    is_array = type(column) is np.ndarray and column.flags.c_contiguous and column.dtype.isnative
    return is_array and column.dtype.char in "?bBhHiIlLqefd"


def batch_of(runs: Sequence[Run], tensors: Tensors) -> Any:
    """None if they do not fit together."""
    if len(runs) == 1 and runs[0].slicer:
        return runs[0].slicer(runs[0].rows.start, runs[0].rows.stop)
    parts = [next(columns.cut(run.values, [run.rows.start, run.rows.stop])) for run in runs]
    try:
        return tensors.wrap(columns.join(parts))
    except Refusal:
        return None
