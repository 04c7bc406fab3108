"""Values to frames: what the C++ encoder and its portable twin both provide.

They take only what an Example holds. `_writing` chooses how other types are stored, and says what
is wrong with a value. Both give the same bytes, with features in the order that they were given.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Ints
from . import backend

# One Feature: a single value, a flat int64 or float32 array, byte strings, or None for no kind.
Value: TypeAlias = int | float | bytes | str | np.generic | NDArray[Any] | list[bytes] | None


class StoredColumn(NamedTuple):
    """One key in many records. All arrays are flat, contiguous and in the machine's byte order.

    From the inside out: bytes make strings, values make cells (one Feature each), cells make steps,
    and records choose among the outermost of those. Each array of bounds is one longer than what it
    describes.
    """

    key: str
    # float32, bool, or integers that int64 holds. With `strings`, bytes as uint8.
    values: NDArray[Any]
    strings: Ints | None = None
    # The bounds of the cells, or the number of values in each.
    cells: Ints | int = 1
    # For a feature list, the bounds of each record's cells.
    steps: Ints | None = None
    # For each record, what it holds, or -1 if it lacks the key. None stands for 0, 1, 2 and so on.
    places: Ints | None = None


# Consecutive frames, and their bounds.
Frames: TypeAlias = tuple[NDArray[np.uint8], Ints]


class ColumnEncoder(Protocol):
    def encode(self, start: int, stop: int) -> Frames:
        """Those records. Threads may call it at once, and it releases the GIL.

        Raises IndexError for a bound or a place that lies outside its array.
        """


class Encoder(Protocol):
    def encode_record(
        self, features: dict[str, Value], lists: dict[str, list[Value]] | None
    ) -> bytes:
        """The frame of an Example or, with `lists`, of a SequenceExample.

        Raises TypeError, ValueError or OverflowError for a key or a value that does not fit.
        """

    def ColumnEncoder(self, columns: Sequence[StoredColumn]) -> ColumnEncoder:
        """If any is a feature list, all records are SequenceExamples."""


def encoder() -> Encoder:
    return _load(backend())


@functools.cache
def _load(name: str) -> Encoder:
    module = "._native" if name == "native" else ".encoding_portable"
    return cast(Encoder, importlib.import_module(module, __package__))
