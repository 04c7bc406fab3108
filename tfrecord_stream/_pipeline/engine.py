"""Runs one worker's part of a pass."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from .._core.arrays import Ints, bounds_of, ints, ranges
from .._core.errors import ConfigError
from .._core.platform import usable_cores
from .._core.threads import Pool, run_ahead
from .._core.warn import warn
from .._order.counted import CountedOrder
from .._order.spec import OrderSpec
from .._order.uncounted import UncountedOrder
from .._storage.records.reader import Reader
from .._storage.records.refs import RecordRefs
from .assembly import Assembler, Item
from .checkpoint import Checkpoint
from .decoding import Decode
from .plan import Plan
from .stage import RowStage
from .supply import Fetch, OffsetSupply, Supply, WindowSupply
from .windows import CountedLoader, UncountedLoader


class ReaderId(NamedTuple):
    """Which reader this is. A process without DataLoader workers is worker 0 of 1."""

    rank: int
    ranks: int
    worker: int
    workers: int


class Engine:
    """Its threads start with the first item. It refers to no iterator, so one can finalize it."""

    def __init__(
        self,
        plan: Plan,
        start: Checkpoint,
        seat: ReaderId,
        decode: Decode,
        stage: RowStage | None,
        as_records: bool,
    ) -> None:
        self._plan, self._layout, self._seat = plan, start.layout, seat
        self._deal, self._size = start.deal(plan, seat.ranks), plan.options.batch_size or 1
        self._has_stage, self._process = stage is not None, os.getpid()
        self._threads = (
            _default_threads(seat) if plan.options.threads is None else plan.options.threads
        )
        self._lanes = self._lanes_served(start.position)
        self._ends_by_reading = self._layout.mode == "none" and self._layout.stop != "never"
        # Ranks must stay in step, and "pad" promises a mask in place of a missing batch.
        fills = seat.ranks > 1 or (plan.options.last_batch == "pad" and not self._ends_by_reading)
        first_frames = (
            functools.partial(_first_frames, plan, start.layout, seat.ranks) if fills else None
        )
        self._assembler = Assembler(plan, self._layout, decode, stage, as_records, first_frames)
        self._reader = Reader(
            plan.catalog, len(self._lanes) * (self._layout.tracks + len(plan.sources))
        )
        self._planner, self._loader = Pool(min(self._threads, 1)), Pool(min(self._threads, 1))
        self._io_threads = self._threads
        if self._threads and plan.catalog.is_remote:
            self._io_threads = max(
                self._threads, self._plan.catalog.filesystem.tuning.remote_threads
            )
        self._by_offsets = self._reads_by_offsets()
        self._parser_threads = self._io_threads if self._by_offsets else self._threads
        self._parsers = Pool(self._parser_threads)

    def items(self, first_step: int) -> Iterator[Item]:
        """One item for each of this worker's steps from `first_step` on."""
        if self._deal.repeats and not first_step:
            warn(
                f"This pass repeats {self._deal.repeats} of the records, so that "
                f"{self._seat.ranks} ranks take equal steps. For exact results, use a "
                'TFRecordStream with a batch_size and last_batch="pad".',
            )
        depth = self._parser_threads and self._parser_threads + (1 if self._has_stage else 2)
        for items in run_ahead(self._tasks(first_step), self._planner, self._parsers, depth):
            items.reverse()
            while items:  # What was handed out is not kept alive here.
                yield items.pop()

    def close(self) -> None:
        if os.getpid() != self._process:  # The threads stayed behind in the parent.
            return
        pools = (self._parsers, self._loader, self._planner)
        self._reader.close()
        for pool in pools:
            pool.stop()
        for pool in pools:
            pool.join()

    def _tasks(self, step: int) -> Iterator[Callable[[], list[Item]]]:
        supply, deal, stride = self._supply(), self._deal, self._seat.workers
        records = min(
            self._plan.catalog.filesystem.tuning.task_bytes // self._plan.frame_size,
            self._plan.catalog.filesystem.tuning.task_records,
        )
        most = 1 if self._has_stage else max(1, records // self._size)
        count = max(1, most // 16)  # The first batch should not wait for many others.
        while (deal.steps is None or step < deal.steps) and not supply.has_ended(self._lanes):
            end = step + count * stride
            steps = np.arange(step, end if deal.steps is None else min(end, deal.steps), stride)
            firsts, sizes = deal.batches(steps, self._seat.rank)
            fetch, found = supply.prepare(ranges(firsts, sizes))
            if found is not None:
                fetch, sizes = self._shortened(fetch, found, sizes)
            yield functools.partial(self._assembler.assemble, fetch, steps, firsts, sizes)
            step, count = end, min(4 * count, most)

    def _shortened(self, fetch: Fetch, found: Ints, sizes: Ints) -> tuple[Fetch, Ints]:
        """Where lanes without counts have ended: each has a last batch of its own."""
        sizes = np.diff(found.searchsorted(bounds_of(sizes)))
        if self._plan.options.last_batch != "drop":
            return fetch, sizes
        kept = np.where(sizes == self._size, sizes, 0)
        return lambda: fetch().frames().take(ranges(bounds_of(sizes)[:-1], kept)), kept

    def _lanes_served(self, position: int) -> Ints:
        layout, seat = self._layout, self._seat
        if self._size != layout.run or position % layout.run:
            return np.arange(layout.lanes, dtype=np.int64)
        stride = math.gcd(layout.lanes, seat.ranks * seat.workers)
        first = position // layout.run + seat.worker * seat.ranks + seat.rank
        return np.arange(first % stride, layout.lanes, stride, dtype=np.int64)

    def _sharers(self) -> int:
        """How many readers take records from each of this one's lanes."""
        return len(self._lanes) * self._seat.ranks * self._seat.workers // self._layout.lanes

    def _reads_by_offsets(self) -> bool:
        plan, layout = self._plan, self._layout
        window = layout.window
        if plan.records is not None and layout.stop != "never":
            window = min(window, plan.records // layout.lanes + layout.run)
        needed = 2 * len(self._lanes) * window * plan.frame_size
        if layout.mode != "none" and plan.mode == "offsets":
            is_direct = layout.shuffle == "global" or (
                not layout.shuffle and len(plan.sources) == 1
            )
            is_large = plan.has_large_records and not plan.catalog.is_remote
            is_sparse = self._sharers() > 2 and not plan.catalog.is_remote
            is_crowded = (
                len(self._lanes) > 1 and needed > self._plan.catalog.filesystem.tuning.windows_bytes
            )
            return is_direct or is_large or is_sparse or is_crowded
        share = _physical_memory() // _local_readers(self._seat)
        if len(self._lanes) > 1 and needed > max(
            share, self._plan.catalog.filesystem.tuning.windows_bytes
        ):
            raise ConfigError(
                f"Each worker would hold windows of {len(self._lanes)} of the {layout.lanes} "
                f"lanes. That needs {needed / 2**30:.1f} GiB, and its share of the memory is "
                f"{share / 2**30:.1f} GiB. Use the batch size {layout.run} and {layout.lanes} "
                "workers over all ranks, or start a fresh epoch with fewer lanes."
            )
        return False

    def _supply(self) -> Supply:
        if not self._by_offsets:
            return _window_supply(
                self._plan, self._layout, self._reader, self._loader, self._io_threads
            )
        assert self._plan.catalog.record_bounds is not None
        order = CountedOrder(self._layout, self._plan.sources, self._plan.catalog.record_bounds)
        reads_windows = self._layout.shuffle is True and len(self._lanes) <= 2
        return OffsetSupply(order, self._reader, self._loader if reads_windows else None)


def _window_supply(
    plan: Plan, layout: OrderSpec, reader: Reader, loader: Pool, threads: int
) -> Supply:
    if layout.mode == "none" or plan.catalog.record_bounds is None:
        uncounted = UncountedOrder(layout, plan.sources, plan.catalog.sizes)
        return WindowSupply(layout, UncountedLoader(uncounted, reader, threads), loader)
    counted = CountedOrder(layout, plan.sources, plan.catalog.record_bounds)
    return WindowSupply(layout, CountedLoader(counted, reader, threads), loader)


def _first_frames(plan: Plan, layout: OrderSpec, ranks: int) -> Iterator[RecordRefs]:
    """The records that the order starts with, one by one, for as many as the ranks may skip."""
    bounds, count = plan.catalog.record_bounds, ranks * plan.options.max_errors + 1
    if layout.stop != "never" and plan.records is not None:
        count = min(count, plan.records)
    with contextlib.closing(Reader(plan.catalog, layout.tracks)) as reader:
        if layout.mode != "none" and plan.mode == "offsets" and bounds is not None:
            supply: Supply = OffsetSupply(CountedOrder(layout, plan.sources, bounds), reader, None)
        else:
            supply = _window_supply(plan, layout, reader, Pool(0), 0)
        for position in range(count):
            yield supply.prepare(ints([position]))[0]().frames()


def _local_readers(seat: ReaderId) -> int:
    launched = os.environ.get("LOCAL_WORLD_SIZE", "")
    return seat.workers * (int(launched) if launched.isdigit() and int(launched) else 1)


def _default_threads(seat: ReaderId) -> int:
    return max(1, usable_cores() // _local_readers(seat))


def _physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
