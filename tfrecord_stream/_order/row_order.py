"""The numbers that decide the order of a stream whose rows are not its records."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from .keyed import Use
from .lane_deal import LaneDeal
from .spec import OrderSpec


class Phase(NamedTuple):
    """A stretch of a mix with one set of weights. Lists hold one number for each lane."""

    # By name, for the streams with a weight above 0. See `Sources.periods`.
    periods: Mapping[str, int]
    # The row of the mix at which it starts.
    starts: list[int]
    # The rows that each stream has given by then.
    used: Mapping[str, list[int]]
    # Under stop="first", the stream that ends every lane. None is whichever ends first in it.
    ends_with: str | None = None


@dataclass(frozen=True)
class StreamOrder:
    """The lanes of one stream, up to its last step that changes the number of rows."""

    # The order of the records or, for a mix, the window of its rows that later steps work on.
    spec: OrderSpec
    # How many of those windows make one window of rows.
    span: int = 1
    # The rows in each lane, once they have been counted.
    lengths: list[int] | None = None
    # A mix's streams. One that has been removed stays, so that it can come back.
    streams: Mapping[str, StreamOrder] = field(default_factory=dict)
    phases: tuple[Phase, ...] = ()
    # What a loaded state knew its steps and files by.
    identity: Mapping[str, Any] | None = field(default=None, compare=False)

    @property
    def is_endless(self) -> bool:
        return self.spec.stop == "never"


class Part(NamedTuple):
    """Some rows of a batch by length."""

    # Where the whole batch stands in the deal.
    position: int
    first: int
    rows: int


@dataclass(frozen=True)
class RowOrder:
    """How the lanes are dealt. Under `batch_by_length`, its positions count batches."""

    stream: StreamOrder
    # Consecutive positions that come from one lane.
    run: int
    # The position at which the deal starts, and the rows of each lane that came before it.
    origin: int
    used: list[int]
    # The last batches of a pass, of which some were split so that every rank gets one.
    tail: tuple[Part, ...] = ()

    @property
    def lanes(self) -> int:
        return self.stream.spec.lanes

    @property
    def epoch(self) -> int:
        return self.stream.spec.epoch

    @property
    def end(self) -> int | None:
        if self.tail:
            return self.tail[0].position + len(self.tail)
        size = self.deal().size
        return None if size is None else self.origin + size

    def key(self, use: Use, *parts: int) -> int:
        return self.stream.spec.key(use, *parts)

    def deal(self) -> LaneDeal:
        return LaneDeal(self.run, self.used, self.stream.lengths)

    def part_at(self, position: int) -> Part | None:
        index = position - self.tail[0].position if self.tail else -1
        return self.tail[index] if 0 <= index < len(self.tail) else None

    def restarted(self, position: int, run: int) -> RowOrder:
        """Deals what is left anew. The position must not lie inside a split batch."""
        part = self.part_at(position)
        used = self.deal().used_at((part.position if part else position) - self.origin)
        return replace(self, run=run, origin=position, used=used.tolist(), tail=())


def split_largest(parts: list[Part], count: int) -> list[Part]:
    """Makes up to `count` more parts, by halving those with the most rows."""
    parts = list(parts)
    for _ in range(count):
        index = max(range(len(parts)), key=lambda n: (parts[n].rows, n))
        position, first, rows = parts[index]
        if rows > 1:
            half = rows - rows // 2
            parts[index : index + 1] = [
                Part(position, first, half),
                Part(position, first + half, rows - half),
            ]
    return parts
