"""The order without record counts, which finds the end of each file by reading it."""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from .._core.arrays import Ints, bounds_of
from .keyed import Use, permutation
from .protocol import Files, Piece, Read, Request
from .sampler import ENDLESS, Sampler, arrange
from .shares import lane_by_lane, side_by_side
from .spec import OrderSpec, Sources


class UncountedOrder:
    records: int | None = None

    def __init__(self, spec: OrderSpec, sources: Sources, file_sizes: Ints) -> None:
        self.spec, self.sources, self._file_sizes = spec, sources, file_sizes
        self._splits: dict[int, _Split] = {}

    def lane(self, lane: int) -> UncountedWindows:
        return UncountedWindows(self, lane)

    def share(self, source: int, share: int) -> list[Piece]:
        if source not in self._splits:
            files = self.sources.files(source)
            self._splits[source] = _Split(self.spec, source, files.start, self._file_sizes[files])
        return self._splits[source].share(share)


class UncountedWindows:
    """They come only in sequence."""

    length: int | None = None

    def __init__(self, order: UncountedOrder, lane: int) -> None:
        self._order, self._spec, self._lane = order, order.spec, lane
        self.new_cycles: list[int] = []
        self.jump(0, None)

    def read_window(self, number: int, files: Files) -> Ints:
        while self._next_window < number:
            files.report_skipping(self._next_window, number)
            if len(self.advance(files.skip_pieces, files.report_empty)) < self._spec.window:
                break
        return self.advance(files.read_pieces, files.report_empty)

    def bookmark(self) -> list[Any]:
        taken, sizes = self._sampler.taken.tolist(), self._sampler.sizes.tolist()
        return [
            [done, done == size, *feed.bookmark()]
            for done, size, feed in zip(taken, sizes, self._feeds, strict=True)
        ]

    def jump(self, number: int, bookmark: list[Any] | None) -> None:
        """Without a bookmark, the lane is read from its start."""
        order = self._order
        self._feeds = [_Feed(order, source, self._lane) for source in range(len(order.sources))]
        key = order.spec.key(Use.SAMPLER, self._lane)
        self._sampler = Sampler(order.sources.periods, [ENDLESS] * len(self._feeds), key)
        self._next_window = number if bookmark else 0
        for source, (done, has_ended, *place) in enumerate(bookmark or ()):
            self._sampler.taken[source] = done
            self._sampler.sizes[source] = done if has_ended else ENDLESS
            self._feeds[source].jump(*place)

    def laps(self) -> int:
        live = np.flatnonzero(self._sampler.sizes == ENDLESS).tolist()
        return min((self._feeds[n].cycle for n in live), default=0) // self._spec.lanes

    def advance(self, read: Read, on_empty_source: Callable[[int], None]) -> Ints:
        """Reads the next window, and returns its order among all the records read for it."""
        spec, sampler = self._spec, self._sampler
        before, cycle = sampler.taken.copy(), self._feeds[0].cycle
        found = np.zeros_like(before)
        runs: list[tuple[tuple[int, int], int]] = []
        while True:
            sources = sampler.draw(spec.window)
            self._fill(sampler.taken - before, found, runs, read)
            ended = np.flatnonzero(before + found < sampler.taken)
            if not len(ended):
                break
            # Drawing again gives the order that the sampler would have made with known sizes.
            sampler.sizes[ended] = (before + found)[ended]
            sampler.taken = before.copy()
            if spec.stop == "never":
                for source in ended.tolist():
                    on_empty_source(source)
        numbers = {group: n for n, group in enumerate(sorted({group for group, _ in runs}))}
        key = spec.key(Use.WINDOW, self._lane, self._next_window) if spec.shuffle else None
        self._next_window += 1
        groups, counts = [numbers[group] for group, _ in runs], [count for _, count in runs]
        if len(self._feeds) == 1:
            cycles = pairwise([cycle, *(own for (_, own), _ in runs)])
            starts = zip(accumulate(counts, initial=0), cycles, strict=False)
            self.new_cycles = [start for start, (last, own) in starts if own != last]
        return arrange(sources, groups, counts, key)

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
        self._tracks = order.sources.tracks(source, order.spec)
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

    def bookmark(self) -> list[Any]:
        opened = [[*piece, first] for piece, first in self._open.items()]
        return [self.cycle, self._last_fruitful_cycle, len(self._waiting), opened]

    def jump(self, cycle: int, last_fruitful: int, waiting: int, opened: list[list[int]]) -> None:
        self.cycle, self._last_fruitful_cycle = cycle, last_fruitful
        self._waiting.extend(self._pieces()[-waiting:] if waiting else ())
        self._open = {Piece(*piece): first for *piece, first in opened}

    def _start_cycle(self) -> bool:
        spec = self._order.spec
        if self.cycle >= 0 and spec.stop != "never":
            return False
        if self.cycle - self._last_fruitful_cycle >= spec.lanes:  # Every share is empty.
            return False
        self.cycle += 1
        self._waiting.extend(self._pieces())
        return True

    def _pieces(self) -> list[Piece]:
        spec = self._order.spec
        pieces = self._order.share(self._source, (self._lane + self.cycle) % spec.lanes)
        if spec.shuffle:
            key = spec.key(Use.FILES, self._source, self.cycle, self._lane)
            pieces = [pieces[index] for index in permutation(key, len(pieces)).tolist()]
        return pieces


class _Split:
    """Divides a source's files among the lanes by size, whole if that comes out even enough."""

    def __init__(self, spec: OrderSpec, source: int, first_file: int, sizes: Ints) -> None:
        files = np.flatnonzero(sizes)
        key = spec.key(Use.SHARES, source) if spec.shuffle else None
        if spec.balance:
            files = files[side_by_side(key, len(files), spec.lanes)]
        elif key is not None:
            files = files[permutation(key, len(files))]
        self._owners = _balance(sizes[files].tolist(), spec.lanes)
        if spec.balance and self._owners is None:
            files = lane_by_lane(files, spec.lanes)
        self._lanes, self._files = spec.lanes, files + first_file
        self._bounds = bounds_of(sizes[files])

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
