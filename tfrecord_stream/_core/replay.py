"""Tells of a long way back to a saved position, which would otherwise look like a hang."""

from __future__ import annotations

import logging
import time

from .warn import warn

_log = logging.getLogger("tfrecord_stream")
# It judges its pace once this part of a long time has passed, and reports so often.
_TRIAL, _REPORTS = 20, 10


class Replay:
    """Progress is logged in lines, since a job's ranks seldom have a terminal."""

    def __init__(self, task: str, remedy: str, first: int, end: int, long_seconds: float) -> None:
        self._task, self._remedy, self._first, self._end = task, remedy, first, end
        self._long, self._started = long_seconds, time.monotonic()
        # The time of the next report, once it is known to be long.
        self._next: float | None = None

    def note(self, place: int) -> None:
        spent, done = time.monotonic() - self._started, place - self._first
        if not 0 < done < self._end - self._first or spent < self._long / _TRIAL:
            return
        left = spent * (self._end - place) / done
        if left >= self._long and self._next is None:
            warn(
                f"To get to its position, the loader must {self._task}, which will take about "
                f"{_in_words(left)}. Other ranks may time out meanwhile. {self._remedy}."
            )
        elif self._next is not None and spent >= self._next:
            part = done / (self._end - self._first)
            _log.warning("%.0f%% of the way to the position, %s left", 100 * part, _in_words(left))
        else:
            return
        self._next = spent + min(6 * self._long, (spent + left) / _REPORTS)


def _in_words(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} minutes"
