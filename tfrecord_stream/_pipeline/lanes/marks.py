"""What is known of where the windows of each lane lie."""

from __future__ import annotations

import bisect
from operator import attrgetter

from ..._order.state import Mark, Marks

_WINDOW, _FIRST_ROW = attrgetter("window"), attrgetter("first_row")


class KnownMarks:
    """Only windows with rows have one. One thread at a time uses those of one lane."""

    def __init__(self, marks: Marks, are_checked: bool = True) -> None:
        """If they `are_checked`, a window that does not fit its mark is an error."""
        self.are_checked = are_checked
        self._lanes: dict[str, list[Mark]] = {}
        self.update(marks)

    def update(self, marks: Marks) -> None:
        for name, mark in marks.items():
            self.add(lane_of(name), Mark(*mark))

    def add(self, lane: str, mark: Mark) -> None:
        marks = self._lanes.setdefault(lane, [])
        index = bisect.bisect_left(marks, mark.window, key=_WINDOW)
        if index == len(marks) or marks[index].window != mark.window:
            marks.insert(index, mark)
        elif mark.progress > marks[index].progress:
            marks[index] = mark

    def of_window(self, lane: str, window: int) -> Mark | None:
        marks = self._lanes.get(lane, [])
        index = bisect.bisect_left(marks, window, key=_WINDOW)
        return marks[index] if index < len(marks) and marks[index].window == window else None

    def before(self, lane: str, row: int) -> Mark | None:
        """The last that starts before the row."""
        marks = self._lanes.get(lane, [])
        index = bisect.bisect_left(marks, row, key=_FIRST_ROW)
        return marks[index - 1] if index else None

    def all(self, lane: str | None = None) -> dict[str, Mark]:
        """Those of one lane or of all, under names that `update` takes."""
        names = self._lanes if lane is None else [lane]
        return {f"{name}@{m.window}": m for name in names for m in self._lanes.get(name, ())}

    def rows(self, lane: str) -> int:
        """How many the lane has, at least."""
        return marks[-1].end if (marks := self._lanes.get(lane)) else 0

    def forget(self, lane: str, row: int) -> None:
        """Keeps only what is needed from the row on."""
        marks = self._lanes.get(lane, [])
        del marks[: max(0, bisect.bisect_left(marks, row, key=_FIRST_ROW) - 1)]


def lasting(marks: Marks) -> dict[str, Mark]:
    """Under names that a later window of their lane does not replace."""
    return {f"{lane}@{mark.window}": mark for lane, mark in marks.items()}


def lane_of(name: str) -> str:
    return name.partition("@")[0]
