"""Rows on their way through the steps: their values, and where each one comes from."""

from __future__ import annotations

import abc
import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Ints, ints
from .._core.errors import TFRecordError
from .._order.state import Mark
from . import columns
from .copies import unshared
from .misfit import Blame, Misfit, of_rows

# It gives the batch of the rows from a start to a stop.
Slicer: TypeAlias = Callable[[int, int], Any]
# The number of a record's file, as in `Rows.origins`, and why the record was left out.
Skipped: TypeAlias = tuple[int, TFRecordError]
_NO_POSITIONS = ints([])


def _slicer(arrays: dict[str, NDArray[Any]]) -> Slicer:
    return lambda start, stop: {name: array[start:stop] for name, array in arrays.items()}


class Tensors(NamedTuple):
    """How batches become what users get. The default leaves them as NumPy arrays."""

    wrap: Callable[[Any], Any] = lambda batch: batch
    # It raises Misfit.
    collate: Callable[[Sequence[Any]], Any] = list
    # What `wrap` does with each plain array.
    wrap_array: Callable[[Any], Any] = lambda array: array
    # The same for many batches out of the same plain arrays.
    slicer: Callable[[dict[str, NDArray[Any]]], Slicer] = _slicer
    # For batches that another process completes: memory which it can see, for so many rows and
    # bytes, if there is any. Byte strings then stay `Strings`.
    room: Callable[[int, int], NDArray[np.uint8] | None] | None = None


NUMPY = Tensors()


class Table(abc.ABC):
    """The values of some rows. It never changes, and it copies as late as it can."""

    __slots__ = ()

    @property
    def blame(self) -> Blame | None:
        """Where each row comes from, if a user's function has made it."""
        return None

    @abc.abstractmethod
    def take(self, rows: Ints) -> Table: ...

    @abc.abstractmethod
    def records(self) -> list[Any]:
        """What a function for single rows gets. It may change one without reaching another."""

    def held(self) -> list[Any]:
        """The same for code that only reads them, which saves copies."""
        return self.records()

    @abc.abstractmethod
    def columns(self, tensors: Tensors = NUMPY) -> Any:
        """A batch of NumPy values."""

    def batch(self, tensors: Tensors) -> Any:
        """What a batched function gets."""
        return tensors.wrap(self.columns(tensors))

    def parsed(self, tensors: Tensors = NUMPY) -> Table:
        """Raises RowFaults unless every record in it is good."""
        return self

    def copy(self) -> Table:
        """One that a function may change, and that keeps no other row's memory alive."""
        return Records(copy.deepcopy(self.held()), self.blame)

    def compacted(self) -> Table:
        """The same values, where it is cheap to let go of those of other rows."""
        return self

    def merged(self, tables: Sequence[Table]) -> Table | None:
        """These tables, of which it is the first, as one of its own kind, if that pays."""
        return None

    def size(self) -> int:
        """About the bytes that it holds itself, and not by referring to a window."""
        return 0

    def row_bytes(self) -> int:
        """About what each row will take in a batch. 0 if its record's size tells as much."""
        return 0

    def holds_records(self) -> bool:
        return False

    def holds_only_arrays(self) -> bool:
        return False

    def split(self, bounds: list[int], tensors: Tensors) -> list[Table]:
        if self.holds_records():
            records, blame = self.held(), self.blame
            return [
                Records(records[start:stop], of_rows(blame, range(start, stop)))
                for start, stop in pairwise(bounds)
            ]
        values = self.columns(tensors)
        if _are_arrays(values):
            slicer = tensors.slicer(values)
            return [_Slice(values, slicer, start, stop) for start, stop in pairwise(bounds)]
        return list(map(Columns, columns.cut(values, bounds)))


class Records(Table):
    """One Python object for each row."""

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
        except Misfit as misfit:
            raise misfit.blamed(self._blame) from None

    def size(self) -> int:
        return columns.bytes_in(self._records)

    def holds_records(self) -> bool:
        return True


class Columns(Table):
    """A dict with one column for each feature, or the chosen rows of one."""

    __slots__ = ("_blame", "chosen", "values")

    def __init__(self, values: Any, chosen: Ints | None = None, blame: Blame | None = None) -> None:
        self.values, self.chosen, self._blame = values, chosen, blame

    @property
    def blame(self) -> Blame | None:
        return of_rows(self._blame, self.chosen)

    def take(self, rows: Ints) -> Table:
        return Columns(self.values, rows if self.chosen is None else self.chosen[rows], self._blame)

    def records(self) -> list[Any]:
        return columns.split(self.columns())

    def columns(self, tensors: Tensors = NUMPY) -> Any:
        return self.values if self.chosen is None else columns.take(self.values, self.chosen)

    def compacted(self) -> Table:
        return Columns(self.columns(), blame=self.blame)

    def size(self) -> int:
        return columns.bytes_in(self.values) if self.chosen is None else 0

    def holds_only_arrays(self) -> bool:
        return _are_arrays(self.values)


def _are_arrays(values: Any) -> bool:
    return type(values) is dict and set(map(type, values.values())) == {np.ndarray}


class _Slice(Table):
    """Consecutive rows of arrays. Views that are made only when they are used cost less."""

    __slots__ = ("_arrays", "_slicer", "_start", "_stop")

    def __init__(
        self, arrays: dict[str, NDArray[Any]], slicer: Slicer, start: int, stop: int
    ) -> None:
        self._arrays, self._slicer, self._start, self._stop = arrays, slicer, start, stop

    def take(self, rows: Ints) -> Table:
        return Columns(self._arrays, rows + self._start)

    def records(self) -> list[Any]:
        return columns.split(self.columns())

    def columns(self, tensors: Tensors = NUMPY) -> Any:
        return _slicer(self._arrays)(self._start, self._stop)

    def batch(self, tensors: Tensors) -> Any:
        """A pipeline has one kind of tensors, so these are the ones that `split` was given."""
        return self._slicer(self._start, self._stop)

    def size(self) -> int:
        return columns.bytes_in(self.columns())


class Result(Table):
    """What a function made of a whole batch. It may be anything, and is delivered as it is."""

    __slots__ = ("_value",)

    def __init__(self, value: Any) -> None:
        self._value = value

    def take(self, rows: Ints) -> Table:
        return Columns(self.columns(), rows)

    def records(self) -> list[Any]:
        return columns.split(self.columns())

    def columns(self, tensors: Tensors = NUMPY) -> Any:
        if not isinstance(self._value, Mapping):
            raise TypeError(
                f"The step before this one made the batch a {type(self._value).__name__}, whose "
                "rows cannot be told apart. Have it return a dict."
            )
        return columns.to_numpy(self._value)

    def batch(self, tensors: Tensors) -> Any:
        return self._value

    def size(self) -> int:
        return columns.bytes_in(self._value)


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

    def __len__(self) -> int:
        return len(self.origins)

    def take(self, rows: Ints) -> Rows:
        valid = None if self.valid is None else self.valid[rows]
        chosen = self.table.take(rows), self.origins[rows], self.positions[rows]
        return Rows(*chosen, valid, self.dealt, self.is_filler)

    def holding(self, table: Table) -> Rows:
        """The same rows with other values."""
        return Rows(table, self.origins, self.positions, self.valid, self.dealt, self.is_filler)
