"""`Columns`: one column for each feature, of which any rows can be chosen without a copy."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ..._codec.strings import Strings, with_bytes
from ..._core.arrays import Ints, bounds_of, ints
from .. import columns
from ..columns import Shapes
from ..misfit import Blame, of_parts, of_rows
from ..views import without_views
from .base import NUMPY, Slicer, Table, Tensors
from .records import Records

# Joining plans copies all their rows, which does not pay for fewer than one in so many.
_SPARSE = 16


class Plan(abc.ABC):
    """Stands in for columns that are built only for the rows of a batch."""

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def __getitem__(self, rows: Ints) -> dict[str, Any]:
        """It may raise RowFaults."""

    @abc.abstractmethod
    def row_bytes(self) -> int:
        """See `Table`."""

    def joined(self, plans: Sequence[Any]) -> Plan | None:
        """These plans of its type, of which it is the first, as one, if that pays."""
        return None


class Columns(Table):
    __slots__ = ("_blame", "_shapes", "_slicer", "chosen", "values")

    def __init__(
        self,
        values: Any,
        chosen: Ints | range | None = None,
        blame: Blame | None = None,
        shapes: Mapping[str, Shapes] | None = None,
        slicer: Slicer | None = None,
    ) -> None:
        """`values` is a dict, an Arrow record batch, or a `Plan`, whose rows must be chosen.

        `blame` and `shapes` speak of all its rows. A range of rows comes with a `slicer`.
        """
        self.values, self.chosen, self._blame = values, chosen, blame
        self._shapes, self._slicer = shapes, slicer

    @property
    def blame(self) -> Blame | None:
        return of_rows(self._blame, self.chosen)

    @property
    def shapes(self) -> Mapping[str, Shapes]:
        return self._chosen_shapes() or {}

    def take(self, rows: Ints) -> Table:
        chosen = rows if self.chosen is None else ints(self.chosen)[rows]
        return Columns(self.values, chosen, self._blame, self._shapes)

    def copy(self) -> Table:
        return Records(self.records(), self.blame).copy()

    def records(self) -> list[Any]:
        return columns.split(self.columns(), self._chosen_shapes())

    def columns(self, tensors: Tensors = NUMPY) -> Any:
        """Only the rows that are asked for get bytes objects."""
        values = self._chosen_of(self.values)
        if type(values) is not dict:
            return values
        kept = (np.ndarray, Strings) if tensors.room else (np.ndarray,)
        return {name: v if type(v) in kept else with_bytes(v) for name, v in values.items()}

    def batch(self, tensors: Tensors) -> Any:
        """A pipeline has one kind of tensors, so a slicer is of these."""
        if self._slicer and isinstance(rows := self.chosen, range):
            return self._slicer(rows.start, rows.stop)
        return tensors.wrap(self.columns(tensors))

    def split(self, bounds: list[int], tensors: Tensors) -> list[Table]:
        values = self.columns(tensors)
        # Views that are made only when they are used cost less.
        if type(values) is not dict or not (slicer := tensors.slicer(values)):
            return list(map(Columns, columns.cut(values, bounds)))
        return [Columns(values, range(*each), None, None, slicer) for each in pairwise(bounds)]

    def parsed(self, tensors: Tensors = NUMPY) -> Table:
        return Columns(self.columns(), blame=self.blame) if self.is_planned else self

    def compacted(self) -> Table:
        if self.is_planned:
            return self
        values = without_views(self._chosen_of(self.values))
        return Columns(values, None, self.blame, self._chosen_shapes())

    def merged(self, tables: Sequence[Table]) -> Table | None:
        parts, kind = [each for each in tables if isinstance(each, Columns)], type(self.values)
        plans = [part.values for part in parts if type(part.values) is kind]
        if not self.is_planned or len(plans) < len(tables):
            return None
        if all(plan is self.values for plan in plans):
            return Columns(self.values, np.concatenate([p.chosen for p in parts]), self._blame)
        bounds = bounds_of(list(map(len, plans)))
        chosen = [part.chosen + start for part, start in zip(parts, bounds, strict=False)]
        is_sparse = _SPARSE * sum(map(len, chosen)) < bounds[-1]
        if is_sparse or (plan := self.values.joined(plans)) is None:
            return None
        return Columns(plan, np.concatenate(chosen), of_parts([p._blame for p in parts], bounds))

    def with_column(self, name: str, column: Ints) -> Columns:
        """Of a table that has just been parsed."""
        return Columns({**self.values, name: column}, shapes=self._shapes)

    def size(self) -> int:
        if isinstance(rows := self.chosen, range):  # Cutting out each column would cost more.
            return columns.bytes_in(self.values) * len(rows) // max(1, columns.length(self.values))
        return columns.bytes_in(self.values) if rows is None else 0

    def row_bytes(self) -> int:
        if self.is_planned:
            return int(self.values.row_bytes())
        return columns.bytes_in(self.values, columns.SAMPLES) // max(1, columns.length(self.values))

    def holds_only_arrays(self) -> bool:
        return columns.are_arrays(self.values)

    @property
    def is_planned(self) -> bool:
        return type(self.values) is not dict and isinstance(self.values, Plan)

    def _chosen_of(self, column: Any) -> Any:
        if isinstance(rows := self.chosen, range):
            return {name: array[rows.start : rows.stop] for name, array in column.items()}
        return column if rows is None else columns.take(column, rows)

    def _chosen_shapes(self) -> Mapping[str, Shapes] | None:
        return self._shapes and {
            name: Shapes(declared, self._chosen_of(found))
            for name, (declared, found) in self._shapes.items()
        }
