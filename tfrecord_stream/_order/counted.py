"""The order when record counts are known, in which any position can be found directly.

A record's id is its number among the records of all files, in the order of the files.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from .._core.arrays import Ints, bounds_of, groups, ints, ranges
from .._core.draws import draws
from .keyed import Use, permutation, permute
from .protocol import Files, Run
from .sampler import ENDLESS, Sampler, arrange
from .shares import FileShares, Shares, StripedShares
from .spec import OrderSpec, Sources, Stop

# The first id, the count, and what `Window.following` holds.
_IdRun: TypeAlias = tuple[int, int, int]
# Where a window's part of a track begins and ends in its line, and where the track ends.
_Span: TypeAlias = tuple[int, int, int]
# For fewer than one in so many of a window's ids, a search beats listing them all.
_FEW = 8


class Window(NamedTuple):
    """Runs of consecutive ids, each within one file, and the order in which to emit them."""

    firsts: Ints
    counts: Ints
    order: Ints
    # For each run, how many of the next records of its file the lane will read in later windows.
    following: Ints

    def ids(self, places: Ints | slice = slice(None)) -> Ints:
        indices = self.order[places]
        if len(indices) * _FEW > len(self.order):
            return ranges(self.firsts, self.counts)[indices]
        starts = bounds_of(self.counts)
        runs = starts.searchsorted(indices, side="right") - 1
        return ints(self.firsts[runs] + indices - starts[runs])


def records_in_pass(sources: Sources, record_bounds: Ints, stop: Stop) -> list[int]:
    """How many records each source gives to a finite pass, or to one cycle of an endless one."""
    sizes: list[int] = np.diff(record_bounds[sources.file_bounds]).tolist()
    if stop != "first":
        return sizes
    end = min(size * period for size, period in zip(sizes, sources.periods, strict=True))
    return [
        min(size, (end + period // 2) // period)
        for size, period in zip(sizes, sources.periods, strict=True)
    ]


class CountedOrder:
    def __init__(
        self,
        spec: OrderSpec,
        sources: Sources,
        record_bounds: Ints,
        file_sizes: Ints | None = None,
    ) -> None:
        """`file_sizes` are in bytes. Without them, all records count as equally large."""
        self.spec, self.sources, self.record_bounds = spec, sources, record_bounds
        self.sizes = records_in_pass(sources, record_bounds, spec.stop)
        self.records: int | None = sum(self.sizes)
        self._lines: dict[tuple[int, int], _Line] = {}
        # One lane, and those of a global shuffle, are alike as they are.
        self.balanced: list[Shares] = []
        if spec.balance and spec.lanes > 1 and spec.shuffle != "global":
            kind = StripedShares if spec.mode == "offsets" else FileShares
            sizes = np.diff(record_bounds) if file_sizes is None else file_sizes
            self.balanced = [
                kind(spec, source, record_bounds[files.start : files.stop + 1], sizes[files])
                for source, files in enumerate(map(sources.files, range(len(sources))))
            ]

    def lane(self, lane: int) -> CountedWindows:
        return CountedWindows(self, lane)

    def runs(self, window: Window) -> list[Run]:
        files = self.record_bounds.searchsorted(window.firsts, side="right") - 1
        firsts = window.firsts - self.record_bounds[files]
        return list(zip(files.tolist(), firsts.tolist(), window.counts.tolist(), strict=True))

    def line(self, source: int, cycle: int) -> _Line:
        # Where a cycle ends, each lane in turn asks for that one and the next.
        line = self._lines.get(slot := (source, cycle % 2))
        if line is None or line.cycle != cycle:
            line = self._lines[slot] = _Line.of_source(self, source, cycle)
        return line

    def shares(self, lane: int) -> tuple[list[int], list[int]]:
        """Where the lane's share of each source starts, and its size.

        A finite lane is as long as the runs that are dealt from it, and takes that part of every
        source. Halving the lanes again and again keeps each rounding error under a few records.
        """
        lanes, run = self.spec.lanes, self.spec.run
        if self.balanced:
            return self._balanced_shares(lane)
        if self.spec.stop == "never":
            starts = [size * lane // lanes for size in self.sizes]
            return starts, [ENDLESS if size else 0 for size in self.sizes]
        rounds, rest = divmod(sum(self.sizes), lanes * run)

        def dealt(low: int, high: int) -> int:
            return rounds * run * (high - low) + min(rest, high * run) - min(rest, low * run)

        own = bounds_of(self.sizes).astype(object)
        before = own * 0
        low, high = 0, lanes
        while high - low > 1:
            middle = (low + high) // 2
            left = own * dealt(low, middle) // max(1, dealt(low, high))
            if lane < middle:
                own, high = left, middle
            else:
                before, own, low = before + left, own - left, middle
        return np.diff(before).tolist(), np.diff(own).tolist()

    def _balanced_shares(self, lane: int) -> tuple[list[int], list[int]]:
        starts, sizes = [], []
        for shares, size in zip(self.balanced, self.sizes, strict=True):
            share = lane + shares.first_share
            # Under stop="first", a pass takes the same fraction of each share.
            low, high = (shares.start(share + n) * size // max(1, shares.records) for n in (0, 1))
            starts.append(low)
            sizes.append(ENDLESS if size and self.spec.is_endless else high - low)
        return starts, sizes


class CountedWindows:
    def __init__(self, order: CountedOrder, lane: int) -> None:
        self._order, self._spec, self._lane = order, order.spec, lane
        self._starts, self._sizes = order.shares(lane)
        self.length: int | None = min(sum(self._sizes), ENDLESS)
        key = order.spec.key(Use.SAMPLER, lane)
        self._sampler = Sampler(order.sources.periods, self._sizes, key)
        # For a source with one track, the lane's records from `low` to `high` are known to have
        # their number + `shift` as id. With many sources, that spares most of them a search.
        self._low, self._high, self._shift = np.zeros((3, len(self._sizes)), dtype=np.int64)
        self._lines: dict[int, _Line] = {}
        self.new_cycles: list[int] = []

    @property
    def is_direct(self) -> bool:
        """Whether `direct_ids` applies: one source, and no shuffling by windows."""
        return len(self._sizes) == 1 and self._spec.shuffle is not True and not self._order.balanced

    def direct_ids(self, places: Ints) -> Ints:
        return self._ids(0, places)

    def read_window(self, number: int, files: Files) -> Ints:
        window = self.window(number)
        if self._spec.shuffle == "global":
            files.read_ids(window.firsts)
            return window.order
        runs = self._order.runs(window)
        # A small source that cycles asks for the same runs again and again.
        distinct = {run: index for index, run in enumerate(dict.fromkeys(runs))}
        following = dict(zip(runs, window.following.tolist(), strict=True))
        files.read_runs(list(distinct), list(following.values()))
        if len(distinct) == len(runs):
            return window.order
        starts = bounds_of([count for _, _, count in distinct])[[distinct[run] for run in runs]]
        return ranges(starts, window.counts)[window.order]

    def bookmark(self) -> None:
        """Any window can be found directly."""

    def jump(self, number: int, bookmark: object) -> None:
        pass

    def laps(self) -> int:
        pairs = zip(self._sampler.taken.tolist(), self._order.sizes, strict=True)
        return min((int(taken // size) for taken, size in pairs if size), default=0)

    def window(self, number: int) -> Window:
        spec, sampler, self.new_cycles = self._spec, self._sampler, []
        sampler.seek(min(number * spec.window, self.length or 0))
        before = sampler.taken.copy()
        sources = sampler.draw(spec.window)
        if spec.shuffle == "global":
            ids = np.empty_like(sources)
            for source, places in groups(sources):
                ids[places] = self._ids(source, before[source] + np.arange(len(places)))
            order = np.arange(len(ids), dtype=np.int64)
            return Window(ids, np.ones_like(ids), order, np.zeros_like(ids))
        firsts, counts, following, opens_group = self._runs(before, sampler.taken).T
        key = spec.key(Use.WINDOW, self._lane, number) if spec.shuffle else None
        order = arrange(sources, opens_group.cumsum().tolist(), counts.tolist(), key)
        return Window(firsts, counts, order, following)

    def _runs(self, begins: Ints, ends: Ints) -> Ints:
        """For these records of each source, rows of an `_IdRun` and whether it opens a group."""
        is_drawn, is_known = begins < ends, (self._low <= begins) & (ends <= self._high)
        found: list[tuple[int, ...]] = []
        for source in (is_drawn & ~is_known).nonzero()[0].tolist():
            end = ends.item(source)
            for line, spans in self._cycles(source, begins.item(source), end):
                found += [(*run, not n, source) for n, run in enumerate(line.runs(spans))]
            if len(spans) == 1:
                first, count, following, *_ = found[-1]
                self._low[source], self._high[source] = end - count, end + following
                self._shift[source] = first + count - end
        runs = ints(found).reshape(-1, 5)
        if len(known := (is_drawn & is_known).nonzero()[0]):
            firsts, left = self._shift + begins, self._high - ends
            columns = firsts[known], (ends - begins)[known], left[known], np.ones_like(known), known
            runs = np.concatenate([runs, np.column_stack(columns)])
            runs = runs[np.argsort(runs[:, -1], kind="stable")]
        return runs[:, :-1]  # The source was only needed for sorting.

    def _ids(self, source: int, indices: Ints) -> Ints:
        """The ids of the lane's records of a source, in file order or permuted globally."""
        order, spec = self._order, self._spec
        files = order.sources.files(source)
        first = int(order.record_bounds[files.start])
        size = int(order.record_bounds[files.stop]) - first
        laps, offsets = divmod(self._starts[source] + indices, size)
        if not spec.shuffle:
            return first + offsets
        cycles = np.zeros_like(offsets)
        if spec.stop == "never":
            cycles = laps * spec.lanes + ((offsets + 1) * spec.lanes - 1) // size - self._lane
        return first + permute(draws(spec.key(Use.GLOBAL, source), cycles), offsets, size)

    def _cycles(self, source: int, begin: int, end: int) -> Iterator[tuple[_Line, list[_Span]]]:
        """Where the lane's records `begin` to `end` of a source lie, in each cycle of theirs."""
        if self._order.balanced:
            yield from self._balanced_cycles(source, begin, end)
            return
        start = self._starts[source]
        if self._spec.stop != "never":
            line = self._order.line(source, 0)
            yield self._spans(source, line, start, self._sizes[source], begin, end)
            return
        # In its cycle c the lane reads share (lane + c) mod lanes, so it walks round the source.
        size, lanes = self._order.sizes[source], self._spec.lanes
        at, stop = start + begin, start + end
        while at < stop:
            share = ((at + 1) * lanes - 1) // size
            low, high = size * share // lanes, size * (share + 1) // lanes
            until = min(stop, high)
            self.new_cycles += [at - start - begin] * (at == low and len(self._sizes) == 1)
            line = self._order.line(source, share - self._lane)
            yield self._spans(source, line, low % size, high - low, at - low, until - low)
            at = until

    def _balanced_cycles(
        self, source: int, begin: int, end: int
    ) -> Iterator[tuple[_Line, list[_Span]]]:
        """Each share is a line of its own."""
        shares, start = self._order.balanced[source], self._starts[source]
        first, is_endless = self._lane + shares.first_share, self._spec.is_endless
        at, stop = start + begin, start + end
        while at < stop:
            share = shares.share_at(at) if is_endless else first
            if (line := self._lines.get(source)) is None or line.cycle != share - first:
                runs = shares.runs(share, share - first)
                line = self._lines[source] = _Line(self._spec, share - first, *runs)
            low, size = (
                (shares.start(share), line.size) if is_endless else (start, self._sizes[source])
            )
            until = min(stop, low + size)
            self.new_cycles += [at - start - begin] * (at == low and len(self._sizes) == 1)
            yield self._spans(source, line, 0, size, at - low, until - low)
            at = until

    def _spans(
        self, source: int, line: _Line, start: int, size: int, begin: int, end: int
    ) -> tuple[_Line, list[_Span]]:
        """Records `begin` to `end` of a share, whose tracks advance in proportion to their size."""
        tracks = self._order.sources.tracks(source, self._spec)
        spans = []
        for low, high in pairwise(line.cut(start, size, tracks)):
            first, last = begin * (high - low) // size, end * (high - low) // size
            spans.append((low + first, low + last, high))
            begin, end, size = begin - first, end - last, size - (high - low)
        return line, spans


