"""A lane of what steps make of another lane. Its place is a window, and the rows used of it."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

from ..._core.arrays import Ints, equal_runs, ints, ranges
from ..._core.errors import ConfigError, Remedy, problem_of
from ..._core.replay import Replay
from ..._core.threads import Pool
from ..._core.warn import warn
from ..._order.sampler import ENDLESS
from ..._order.state import Mark, Marks
from ..rows import Rows, Skipped, no_rows
from ..steps.base import is_newly_skipped
from .lane import interleaved
from .leftovers import LeftoverMaker
from .marks import KnownMarks
from .window_maker import Portion, WindowMaker

# After this many windows on the way to a place, a dry run finds the rest of the way.
_WINDOWS_BEFORE_DRY_RUN = 2
# The portions that may be held to reach a mark. A later one is checked when its turn comes.
_MOST_CHECKED = 3


class StepLane:
    """Holds the portions in use, and makes the next one meanwhile if the pool has a thread."""

    def __init__(
        self,
        maker: WindowMaker | LeftoverMaker,
        marks: KnownMarks,
        pool: Pool,
        dry_run: Callable[[int], object] | None,
    ) -> None:
        """`dry_run` finds the marks up to a place."""
        self.maker, self._name = maker, maker.stream.lane_name(maker.lane)
        self._marks, self._pool, self._dry_run = marks, pool, dry_run
        self._is_endless, lengths = maker.order.is_endless, maker.order.lengths
        self.length = ENDLESS if self._is_endless else lengths[maker.lane] if lengths else None
        self._held: deque[Portion] = deque()
        self._coming: Future[Portion] | None = None
        self._announced: Mark | None = None
        self._move(0, 0, None)

    def take(self, places: Ints) -> Rows:
        """Under `batch_by_length`, each place has a whole batch."""
        places = places[: places.searchsorted(self.reach(int(places[0]), int(places[-1]) + 1))]
        if not len(places):
            return no_rows()
        first, end = int(places[0]), int(places[-1]) + 1
        self._cover(first, end)
        held = list(self._held)
        owners = ints([portion.mark.end for portion in held]).searchsorted(places, side="right")
        dealt, rows = interleaved(
            [self._take_from(held[owner], places[own]) for owner, own in equal_runs(owners)]
        )
        rows.dealt = dealt
        if end == self._row and not self._is_endless:
            # Looking ahead shows whether the count was right, and what was skipped at the end.
            self._cover(end, end + 1)
            if self._row == end:
                last = int(dealt.searchsorted(dealt[-1]))
                rows.met = [*rows.met, *((last, each) for each in self._unreported)]
        return rows

    def reach(self, first: int, end: int) -> int:
        if self.length is None and end > self._marks.rows(self._name):
            self._cover(min(first, end - 1), end)
        return end if self.length is None else min(end, self.length)

    def marks_at(self, place: int) -> Marks:
        mark = self._marks.before(self._name, place)
        return {self._name: mark} if mark else {}

    def laps(self) -> int:
        return self.maker.input.laps()

    def last_window(self, place: int) -> Mark | None:
        """The window that holds the row before the place."""
        mark = self._marks.before(self._name, place)
        if place and (not mark or mark.end < place):
            replay = Replay(
                f"run {self.maker.title} again on the earlier records of lane {self.maker.lane}",
                "A state knows the lanes of all ranks if it is saved in their process group",
                *(mark.end if mark else 0, place, self.maker.stream.tuning.long_replay_seconds),
            )
            self._cover(place - 1, place, replay.note)
        return self._marks.before(self._name, place)

    def _take_from(self, portion: Portion, places: Ints) -> tuple[Ints, Rows]:
        """Also the place of each row."""
        mark, chosen = portion.mark, places - portion.first_row
        met = [] if chosen[0] else portion.skipped
        if portion.bounds is not None:
            sizes = np.diff(portion.bounds)[chosen]
            chosen, places = ranges(portion.bounds[chosen], sizes), np.repeat(places, sizes)
        rows = portion.rows.take(chosen)
        rows.met = [(0, each) for each in met]
        if mark is not self._announced:
            rows.met, self._announced = [(0, (self._name, mark)), *rows.met], mark
        return places, rows

    def _cover(self, first: int, end: int, note: Callable[[int], object] = bool) -> None:
        """Holds the portions with the rows from `first` up to `end`, as far as there are any."""
        held = self._held
        while held and held[0].mark.end <= first:
            held.popleft()
        if (held[0].first_row if held else self._row) > first:
            held.clear()
            self._move(0, 0, None)
        if not held:
            self._skip_towards(first)
        dry_run, late = self._dry_run, self._window + _WINDOWS_BEFORE_DRY_RUN
        # No row should be given before a saved mark has shown that they are the same as then.
        known = self._marks.before(self._name, first + 1)
        checked = known.end if known and known.is_open else 0
        while not self._has_ended and self._row < max(end, checked * (len(held) < _MOST_CHECKED)):
            if dry_run and self._window == late and self._row < first:
                self._pool.submit(functools.partial(dry_run, first)).result()
                self._skip_towards(first)
                dry_run = None
            portion = self._advance()
            if portion.mark.end > max(first, portion.first_row):
                held.append(portion)
            del portion
            note(self._row)
        if self._is_endless:
            self._marks.forget(self._name, first)
        if self._pool.has_threads and not (self._coming or self._has_ended):
            self._coming = self._submit()

    def _skip_towards(self, place: int) -> None:
        if mark := self._marks.before(self._name, place):
            is_inside = mark.is_open or place < mark.end
            window, row = (
                (mark.window, mark.first_row) if is_inside else (mark.window + 1, mark.end)
            )
            if window > self._window:
                self._move(window, row, mark.bookmark)

    def _move(self, window: int, row: int, bookmark: object) -> None:
        self._window, self._row, self._has_ended = window, row, False
        self._jump: list[object] = [bookmark]
        self._coming = None
        # What was skipped in portions without rows, since the last one that had any.
        self._unreported: list[Skipped] = []
        self._seen: set[str] = set()

    def _submit(self) -> Future[Portion]:
        maker, number, row, jump, self._jump = self.maker, self._window, self._row, self._jump, []

        def make() -> Portion:
            for bookmark in jump:
                maker.jump(bookmark)
            return maker.make(number, row)

        return self._pool.submit(make)

    def _advance(self) -> Portion:
        coming, self._coming = self._coming or self._submit(), None
        try:
            portion = coming.result()
        except BaseException:
            # A window that was broken off can only be made from its start.
            self._held.clear()
            self._move(0, 0, None)
            raise
        finally:
            del coming  # It would form a cycle with its own error.
        mark = portion.mark
        if self._marks.are_checked:
            self._require_as_before(portion)
        self._window, self._row = mark.window + (not mark.is_open), mark.end
        self._has_ended = portion.is_last
        self._unreported += portion.skipped
        if mark.rows:
            self._marks.add(self._name, mark)
        if mark.end > portion.first_row:
            portion, self._unreported = portion._replace(skipped=self._unreported), []
            self._seen.clear()
        else:
            for _, error in portion.skipped:
                is_newly_skipped(error, self._seen, self.maker.stream.options.max_errors)
        if portion.is_last:
            self.length = mark.end
            for _, error in () if mark.end else self._unreported:  # No row will bring them along.
                warn(f"Skipped {problem_of(error)}.")
        return portion

    def _require_as_before(self, portion: Portion) -> None:
        mark, is_last = portion.mark, portion.is_last
        known, length = self._marks.of_window(self._name, mark.window), self.length
        if known and _contradict(known, mark):
            made, before = (f"{'at least ' * m.is_open}{m.rows:,}" for m in (mark, known))
            found = f"made {made} rows of a window that gave {before} before"
        elif (
            known
            and known.digest is not None
            and portion.digest_at(known.end) not in (None, known.digest)
        ):
            found = "made other rows of a window than before, or rows of other sizes"
        elif length is not None and (mark.end > length or (is_last and mark.end < length)):
            least = "" if is_last else "at least "
            found = f"made {least}{mark.end:,} rows of a lane that gave {length:,} before"
        else:
            return
        raise ConfigError(
            f"In {self.maker.title}: the steps {found}, so rows would be lost or repeated",
            remedy=(
                "Make each function depend only on its input, and take random numbers from a "
                "parameter named rng. If you changed one or what it gets since the state was "
                "saved, undo that",
                Remedy.RESUME_UNSEEN,
            ),
        )


def _contradict(one: Mark, other: Mark) -> bool:
    """Of two marks of a window."""
    shorter = min(one, other, key=lambda mark: mark.rows)
    return one.first_row != other.first_row or (one.rows != other.rows and not shorter.is_open)
