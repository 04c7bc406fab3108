"""Divides a counted source into shares that are alike, however its files differ.

Steps make more rows of some records than of others, and yet all lanes must give rows at one pace.
Stored states depend on every number here.
"""

from __future__ import annotations

import abc
from bisect import bisect_right

import numpy as np

from .._core.arrays import Ints, bounds_of, ints, ranges, stable_order
from .._core.draws import draws
from .keyed import Use, permutation
from .spec import OrderSpec

# A lane reads a part of each stripe. The first are worth that however short it is.
_FEWEST_STRIPES, _STRIPES_FOR_FILES, _ENOUGH_STRIPES, _SHORTEST_READ = 256, 1024, 4096, 256 << 10


def side_by_side(key: int | None, count: int, lanes: int) -> Ints:
    """range(count), shuffled within each `lanes` neighbours, which so go to different lanes."""
    numbers = np.arange(count, dtype=np.int64)
    return numbers if key is None else ints(np.lexsort((draws(key, numbers), numbers // lanes)))


def lane_by_lane(dealt: Ints, lanes: int) -> Ints:
    """What is dealt to the lanes in turn, with each lane's together."""
    return dealt[stable_order(np.arange(len(dealt)) % lanes)]


class Shares(abc.ABC):
    """As many as there are lanes. In each cycle, a lane reads the share after its last one."""

    def __init__(self, spec: OrderSpec, source: int, bounds: Ints) -> None:
        """`bounds` are the ids at which the source's files start, and the one after the last."""
        self._spec, self._source, self._bounds = spec, source, bounds
        self.records = int(bounds[-1] - bounds[0])
        # Many small sources must not all go to the same lanes.
        turn = spec.key(Use.SHARES, source, 0) if spec.shuffle else -int(bounds[0])
        self.first_share = turn % spec.lanes

    def start(self, share: int) -> int:
        """The records in the earlier shares, which are counted on through the cycles."""
        laps, share = divmod(share, self._spec.lanes)
        return laps * self.records + self._start(share)

    def share_at(self, record: int) -> int:
        lanes, (laps, record) = self._spec.lanes, divmod(record, self.records)
        return laps * lanes + bisect_right(range(lanes), record, key=self._start) - 1

    def runs(self, share: int, cycle: int) -> tuple[Ints, Ints]:
        """The first ids and the counts of a share's runs, each within one file."""
        spec, share = self._spec, share % self._spec.lanes
        firsts, counts = self._runs(share, cycle)
        firsts, counts = firsts[counts > 0], counts[counts > 0]
        if not spec.shuffle:
            return firsts, counts
        order = permutation(spec.key(Use.FILES, self._source, cycle, share), len(counts))
        return firsts[order], counts[order]

    @abc.abstractmethod
    def _start(self, share: int) -> int: ...

    @abc.abstractmethod
    def _runs(self, share: int, cycle: int) -> tuple[Ints, Ints]: ...


class StripedShares(Shares):
    """The source is cut into stripes of equal bytes, and each share has a part of every stripe."""

    def __init__(self, spec: OrderSpec, source: int, bounds: Ints, sizes: Ints) -> None:
        super().__init__(spec, source, bounds)
        counts = np.diff(bounds)
        measures = bounds_of(sizes * (counts > 0))
        for_files, worthwhile = 2 * len(sizes), int(measures[-1]) // (spec.lanes * _SHORTEST_READ)
        fewest = max(_FEWEST_STRIPES, min(for_files, _STRIPES_FOR_FILES))
        stripes = max(fewest, min(worthwhile, max(for_files, _ENOUGH_STRIPES)))
        stripes = min(stripes, spec.stripes or stripes, max(1, self.records))
        self._edges = _cut(measures, bounds - bounds[0], np.arange(stripes + 1), stripes)

    def _start(self, share: int) -> int:
        each, extra = divmod(self.records, self._spec.lanes)
        return each * share + min(extra, share)

    def _runs(self, share: int, cycle: int) -> tuple[Ints, Ints]:
        # A share gets as many records of a stripe as it would if they were dealt singly in turn.
        spec, lengths = self._spec, np.diff(self._edges)
        each, extra = np.divmod(self._edges, spec.lanes)
        low, high = (np.diff(each * n + np.minimum(extra, n)) for n in (share, share + 1))
        counts, stripes = high - low, self._edges[:-1] + self._bounds[0]
        if spec.shuffle:
            turns = draws(spec.key(Use.ROTATION, self._source, cycle), np.arange(len(low)))
            low = (low + ints(turns >> np.uint64(2))) % np.maximum(1, lengths)
        wrapped = np.maximum(0, low + counts - lengths)
        firsts = np.concatenate([stripes + low, stripes[wrapped > 0]])
        ends = firsts + np.concatenate([counts - wrapped, wrapped[wrapped > 0]])
        lowest = self._bounds.searchsorted(firsts, side="right") - 1
        spanned = np.maximum(0, self._bounds.searchsorted(ends) - lowest)
        files = ranges(lowest, spanned)
        firsts = np.maximum(np.repeat(firsts, spanned), self._bounds[files])
        return firsts, np.minimum(np.repeat(ends, spanned), self._bounds[files + 1]) - firsts


class FileShares(Shares):
    """For files that must be read from their start. Only a share's ends cut through a file."""

    def __init__(self, spec: OrderSpec, source: int, bounds: Ints, sizes: Ints) -> None:
        super().__init__(spec, source, bounds)
        filled = np.flatnonzero(counts := np.diff(bounds))
        key = spec.key(Use.SHARES, source) if spec.shuffle else None
        self._files = filled[lane_by_lane(side_by_side(key, len(filled), spec.lanes), spec.lanes)]
        self._line = bounds_of(counts[self._files])
        self._measures = bounds_of(sizes[self._files]) if spec.balance == "bytes" else self._line

    def _start(self, share: int) -> int:
        return int(_cut(self._measures, self._line, ints([share]), self._spec.lanes)[0])

    def _runs(self, share: int, cycle: int) -> tuple[Ints, Ints]:
        edges = self._line.clip(self._start(share), self._start(share + 1))
        return self._bounds[self._files] + edges[:-1] - self._line[:-1], np.diff(edges)


def _cut(measures: Ints, records: Ints, parts: Ints, whole: int) -> Ints:
    """The records before each fraction `parts / whole` of the measure. Both are bounds of files."""
    if not measures[-1]:
        return 0 * parts
    # Python's integers, because the products outgrow 64 bits.
    places = ints(parts.astype(object) * int(measures[-1]) // whole)
    files = np.maximum(measures.searchsorted(places), 1) - 1
    counts, sizes = records[files + 1] - records[files], measures[files + 1] - measures[files]
    within = (places - measures[files]).astype(object) * counts // np.maximum(1, sizes)
    return ints(records[files] + within)
