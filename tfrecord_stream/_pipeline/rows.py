"""Rows on their way through the steps: their values, and where each one comes from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Ints, ints
from .._core.errors import TFRecordError
from .._order.state import Mark
from .tables.base import Table, Tensors
from .tables.records import Records
from .tables.view import join_tables

# The number of a record's file, as in `Rows.origins`, and why the record was left out.
Skipped: TypeAlias = tuple[int, TFRecordError]
_NO_POSITIONS = ints([])


@dataclass(slots=True)
class Rows:
    table: Table
    # The file, number and offset of each row's record, which is -1 if it has not been looked up.
    # After `unroll`, a fourth column holds its step.
    origins: Ints
    # Each row's place in the order, on which its random numbers are keyed.
    positions: Ints
    # Under last_batch="pad", which rows are real.
    valid: NDArray[np.bool_] | None = None
    # What was asked for: each one's place in a lane of steps, and later all the positions of their
    # batch, even of rows that have been skipped since.
    dealt: Ints = field(default_factory=lambda: _NO_POSITIONS)
    # Whether they only stand in for a batch without rows.
    is_filler: bool = False
    # What a lane met on the way, each with the row that it comes before. `take` leaves it behind.
    met: Sequence[tuple[int, Skipped | tuple[str, Mark]]] = ()
    # Whether the table has just one entry: what a function made of the whole batch. That may be
    # anything, and is delivered as it is.
    is_result: bool = False

    def __len__(self) -> int:
        return len(self.origins)

    def total_bytes(self) -> int:
        """About what they take, or will take once they are built."""
        return len(self) * self.table.row_bytes()

    def take(self, rows: Ints) -> Rows:
        valid = None if self.valid is None else self.valid[rows]
        chosen = self.table.take(rows), self.origins[rows], self.positions[rows]
        return Rows(*chosen, valid, self.dealt, self.is_filler)

    def holding(self, table: Table, is_result: bool = False) -> Rows:
        """The same rows with other values."""
        same = self.origins, self.positions, self.valid, self.dealt, self.is_filler
        return Rows(table, *same, (), is_result)

    def batch(self, tensors: Tensors) -> Any:
        return self.table.held()[0] if self.is_result else self.table.batch(tensors)


def no_rows() -> Rows:
    return Rows(Records([]), np.empty((0, 3), dtype=np.int64), ints([]))


def concat_rows(parts: Sequence[Rows]) -> Rows:
    """One after the other. It copies values only where a table asks for that."""
    parts = [part for part in parts if len(part)]
    if len(parts) < 2:
        return parts[0] if parts else no_rows()
    origins = [part.origins for part in parts]
    if len({each.shape[1] for each in origins}) > 1:  # Only some have been unrolled.
        origins = [np.column_stack([each, np.full(len(each), -1)])[:, :4] for each in origins]
    return Rows(
        join_tables([part.table for part in parts], list(map(len, parts))),
        np.concatenate(origins),
        np.concatenate([part.positions for part in parts]),
    )
