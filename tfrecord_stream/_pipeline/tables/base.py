"""What a table is, and how its batches become what users get."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._core.arrays import Ints
from ..misfit import Blame

# It gives the batch of the rows from a start to a stop.
Slicer: TypeAlias = Callable[[int, int], Any]


class Tensors(NamedTuple):
    """The default leaves batches as NumPy arrays."""

    wrap: Callable[[Any], Any] = lambda batch: batch
    # It raises a Refusal.
    collate: Callable[[Sequence[Any]], Any] = list
    # What `wrap` does with each plain array.
    wrap_array: Callable[[Any], Any] = lambda array: array
    # A faster `wrap` for many batches out of the same columns, if it has one for those.
    slicer: Callable[[dict[str, Any]], Slicer | None] = lambda columns: None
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
    def copy(self) -> Table:
        """One that a function may change, and that keeps no other row's memory alive."""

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

    def split(self, bounds: list[int], tensors: Tensors) -> list[Table]:
        """Into batches."""
        return [self.take(np.arange(start, stop)) for start, stop in pairwise(bounds)]

    def parsed(self, tensors: Tensors = NUMPY) -> Table:
        """Raises RowFaults unless every record in it is good."""
        return self

    def compacted(self) -> Table:
        """The same values, where it is cheap to let go of those of other rows."""
        return self

    def merged(self, tables: Sequence[Table]) -> Table | None:
        """These tables, of which it is the first, as one of its own kind, if that pays."""
        return None

    def size(self) -> int:
        """About the bytes that it holds itself, and not by referring to a window."""
        return 0

    @abc.abstractmethod
    def row_bytes(self) -> int:
        """About what each row takes, or will take once it is built."""

    def holds_records(self) -> bool:
        return False

    def holds_only_arrays(self) -> bool:
        return False
