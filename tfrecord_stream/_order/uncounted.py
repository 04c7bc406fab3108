"""The order without record counts, which finds the end of each file by reading it."""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._core.arrays import Ints, bounds_of
from .keyed import Use, permutation
from .sampler import ENDLESS, Sampler, arrange
from .spec import OrderSpec, Sources


class Piece(NamedTuple):
    """The records of a file whose number, modulo `period`, lies from `low` up to `high`."""

    file: int
    low: int = 0
    high: int = 1
    period: int = 1

    def record(self, index: int) -> int:
        """The number in the file of the piece's record `index`."""
        laps, within = divmod(index, self.high - self.low)
        return laps * self.period + self.low + within

    def count_below(self, record: int) -> int:
        laps, within = divmod(record, self.period)
        return laps * (self.high - self.low) + min(max(within, self.low), self.high) - self.low


class Request(NamedTuple):
    piece: Piece
    first: int
    size: int


# Reads each request, and says how many records it found.
Read = Callable[[list[Request]], list[int]]


class UncountedOrder:
    def __init__(self, layout: OrderSpec, sources: Sources, file_sizes: Ints) -> None:
        self.layout, self.sources, self._file_sizes = layout, sources, file_sizes
        self._splits: dict[int, _Split] = {}

    def lane(self, lane: int, on_empty_source: Callable[[int], None]) -> UncountedLane:
        return UncountedLane(self, lane, on_empty_source)

    def share(self, source: int, share: int) -> list[Piece]:
        if source not in self._splits:
            files = self.sources.files(source)
            self._splits[source] = _Split(self.layout, source, files.start, self._file_sizes[files])
        return self._splits[source].share(share)


class UncountedLane:
    """One logical stream, whose windows come only in sequence. Not thread-safe."""

    def __init__(
        self, order: UncountedOrder, lane: int, on_empty_source: Callable[[int], None]
    ) -> None:
        self._layout, self._lane, self._on_empty_source = order.layout, lane, on_empty_source
        self._feeds = [_Feed(order, source, lane) for source in range(len(order.sources))]
        key = order.layout.key(Use.SAMPLER, lane)
        self._sampler = Sampler(order.sources.periods, [ENDLESS] * len(self._feeds), key)
        self.next_window = 0

    def advance(self, read: Read) -> Ints:
        """Reads the next window, and returns its order among all the records read for it."""
        layout, sampler = self._layout, self._sampler
        before = sampler.taken.copy()
        found = np.zeros_like(before)
        runs: list[tuple[tuple[int, int], int]] = []
        while True:
            sources = sampler.draw(layout.window)
            self._fill(sampler.taken - before, found, runs, read)
            ended = np.flatnonzero(before + found < sampler.taken)
            if not len(ended):
                break
            # Drawing again gives the order that the sampler would have made with known sizes.
            sampler.sizes[ended] = (before + found)[ended]
            sampler.taken = before.copy()
            if layout.stop == "never":
                for source in ended.tolist():
                    self._on_empty_source(source)
        numbers = {group: n for n, group in enumerate(sorted({group for group, _ in runs}))}
        key = layout.key(Use.WINDOW, self._lane, self.next_window) if layout.shuffle else None
        self.next_window += 1
        return arrange(sources, [numbers[group] for group, _ in runs], [n for _, n in runs], key)

    def _fill(
        self, wanted: Ints, found: Ints, runs: list[tuple[tuple[int, int], int]], read: Read
    ) -> None:
        while True:
            asked = [
                (source, request)
                for source in np.flatnonzero(found < wanted).tolist()
                for request in self._feeds[source].ask(int(wanted[source] - found[source]))
            ]
            if not asked:
                return
            counts = read([request for _, request in asked])
            for (source, request), count in zip(asked, counts, strict=True):
                feed = self._feeds[source]
                feed.answer(request, count)
                found[source] += count
                runs.append(((source, feed.cycle), count))