class _Line:
    """Runs of records laid end to end, in the order of one cycle."""

    def __init__(
        self, spec: OrderSpec, cycle: int, firsts: Ints, counts: Ints, rotation: int = 0
    ) -> None:
        self.cycle, self._firsts, self._bounds = cycle, firsts, bounds_of(counts)
        self.size = int(self._bounds[-1])
        self._can_seek, self._rotation = spec.mode == "offsets", rotation % self.size

    @classmethod
    def of_source(cls, order: CountedOrder, source: int, cycle: int) -> _Line:
        spec, files = order.spec, order.sources.files(source)
        bounds = order.record_bounds[files.start : files.stop + 1]
        firsts, counts = bounds[:-1], bounds[1:] - bounds[:-1]
        if spec.shuffle and len(counts) > 1:
            shuffled = permutation(spec.key(Use.FILES, source, cycle), len(counts))
            firsts, counts = firsts[shuffled], counts[shuffled]
        # Starting anywhere moves the cuts in each epoch, even within a single file.
        rotates = spec.shuffle and spec.mode == "offsets"
        rotation = spec.key(Use.ROTATION, source, cycle) if rotates else 0
        return cls(spec, cycle, firsts, counts, rotation)

    def cut(self, start: int, size: int, tracks: int) -> list[int]:
        """The edges of up to `tracks` pieces of a share."""
        tracks = min(tracks, size)
        inner = [start + size * track // tracks for track in range(1, tracks)]
        if inner and not self._can_seek:
            # Reaching the middle of such a file means reading its beginning.
            borders = self._bounds[np.searchsorted(self._bounds, inner)].tolist()
            inner = sorted({border for border in borders if start < border < start + size})
        return [start, *inner, start + size]

    def runs(self, spans: list[_Span]) -> Iterator[_IdRun]:
        # Unlike NumPy's search, this one keeps the GIL, which would take long to come back.
        bounds, firsts = self._bounds.data, self._firsts.data
        for begin, end, track_end in spans:
            while begin < end:
                at = (begin + self._rotation) % self.size
                file = bisect_right(bounds, at) - 1
                reach = min(track_end - begin, bounds[file + 1] - at)
                count = min(end - begin, reach)
                yield firsts[file] + at - bounds[file], count, reach - count
                begin += count
