"""A lane of records, which are read in windows or gathered by their numbers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, cast

import numpy as np

from ..._core.arrays import Ints, equal_runs, ints
from ..._core.threads import Pool
from ..._order.counted import CountedOrder, CountedWindows, Window
from ..._order.state import Marks
from ..._storage.records.gather import Gather
from ..._storage.records.refs import RecordRefs
from ..decoding import Decode
from ..numbering import Number
from ..rows import Rows
from ..stats import BYTES
from ..tables.unparsed import Unparsed
from ..windows import WindowReader

# A window's records, and the `bookmark`, the `laps` and the `new_cycles` that go with it.
_Held = tuple[RecordRefs, Any, int, list[int]]


class RecordLane:
    # See `MixLane`.
    last_change = 0

    def __init__(
        self,
        files: WindowReader,
        decode: Decode,
        first_file: int,
        pool: Pool,
        ahead: Callable[[int], int] | None,
        *,
        number: Number | None,
        record_bytes: int,
        is_large: bool,
        kept_bytes: int,
        preloads: bool,
    ) -> None:
        """`ahead` says how many windows of a size to read ahead. Without it, records are gathered.

        It then keeps a window's shuffle if that takes at most `kept_bytes`. If it `preloads`, each
        window is read into the page cache, in sequence.
        """
        self._files, self._decode, self._first_file, self._pool = files, decode, first_file, pool
        self._ahead, self._number, self._is_large = ahead, number, is_large
        self._record_bytes, self._kept_bytes, self._preloads = record_bytes, kept_bytes, preloads
        self._size, self.length = files.order.spec.window, files.windows.length
        self._held: dict[int, _Held] = {}
        self._coming: dict[int, Future[_Held]] = {}
        self._kept: dict[int, Window] = {}
        # Without counts, the window that the files have been read up to.
        self._next = self._laps = 0
        # Those of the window that was last taken from. See `Windows`.
        self.new_cycles: list[int] = []

    def take(self, places: Ints) -> Rows:
        if self.length is not None and places[-1] >= self.length:
            places = places[: places.searchsorted(self.length)]
        found = self._from_windows(places) if self._ahead else self._gathered(places)
        origins = found.origins()
        if self._first_file:
            origins = origins + ints([self._first_file, 0, 0])
        table = Unparsed(found, self._decode, self._is_large, self._number)
        return Rows(table, origins, places[: len(found)])

    def reach(self, first: int, end: int) -> int:
        """A lane without counts is asked only through the marks of a `StepLane`."""
        assert self.length is not None
        return min(end, self.length)

    def marks_at(self, place: int) -> Marks:
        return {}

    def laps(self) -> int:
        return self._laps

    def bookmark(self, place: int) -> Any:
        """JSON with which `jump` gets to the place without reading the earlier windows."""
        is_direct = self._files.order.records is not None
        return None if is_direct else self._window(place // self._size)[1]

    def jump(self, bookmark: Any) -> None:
        if self._files.order.records is None:
            self._pass_coming(-1)
            self._held.clear()
            self._next, place = bookmark or (0, None)
            self.length = None
            self._files.windows.jump(self._next, place)

    def _by_window(self, places: Ints) -> list[tuple[int, Ints | slice]]:
        """Each window's number, and the places in it."""
        size = self._size
        if len(places) and len(places) == places[-1] + 1 - places[0]:
            start, stop = int(places[0]), int(places[-1]) + 1
            numbers = range(start // size, (stop - 1) // size + 1)
            return [(n, slice(max(0, start - n * size), stop - n * size)) for n in numbers]
        return [(n, places[own] - n * size) for n, own in equal_runs(places // size)]

    def _from_windows(self, places: Ints) -> RecordRefs:
        parts = [RecordRefs.of_blocks([])] * (not len(places))
        for number, within in self._by_window(places):
            refs = self._window(number)[0]
            end = within.stop if isinstance(within, slice) else int(within[-1]) + 1
            if end >= self._size:  # It is used up.
                self._held.clear()
            parts.append(
                refs.take(within if isinstance(within, slice) else within[within < len(refs)])
            )
            if len(refs) < self._size:
                self.length = min(self.length or 1 << 62, number * self._size + len(refs))
                break
        refs = RecordRefs.join(parts)
        self._files.meter.add(BYTES, refs.size())
        return refs

    def _window(self, number: int) -> _Held:
        if number not in self._held:
            self._held.clear()
            self._pass_coming(number)
            held = (self._coming.pop(number, None) or self._start(number, 1)).result()
            self._held[number], (refs, _, self._laps, self.new_cycles) = held, held
            if self._ahead and self._pool.has_threads and len(refs) == self._size:
                count = self._ahead(refs.size())
                for later in range(number + 1 + len(self._coming), number + 1 + count):
                    self._coming[later] = self._start(later, count)
        return self._held[number]

    def _pass_coming(self, wanted: int) -> None:
        """Waits for those before it, since a later window may need the cursors that they leave."""
        while self._coming and wanted != (number := next(iter(self._coming))):
            self._coming.pop(number).exception()

    def _start(self, number: int, at_once: int) -> Future[_Held]:
        files = self._files
        place = files.windows.bookmark()
        bookmark, self._next = place and [self._next, place], number + 1

        def plan() -> Callable[[], _Held]:
            read, windows = files.plan(number, at_once), files.windows
            facts = bookmark, windows.laps(), windows.new_cycles
            return lambda: (read(), *facts)

        # Without counts planning is reading, and only one window is under way at a time.
        return self._pool.submit(plan() if files.order.records is not None else lambda: plan()())

    def _gathered(self, places: Ints) -> Gather:
        windows, reader = cast(CountedWindows, self._files.windows), self._files.reader
        if windows.is_direct:
            ids = windows.direct_ids(places)
        else:
            parts = (self._shuffle(n, windows).ids(within) for n, within in self._by_window(places))
            ids = np.concatenate([places[:0], *parts])
        on_found = functools.partial(self._files.meter.add, BYTES)
        return Gather(reader, ids, on_found, self._record_bytes)

    def _shuffle(self, number: int, windows: CountedWindows) -> Window:
        if number in self._kept:
            return self._kept[number]
        window = windows.window(number)
        window = window._replace(order=window.order.astype(np.min_scalar_type(self._size - 1)))
        is_small = sum(each.nbytes for each in window) <= self._kept_bytes
        self._kept = {number: window} if is_small else {}
        if self._preloads:
            runs = cast(CountedOrder, self._files.order).runs(window)
            self._pool.submit(functools.partial(self._files.reader.will_need, runs))
        return window
