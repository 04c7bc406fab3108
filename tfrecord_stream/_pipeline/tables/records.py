"""`Records`: one Python object for each row."""

from __future__ import annotations

import copy
from itertools import pairwise
from typing import Any

from ..._core.arrays import Ints
from ..._core.errors import Refusal
from .. import columns
from ..copies import unshared
from ..misfit import Blame, blamed, of_rows
from ..views import without_views
from .base import NUMPY, Table, Tensors


class Records(Table):
    __slots__ = ("_blame", "_records")

    def __init__(self, records: list[Any], blame: Blame | None = None) -> None:
        self._records, self._blame = records, blame

    @property
    def blame(self) -> Blame | None:
        return self._blame

    def take(self, rows: Ints) -> Table:
        chosen = rows.tolist()
        records = columns.pick(self._records, chosen)
        if len(set(chosen)) < len(chosen):  # A function may change a row that it gets.
            records = list(map(copy.deepcopy, records))
        return Records(records, of_rows(self._blame, rows))

    def copy(self) -> Table:
        return Records(copy.deepcopy(self._records), self._blame)

    def records(self) -> list[Any]:
        held = self._records
        return [unshared(held, row) for row in range(len(held))] if self._blame else held

    def held(self) -> list[Any]:
        return self._records

    def columns(self, tensors: Tensors = NUMPY) -> Any:
        return columns.to_numpy(self.batch(tensors))

    def batch(self, tensors: Tensors) -> Any:
        try:
            return tensors.collate(self._records)
        except Refusal as refusal:
            raise blamed(refusal, self._blame) from None

    def split(self, bounds: list[int], tensors: Tensors) -> list[Table]:
        return [
            Records(self._records[start:stop], of_rows(self._blame, range(start, stop)))
            for start, stop in pairwise(bounds)
        ]

    def compacted(self) -> Table:
        return Records(list(map(without_views, self._records)), self._blame)

    def size(self) -> int:
        return columns.bytes_in(self._records)

    def row_bytes(self) -> int:
        return columns.bytes_in(self._records, columns.SAMPLES) // max(1, len(self._records))

    def holds_records(self) -> bool:
        return True
