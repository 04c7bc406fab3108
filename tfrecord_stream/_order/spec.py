"""The numbers that decide an order."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct

from .._core.arrays import Ints
from .._core.cached import cached_property
from .._core.draws import derive
from .keyed import Use

Shuffle: TypeAlias = bool | Literal["global"]
Stop: TypeAlias = Literal["all", "first", "never"]
LastBatch: TypeAlias = Literal["smaller", "drop", "pad"]
# What is known of the files: where each record starts, how many there are, or neither.
CountMode: TypeAlias = Literal["offsets", "counts", "none"]
Whole: TypeAlias = Annotated[int, Meta(ge=0, lt=1 << 62)]
Positive: TypeAlias = Annotated[int, Meta(ge=1, lt=1 << 62)]
# A lane, and the first and the end of some places in it.
Span: TypeAlias = tuple[Whole, Whole, Whole]

_SHORTEST_PERIOD = 1 << 20
_LONGEST_PERIOD = 1 << 50


class Phase(Struct, frozen=True):
    """A part of a mix with one set of weights. Lists hold one number for each lane."""

    # By name, for the streams with a weight above 0. See `periods_of`.
    periods: dict[str, Positive]
    # The row of the mix at which it starts.
    starts: list[Whole]
    # The rows that each stream has given by then.
    used: dict[str, list[Whole]]
    # Under stop="first", the stream that ends every lane. None is whichever ends first in it.
    ends_with: str | None = None


class Rest(Struct, frozen=True):
    """The records that an earlier order had left. `Parts` finds those of each lane."""

    base: OrderSpec
    # The first rounds. With None, each lane goes on with the base's lane of its number.
    rounds: list[list[Span]] | None = None
    # If it is endless, rounds follow with `stride` places of every lane, from `start` on.
    start: Whole = 0
    stride: Whole = 0
    # The places that each lane leaves out and, without counts, a bookmark from before their end.
    firsts: list[Whole] | None = None
    bookmarks: list[Any] | None = None


class Leftover(Struct, frozen=True, array_like=True):
    """What has not been delivered of a window that steps made in an earlier order."""

    # That order's index in `OrderSpec.earlier`, the lane, and the fields of the window's `Mark`.
    order: Whole
    lane: Whole
    mark: tuple[Whole, Whole, Whole, Any, bool, Whole | None]
    # Each cut leaves out some first rows. Of the others it keeps those whose number, modulo its
    # last entry, lies between the middle two. Then the first `skip` are left out.
    cuts: tuple[tuple[Whole, Whole, Whole, Positive], ...]
    skip: Whole


class OrderSpec(Struct, frozen=True, rename={"epoch": "order_epoch", "mode": "count_mode"}):
    """Of one stream, up to its last step that changes the number of rows. States store it."""

    seed: int
    epoch: Whole
    shuffle: Shuffle
    stop: Stop
    mode: CountMode
    lanes: Positive
    # A finite lane has as many records as it is dealt in runs of this length.
    run: Positive
    # Records that a lane shuffles together or, in a mix, rows that later steps get together.
    window: Positive
    # Places from which a lane reads at once.
    tracks: Positive
    # How many of those windows make one window of rows.
    span: Positive = 1
    # The rows in each lane, once a dry run has counted them.
    lengths: list[Whole] | None = None
    # What a stored state knows the stream's steps and files by.
    identity: dict[str, Any] | None = None
    # A mix's streams. One that has been removed stays, so that it can come back.
    streams: dict[str, OrderSpec] = {}
    phases: tuple[Phase, ...] = ()
    # The next five have their defaults in a plain stream, and in states that 0.1.0 wrote.
    # What lanes get equally much of, if not of both. With None, each has one range of records.
    balance: Literal["records", "bytes"] | None = None
    # The bytes by which a window's rows are cut into chunks. With 0, it is made whole.
    budget: Whole = 0
    # Whether only the steps' results tell what its rows take. A mix may gain or lose such steps.
    is_measured: bool = False
    # Keeps the orders of a mix's streams apart.
    salt: Whole = 0
    # The most stripes of which each lane gets a part, or 0 for as many as are worthwhile.
    stripes: Whole = 0
    # The others come from resume="unseen". The lanes finish the leftovers first, and then go on
    # with the rest. An earlier order keeps the `path` that its stream had inside a mix.
    rest: Rest | None = None
    leftovers: tuple[Leftover, ...] = ()
    earlier: tuple[OrderSpec, ...] = ()
    path: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        rest = (self.rest.firsts, self.rest.bookmarks) if self.rest else ()
        lists = [each for each in (self.lengths, *rest) if each is not None]
        for phase in self.phases:
            lists += phase.starts, *phase.used.values()
            if not phase.periods.keys() <= phase.used.keys() <= self.streams.keys():
                raise ValueError("a phase names other streams than its mix")
        if any(len(each) != self.lanes for each in lists):
            raise ValueError(f"a list is not of {self.lanes} lanes")

    @property
    def is_endless(self) -> bool:
        return self.stop == "never"

    def key(self, use: Use, *parts: int) -> int:
        return derive(self.seed, self.epoch, use, *parts, *[self.salt] * bool(self.salt))

    def key_at(self, path: tuple[str, ...], use: Use, *parts: int) -> int:
        """Streams of a mix that have one seed still draw different numbers."""
        names = path if self.path is None else self.path
        return self.key(use, *parts, *(zlib.crc32(name.encode()) for name in names))


def periods_of(weights: Sequence[float | Fraction]) -> list[int]:
    """A source offers one record in each period, so a period is a quantised 1 / weight."""
    heaviest = Fraction(max(weights))
    return [
        min(round(_SHORTEST_PERIOD * heaviest / Fraction(weight)), _LONGEST_PERIOD)
        for weight in weights
    ]


class Sources:
    """Weighted groups of files. Source s owns the files from file_bounds[s] to the next bound."""

    def __init__(self, weights: Sequence[float | Fraction], file_bounds: Ints) -> None:
        self.file_bounds, self.periods = file_bounds, periods_of(weights)

    @classmethod
    def of_periods(cls, periods: Sequence[int], file_bounds: Ints) -> Sources:
        return cls([Fraction(1, period) for period in periods], file_bounds)

    @cached_property
    def _rate(self) -> int:
        return sum(_LONGEST_PERIOD // period for period in self.periods)

    def __len__(self) -> int:
        return len(self.periods)

    def files(self, source: int) -> slice:
        return slice(int(self.file_bounds[source]), int(self.file_bounds[source + 1]))

    def tracks(self, source: int, layout: OrderSpec) -> int:
        """The source's part of a lane's tracks, by weight."""
        return max(1, layout.tracks * (_LONGEST_PERIOD // self.periods[source]) // self._rate)
