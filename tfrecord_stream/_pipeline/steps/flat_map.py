"""`flat_map`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._core.arrays import ints
from ..._core.errors import Fault, Refusal, RowFaults
from ..copies import Returned
from ..misfit import error_in
from ..rows import Rows
from ..tables.records import Records
from . import kinds
from .base import Context, Interrupted, children_of
from .function import FunctionStep, inputs


@dataclass(frozen=True, kw_only=True)
class FlatMap(FunctionStep):
    kind = "flat_map"
    changes_count = makes_rows = gives_types = True
    ragged: tuple[str, ...] = ()
    dense: tuple[str, ...] = ()

    def held_bytes(self, given: Rows, made: Rows) -> int:
        """Its rows may be small views of those that it was given."""
        return max(given.total_bytes(), made.total_bytes())

    def apply(self, rows: Rows, context: Context) -> Rows:
        record_of, named = inputs(rows), self.ragged + self.dense
        depths = kinds.depths_after(record_of(0), self.ragged, self.dense)
        made: list[Any] = []
        first: list[Returned] = []

        def add(record: Any, **rng: Any) -> Refusal | None:
            # A generator runs here, so that its exception names the record too.
            try:
                for each in _rows_in(self.function(record, **rng)):
                    made.append(kinds.shape_record(each, depths, named))
                    if not first:
                        first.append(Returned(each))
                if len(ends) in (0, len(rows) - 1) and first:
                    first[0].require_unchanged()
            except Refusal as refusal:
                return refusal
            return None

        ends: list[int] = []
        faults: dict[int, Fault] = {}
        for row in range(len(rows)):
            try:
                if refusal := self.call_on(record_of(row), rows, row, context, add):
                    raise error_in(refusal, *context.blame(rows.origins)(row))
            except RowFaults as failure:
                faults |= failure.faults
                del made[ends[-1] if ends else 0 :]
            ends.append(len(made))
        counts = np.diff(ints(ends), prepend=0)
        children = children_of(rows, counts, Records(made))
        children = children.holding(Records(made, context.blame(children.origins)))
        if faults:
            raise Interrupted(faults, children, is_done=True)
        return children


def _rows_in(result: Any) -> Iterable[Any]:
    if isinstance(result, (Mapping, str, bytes)) or not isinstance(result, Iterable):
        raise Refusal(
            f"the function returned {'None' if result is None else f'a {type(result).__name__}'}",
            "Return a list of rows, which may be empty, or yield them",
        )
    return result
