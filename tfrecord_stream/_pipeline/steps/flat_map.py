"""`flat_map`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..._core.arrays import ints
from ..rows import Records, Rows
from . import kinds
from .base import Context, children_of
from .function import FunctionStep


@dataclass(frozen=True, kw_only=True)
class FlatMap(FunctionStep):
    kind = "flat_map"
    changes_count = makes_rows = gives_types = True
    ragged: tuple[str, ...] = ()
    dense: tuple[str, ...] = ()

    def apply(self, rows: Rows, context: Context) -> Rows:
        records, named = rows.table.records(), self.ragged + self.dense
        depths = kinds.depths_after(records[0], self.ragged, self.dense)

        def made_of(record: Any, **rng: Any) -> list[Any] | kinds.Misfit:
            # A generator runs here, so that its exception names the record too.
            try:
                made = _rows_in(self.function(record, **rng))
                return [kinds.shape_record(each, depths, named) for each in made]
            except kinds.Misfit as misfit:
                return misfit

        made, counts = [], []
        for row, record in enumerate(records):
            own = self.call_on(record, rows, row, context, made_of)
            if isinstance(own, kinds.Misfit):
                raise own.error(self.whereabouts(rows, row, context))
            made += own
            counts.append(len(own))
        return children_of(rows, ints(counts), Records(made))


def _rows_in(result: Any) -> Iterable[Any]:
    if isinstance(result, Mapping | str | bytes) or not isinstance(result, Iterable):
        raise kinds.Misfit(
            f"the function returned {'None' if result is None else f'a {type(result).__name__}'}",
            "Return a list of rows, which may be empty, or yield them",
        )
    return result
