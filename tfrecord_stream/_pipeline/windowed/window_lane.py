"""A lane whose rows come in windows. Its place is a window, and the rows used of it."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from ..._core.arrays import Ints, equal_runs, ints, ranges
from ..._core.errors import ConfigError, TFRecordError, problem_of
from ..._core.threads import Pool
from ..._core.warn import warn
from ..._order.sampler import ENDLESS
from ..checkpoint import AFRESH, Mark, Marks
from ..steps.base import too_many_skipped
from .lane import Taken, arranged
from .marks import KnownMarks
from .node import Node
from .window_maker import Made, WindowMaker

# After this many windows on the way to a place, a dry run finds the rest of the way.
_WINDOWS_BEFORE_DRY_RUN = 2


class _Window(NamedTuple):
    mark: Mark
    made: Made


class WindowLane:
    """Holds the windows in use, and makes the next one meanwhile if the pool has a thread."""

    def __init__(
        self,
        node: Node,
        lane: int,
        maker: WindowMaker,
        marks: KnownMarks,
        pool: Pool,
        records: int | None,
        dry_run: Callable[[int], object] | None,
    ) -> None:
        """`records` is its length if each record is a row. `dry_run` finds marks up to a place."""
        self.maker, self._node, self._name = maker, node, node.lane_name(lane)
        self._marks, self._pool, self._dry_run = marks, pool, dry_run
        self._is_direct = records is not None
        lengths = node.order.lengths
        self._length = ENDLESS if node.order.is_endless else lengths[lane] if lengths else records
        self._held: deque[_Window] = deque()
        self._coming: Future[Made] | None = None
        self._announced = -1
        self._move(0, 0, None)

    def reach(self, first: int, end: int) -> int:
        if self._length is None and end > self._marks.rows(self._name):
            self._cover(min(first, end - 1), end)
        return end if self._length is None else min(end, self._length)

    def take(self, places: Ints) -> Taken:
        first, end = int(places[0]), int(places[-1]) + 1
        self._cover(first, end)
        windows = list(self._held)
        owners = ints([window.mark.end for window in windows]).searchsorted(places, side="right")
        taken = arranged(
            [
                (np.arange(own.start, own.stop), self._take_from(windows[owner], places[own]))
                for owner, own in equal_runs(owners)
            ]
        )
        if end == self._row and not self._node.order.is_endless:
            # Looking ahead shows whether the count was right, and what was skipped at the end.
            self._cover(end, end + 1)
            if self._row == end:
                taken.skipped.extend((len(places) - 1, error) for error in self._unreported)
        return taken

    def marks_at(self, place: int) -> Marks:
        mark = self._marks.before(self._name, place)
        return {self._name: mark} if mark else {}

    def last_window(self, place: int) -> Mark | None:
        """The window that holds the row before the place."""
        mark = self._marks.before(self._name, place)
        if place and (not mark or mark.end < place):
            self._cover(place - 1, place)
        return self._marks.before(self._name, place)

    def laps(self) -> int:
        return self.maker.input.laps()

    def _take_from(self, window: _Window, places: Ints) -> Taken:
        mark, made = window
        rows, sizes = places - mark.first_row, np.ones_like(places)
        skipped = [] if rows[0] else [(0, error) for error in made.skipped]
        if made.bounds is not None:
            sizes = np.diff(made.bounds)[rows]
            rows = ranges(made.bounds[rows], sizes)
        is_news = mark.window != self._announced and not self._is_direct
        self._announced = mark.window
        return Taken(made.rows.take(rows), sizes, [(0, self._name, mark)] * is_news, skipped)

    def _cover(self, first: int, end: int) -> None:
        """Holds the windows with the rows from `first` up to `end`, as far as there are any."""
        held = self._held
        while held and held[0].mark.end <= first:
            held.popleft()
        if (held[0].mark.first_row if held else self._row) > first:
            held.clear()
            self._move(0, 0, None)
        if not held:
            self._skip_towards(first)
        made = 0
        while self._row < end and not self._has_ended:
            if made == _WINDOWS_BEFORE_DRY_RUN and self._row < first and self._dry_run:
                self._pool.submit(functools.partial(self._dry_run, first)).result()
                self._skip_towards(first)
            window, made = self._advance(), made + 1
            if window.mark.rows and window.mark.end > first:
                held.append(window)
            del window
        if self._node.order.is_endless:
            self._marks.forget(self._name, first)
        if self._pool.has_threads and not (self._coming or self._has_ended):
            self._coming = self._submit()

    def _skip_towards(self, place: int) -> None:
        if self._is_direct:
            window, within = divmod(place, self._node.order.spec.window)
            mark: Mark | None = Mark(window, place - within, within + 1)
        else:
            mark = self._marks.before(self._name, place)
        if mark:
            window, row = (
                (mark.window, mark.first_row) if place < mark.end else (mark.window + 1, mark.end)
            )
            if window > self._window:
                self._move(window, row, mark.bookmark)

    def _move(self, window: int, row: int, bookmark: object) -> None:
        self._window, self._row, self._has_ended = window, row, False
        self._jump: list[object] = [bookmark]
        self._coming = None
        # What was skipped in windows without rows, since the last one that had any.
        self._unreported: list[TFRecordError] = []

    def _submit(self) -> Future[Made]:
        maker, number, jump, self._jump = self.maker, self._window, self._jump, []

        def make() -> Made:
            for bookmark in jump:
                maker.input.jump(bookmark)
            return maker.make(number)

        return self._pool.submit(make)

    def _advance(self) -> _Window:
        coming, self._coming = self._coming or self._submit(), None
        try:
            made = coming.result()
        finally:
            del coming  # It would form a cycle with its own error.
        count = len(made.rows) if made.bounds is None else len(made.bounds) - 1
        mark = Mark(self._window, self._row, count, made.bookmark)
        self._require_as_before(mark, made.is_last)
        self._window, self._row, self._has_ended = mark.window + 1, mark.end, made.is_last
        self._unreported += made.skipped
        if count:
            made, self._unreported = made._replace(skipped=self._unreported), []
            if not self._is_direct:
                self._marks.add(self._name, mark)
        elif len(set(map(str, self._unreported))) > (
            limit := self._node.chain.source.options.max_errors
        ):
            raise too_many_skipped(self._unreported[-1], limit)
        if made.is_last:
            self._length = mark.end
            for error in () if mark.end else self._unreported:  # No row will bring them along.
                warn(f"Skipped {problem_of(error)}.")
        return _Window(mark, made)

    def _require_as_before(self, mark: Mark, is_last: bool) -> None:
        known, length = self._marks.of_window(self._name, mark.window), self._length
        if known and known[:3] != mark[:3]:
            found = f"made {mark.rows:,} rows of a window that gave {known.rows:,} before"
        elif length is not None and (mark.end > length or (is_last and mark.end < length)):
            least = "" if is_last else "at least "
            found = f"made {least}{mark.end:,} rows of a lane that gave {length:,} before"
        else:
            return
        steps = ".".join(map(str, self._node.chain.window_steps)) or "reading"
        raise ConfigError(
            f"In {self._node.title}{steps}: the steps {found}, so rows would be lost or repeated",
            remedy=(
                "Make each function depend only on its input, and take random numbers from a "
                f"parameter named rng. If you changed one since the state was saved, {AFRESH}"
            ),
        )