class _Feed:
    """A lane's share of one source: a queue of pieces, a few of which are open at a time."""

    def __init__(self, order: UncountedOrder, source: int, lane: int) -> None:
        self._order, self._source, self._lane = order, source, lane
        self._tracks = order.sources.tracks(source, order.layout)
        self._waiting: deque[Piece] = deque()
        # Each open piece with its next index, the one that was served longest ago first.
        self._open: dict[Piece, int] = {}
        self.cycle = self._last_fruitful_cycle = -1

    def ask(self, count: int) -> list[Request]:
        """Requests for `count` records. None come once the share has ended."""
        while not (self._open or self._waiting):
            if not self._start_cycle():
                return []
        while self._waiting and len(self._open) < self._tracks:
            self._open[self._waiting.popleft()] = 0
        each, extra = divmod(count, len(self._open))
        return [
            Request(piece, first, each + (turn < extra))
            for turn, (piece, first) in enumerate(self._open.items())
            if turn < count
        ]

    def answer(self, request: Request, count: int) -> None:
        del self._open[request.piece]
        if count == request.size:
            self._open[request.piece] = request.first + count
        if count:
            self._last_fruitful_cycle = self.cycle

    def _start_cycle(self) -> bool:
        layout = self._order.layout
        if self.cycle >= 0 and layout.stop != "never":
            return False
        if self.cycle - self._last_fruitful_cycle >= layout.lanes:  # Every share is empty.
            return False
        self.cycle += 1
        pieces = self._order.share(self._source, (self._lane + self.cycle) % layout.lanes)
        if layout.shuffle:
            key = layout.key(Use.FILES, self._source, self.cycle, self._lane)
            pieces = [pieces[index] for index in permutation(key, len(pieces)).tolist()]
        self._waiting.extend(pieces)
        return True


class _Split:
    """Divides a source's files among the lanes by size, whole if that comes out even enough."""

    def __init__(self, layout: OrderSpec, source: int, first_file: int, sizes: Ints) -> None:
        files = np.flatnonzero(sizes)
        if layout.shuffle:
            files = files[permutation(layout.key(Use.SHARES, source), len(files))]
        self._lanes, self._files = layout.lanes, files + first_file
        self._bounds = bounds_of(sizes[files])
        self._owners = _balance(sizes[files].tolist(), layout.lanes)

    def share(self, share: int) -> list[Piece]:
        if self._owners is not None:
            return [Piece(file) for file in self._files[self._owners == share].tolist()]
        # Each file is cut into `lanes` strides, laid end to end by size. A stride goes to the share
        # that holds its middle.
        lanes, total = self._lanes, int(self._bounds[-1])
        first = int(self._bounds.searchsorted(total * share // lanes, side="right")) - 1
        last = int(self._bounds.searchsorted(-(-total * (share + 1) // lanes)))
        pieces = []
        for index in range(first, min(last, len(self._files))):
            start, end = self._bounds[index : index + 2].tolist()
            size = end - start
            low, high = (
                min(max(-((size - 2 * (total * edge - start * lanes)) // (2 * size)), 0), lanes)
                for edge in (share, share + 1)
            )
            if low < high:
                file = int(self._files[index])
                pieces.append(Piece(file) if high - low == lanes else Piece(file, low, high, lanes))
        return pieces


def _balance(sizes: list[int], lanes: int) -> Ints | None:
    """The lane of each whole file, or None if the lightest lane has under 3/4 of the heaviest."""
    if len(sizes) < lanes:
        return None
    loads = [(0, lane) for lane in range(lanes)]
    owners = np.empty(len(sizes), dtype=np.int64)
    for file, size in enumerate(sizes):
        load, owners[file] = loads[0]
        heapq.heapreplace(loads, (load + size, loads[0][1]))
    return owners if 4 * loads[0][0] >= 3 * max(loads)[0] else None
