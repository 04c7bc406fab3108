"""What the order with record counts and the one without have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

from .._core.arrays import Ints
from .spec import OrderSpec, Sources

# A file, and the first and the number of consecutive records in it.
Run: TypeAlias = tuple[int, int, int]


class Piece(NamedTuple):
    """The records of a file whose number, modulo `period`, lies from `low` up to `high`."""

    file: int
    low: int = 0
    high: int = 1
    period: int = 1

    def record(self, index: int) -> int:
        """The number in the file of the piece's record `index`."""
        laps, within = divmod(index, self.high - self.low)
        return laps * self.period + self.low + within

    def count_below(self, record: int) -> int:
        laps, within = divmod(record, self.period)
        return laps * (self.high - self.low) + min(max(within, self.low), self.high) - self.low


class Request(NamedTuple):
    piece: Piece
    first: int
    size: int


# Reads each request, and says how many records it found.
Read = Callable[[list[Request]], list[int]]


class Files(Protocol):
    """Reads for a lane. It collects the records in the order in which they are asked for."""

    def read_ids(self, ids: Ints) -> None: ...

    def read_runs(self, runs: list[Run], following: list[int]) -> None:
        """Each run is known to exist. So many records after each will be asked for later."""

    def read_pieces(self, requests: list[Request]) -> list[int]:
        """Says how many records it found for each."""

    def skip_pieces(self, requests: list[Request]) -> list[int]:
        """The same, but it keeps none."""

    def report_empty(self, source: int) -> None: ...

    def report_skipping(self, window: int, wanted: int) -> None:
        """Before each window that it must pass on the way to the wanted one."""


class Windows(Protocol):
    """The order of one lane's records. Not thread-safe."""

    # None if only reading tells.
    length: int | None
    # In the window that was read last, the places at which a single source starts its next cycle.
    new_cycles: list[int]

    def read_window(self, number: int, files: Files) -> Ints:
        """The order of a window's records, as indices among those that it had `files` read."""

    def bookmark(self) -> Any:
        """JSON with which `jump` reaches the next window without reading the earlier ones."""

    def jump(self, number: int, bookmark: Any) -> None: ...

    def laps(self) -> int:
        """How often an endless lane has gone through all the records, at least."""


class Order(Protocol):
    spec: OrderSpec
    sources: Sources
    # The records in a finite pass, or in one cycle of each source. None if only reading tells.
    records: int | None

    def lane(self, lane: int) -> Windows: ...
