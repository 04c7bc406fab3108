"""Follows a saved lane down through its steps and mixes, to the records that it has not used."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, TypeAlias, cast

import msgspec
from msgspec.structs import replace

from .._core.errors import ConfigError
from .._order.rest import leftovers_of
from .._order.sampler import ENDLESS
from .._order.spec import Leftover, OrderSpec
from .._order.state import Mark, lane_name
from .lanes.lane import Lane
from .lanes.marks import KnownMarks
from .lanes.mix import MixLane
from .lanes.opening import Lanes
from .lanes.steps import StepLane
from .pipeline import Pipeline

Path: TypeAlias = tuple[str, ...]
# It leads from the saved order to one inside it: a name to a stream, and a number to an `earlier`.
Route: TypeAlias = tuple[str | int, ...]
# Another rank's mark may be so many windows or batches late.
_LATE_WINDOWS = 3


class Standing(msgspec.Struct, array_like=True):
    # An order of records, a lane, the place from which it is unused, and a bookmark for that.
    records: list[tuple[Route, int, int, Any]] = []
    # Each with the order that makes its window.
    leftovers: list[tuple[Route, Leftover]] = []


class Saved(NamedTuple):
    """What is known of a saved order's streams, by their paths in it."""

    with_steps: Collection[Path]
    # Those that today's streams go on with, and the mixes around them.
    wanted: Collection[Path]
    # Where today's streams still make the same rows.
    makers: Mapping[Path, Pipeline]
    # The rows of a batch.
    run: int


class _Unread(NamedTuple):
    """A stream that cannot be read. If its end is unknown, the others seem to have given less."""

    length: int


def standing(lanes: Lanes, saved: Saved, order: OrderSpec, lane: int, used: int) -> Standing:
    walk = _Walk(lanes, saved, lane, Standing(), is_exact=True)
    walk.rows((), order, used)
    return walk.found


def path_of(route: Route) -> Path:
    return tuple(each for each in route if isinstance(each, str))


def order_at(order: OrderSpec, route: Route) -> OrderSpec:
    for each in route:
        order = order.streams[each] if isinstance(each, str) else order.earlier[each]
    return order


class _Walk(NamedTuple):
    lanes: Lanes
    saved: Saved
    lane: int
    found: Standing
    # Otherwise, each open window comes again.
    is_exact: bool

    def rows(self, route: Route, order: OrderSpec, used: int) -> None:
        path = path_of(route)
        mark = self.lanes.marks.before(lane_name(path, self.lane), used)
        if path not in self.saved.with_steps:
            return self.input(route, order, used, mark and mark.bookmark)
        can_finish = path in self.saved.makers
        if can_finish and used and not (mark and used <= mark.end):
            can_finish = False
            opened = cast(StepLane, self.lanes.open(self.saved.makers[path], order, self.lane))
            # The marks show that a function has changed.
            with contextlib.suppress(ConfigError) if mark else contextlib.nullcontext():
                mark, can_finish = opened.last_window(used), True
        if used and not can_finish and not self._is_near(path, mark, used):
            raise _unknown_place(path, self.lane)
        can_finish &= self.is_exact
        inherited = leftovers_of(order, self.lane)
        is_under_way = mark is not None and (mark.is_open or used < mark.end)
        window = mark.window + (not is_under_way) if mark else 0
        waiting, own = inherited[window:], window - len(inherited)
        if can_finish and mark and is_under_way:
            if waiting:
                waiting[0] = replace(waiting[0], skip=waiting[0].skip + used - mark.first_row)
            else:
                begun = mark._replace(window=own, first_row=0)
                self.found.leftovers.append(
                    (route, Leftover(0, self.lane, begun, (), used - mark.first_row))
                )
                own += 1
        for each in waiting:
            if can_finish:
                self.found.leftovers.append(((*route, each.order), each))
            else:
                self._again((*route, each.order), order.earlier[each.order], each)
        self.input(route, order, max(0, own) * order.window * order.span, mark and mark.bookmark)

    def input(self, route: Route, order: OrderSpec, used: int, bookmark: Any) -> None:
        """`used` counts what goes into the order's steps."""
        if not order.phases:
            return self.found.records.append((route, self.lane, used, bookmark))
        path, marks = path_of(route), self.lanes.marks
        marks.update(bookmark or {})
        ends = {name: self._end((*path, name), own) for name, own in order.streams.items()}
        given = MixLane(path, order, self.lane, ends, marks).used_at(used)
        for name, own in order.streams.items():
            if (*path, name) in self.saved.wanted:
                self.rows((*route, name), own, given.get(name, 0))

    def _is_near(self, path: Path, mark: Mark | None, used: int) -> bool:
        """Whether going on from the mark would repeat only a few windows."""
        if mark is None:
            return False
        # The steps of a mix around it have the marks from the start of their window.
        is_inside = any(path[:end] in self.saved.with_steps for end in range(len(path)))
        window = max(mark.rows, mark.first_row // max(1, mark.window), self.saved.run)
        return is_inside or used <= mark.end + _LATE_WINDOWS * window

    def _again(self, route: Route, order: OrderSpec, leftover: Leftover) -> None:
        """Little has been read since its window, so all that follows in its lane counts as left."""
        mark, lanes = Mark(*leftover.mark), self.lanes.with_marks(KnownMarks({}, are_checked=False))
        walk = _Walk(lanes, self.saved, leftover.lane, self.found, is_exact=False)
        walk.input(route, order, mark.window * order.window * order.span, mark.bookmark)

    def _end(self, path: Path, order: OrderSpec) -> Lane:
        """All that a mix's sampler asks of a stream is where it ends."""
        if not (order.is_endless or order.lengths) and path in self.saved.makers:
            return self.lanes.open(self.saved.makers[path], order, self.lane)
        return cast(Lane, _Unread(order.lengths[self.lane] if order.lengths else ENDLESS))


def _unknown_place(path: Path, lane: int) -> ConfigError:
    stream = f" of the stream {'/'.join(path)!r}" * bool(path)
    return ConfigError(
        f"The state does not say how far lane {lane}{stream} had got in the files, and only the "
        "saved steps could find that out",
        remedy=(
            "Resume with the steps as they were, and save again after a few batches, on several "
            "ranks in a process group",
            "pass the list of all the ranks' states",
        ),
    )
