"""Each rank's latest marks, so that one rank's state can hold those of all."""

from __future__ import annotations

import zlib
from collections.abc import Iterator

import msgspec

from ..._order.state import Mark, MarkColumns, Marks, State, as_columns, from_columns, later_marks
from .identity import digest
from .store import Notes


class _Note(msgspec.Struct, array_like=True):
    # From 1.
    number: int
    order: str
    # That of the deal, when the rank had come this far.
    position: int
    marks: MarkColumns


class MarkNotes:
    """Those of one loader.

    A mark is of no use to a state that lies before it, and other ranks may be ahead. So each keeps
    earlier notes too, at ages that double: note n has the slot of the lowest bit that is set in n.
    """

    def __init__(self) -> None:
        self._start: State | None = None
        self._order, self._prefix, self._number, self._position = "", "", 0, 0
        self._marks: dict[str, Mark] = {}

    def post(self, notes: Notes, key: str, start: State, position: int, news: Marks) -> None:
        """`start` is that of the pass that has delivered the `news`."""
        if start is not self._start:
            self._start, order = start, digest(start.order)
            if order != self._order or start.position < self._position:
                self._order, self._marks = order, {}
        if is_first := notes.prefix != self._prefix:
            self._prefix, self._number = notes.prefix, 0
        self._marks.update(news)
        self._number, self._position = self._number + 1, position
        note = _Note(self._number, self._order, position, as_columns(self._marks))
        packed, own = zlib.compress(msgspec.msgpack.encode(note)), f"{key}/{notes.rank}"
        notes.put({own: packed, f"{own}/{self._number & -self._number}": packed})
        if is_first:
            notes.add_line(key, str(notes.rank))


def marks_of_all(notes: Notes, key: str, state: State) -> Marks:
    """The state's own, and those that the other ranks had when they were at its position."""
    marks, order = dict(state.marks), digest(state.order)
    # For each rank: the key to try next, and those of its earlier notes.
    wanted: list[tuple[str, Iterator[str] | None]] = [
        (f"{key}/{rank}", None) for rank in set(notes.lines(key)) - {str(notes.rank)}
    ]
    while wanted:
        found, wanted = zip(wanted, notes.get([name for name, _ in wanted]), strict=False), []
        for (name, earlier), packed in found:
            note = msgspec.msgpack.decode(zlib.decompress(packed), type=_Note)
            if note.order == order and note.position <= state.position:
                marks |= later_marks(marks, from_columns(note.marks))
                continue
            earlier = earlier or _earlier(name, note.number)
            if following := next(earlier, None):
                wanted.append((following, earlier))
    return marks


def _earlier(name: str, number: int) -> Iterator[str]:
    """The keys of the notes that are kept from before this one, the latest first."""
    slots = [1 << bit for bit in range(number.bit_length())]
    ages = sorted(((number - slot) % (2 * slot), slot) for slot in slots)
    return (f"{name}/{slot}" for age, slot in ages if age)
