"""`State`: every number that decides which rows come next. It is the stored format."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import quote

from msgspec import Struct

from .spec import OrderSpec, Positive, Whole


class Mark(NamedTuple):
    """Where a window lies in its lane, for lanes whose rows cannot be found directly."""

    window: Whole
    first_row: Whole
    rows: Whole
    # What its input needs to start reading there.
    bookmark: Any = None
    # Whether the window may have more rows than these.
    is_open: bool = False
    # A sum over their keys, which shows whether the same rows are made again.
    digest: Whole | None = None

    @property
    def end(self) -> int:
        return self.first_row + self.rows

    @property
    def progress(self) -> tuple[int, int, bool]:
        """Of two marks of a lane, the one with more of this tells more."""
        return self.window, self.rows, not self.is_open


Marks: TypeAlias = Mapping[str, Mark]
# The names, and then each field. Compressed, this takes half as many bytes.
MarkColumns: TypeAlias = list[list[Any]]


class Part(NamedTuple):
    """Some rows of a batch by length."""

    # Where the whole batch stands in the deal.
    position: Whole
    first: Whole
    rows: Whole


class State(Struct, frozen=True, rename={"order": "stream"}):
    """Under `batch_by_length`, its positions count batches."""

    order: OrderSpec
    # The order's epoch too, except where steps_per_epoch cuts one endless order into passes.
    epoch: Whole
    position: Whole
    # The steps that each rank has taken in this pass.
    step: Whole
    # Whether the epoch before this one was just completed.
    follows_whole_pass: bool
    # Consecutive positions that come from one lane.
    run: Positive
    # The position at which the deal starts, and the rows of each lane that came before it.
    origin: Whole
    used: list[Whole]
    # The last batches of a pass, of which some were split so that every rank gets one.
    tail: tuple[Part, ...]
    # The latest known window of each lane. They only save reading.
    marks: Marks = {}
    # How many there were when the order began, if that is known.
    ranks: Positive | None = None

    def __post_init__(self) -> None:
        if self.position < self.origin or len(self.used) != self.order.lanes:
            raise ValueError("the position or the used rows do not fit the order")

    @classmethod
    def fresh(cls, order: OrderSpec, epoch: int, run: int, position: int = 0) -> State:
        return cls(order, epoch, position, 0, False, run, 0, [0] * order.lanes, ())

    @property
    def counted_rows(self) -> int | None:
        """Those that the lanes have after the origin, if a dry run has counted them."""
        if (lengths := self.order.lengths) is None:
            return None
        return sum(max(0, length - used) for length, used in zip(lengths, self.used, strict=True))

    @property
    def counted_end(self) -> int | None:
        if self.tail:
            return self.tail[0].position + len(self.tail)
        return None if (rows := self.counted_rows) is None else self.origin + rows

    def part_at(self, position: int) -> Part | None:
        index = position - self.tail[0].position if self.tail else -1
        return self.tail[index] if 0 <= index < len(self.tail) else None


def lane_name(path: tuple[str, ...], lane: int) -> str:
    """What its marks go by. `path` has the names that lead to its stream inside a mix."""
    return "/".join([*(quote(name, safe="") for name in path), str(lane)])


def later_marks(known: Marks, news: Marks) -> dict[str, Mark]:
    """The news that tell more than what is known."""
    return {n: new for n, new in news.items() if n not in known or new.progress > known[n].progress}


def latest_marks(known: Marks, news: Marks) -> Marks:
    return {**known, **later} if (later := later_marks(known, news)) else known


def as_columns(marks: Marks) -> MarkColumns:
    names = sorted(marks)
    return [names, *map(list, zip(*map(marks.__getitem__, names), strict=True))]


def from_columns(columns: MarkColumns) -> Marks:
    return dict(zip(columns[0], map(Mark._make, zip(*columns[1:], strict=True)), strict=True))
