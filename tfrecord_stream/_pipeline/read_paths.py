"""Chooses how a reader fetches its records: in windows, by offsets or in stretches."""

from __future__ import annotations

import math

import numpy as np

from .._core.arrays import Ints, ints
from .._core.errors import ConfigError
from .._core.machine import local_ranks, physical_memory
from .._order.spec import OrderSpec
from .checkpoint import Checkpoint
from .fetchers import OffsetFetcher, WindowFetcher
from .pipeline import Fetcher, ReaderId
from .source import Source
from .stats import Meter
from .stretches import StretchFetcher

# As bytes that could be read in the same time: placing a record in a window, and reading it alone.
_RECORD_COST, _SEEK_COST = 600, 24_000
# With more readers of a lane than this, each would mostly place the others' records in windows.
_MOST_READERS = 6


def lanes_served(lanes: int, run: int, position: int, size: int, reader: ReaderId) -> Ints:
    """The lanes that a reader's batches come from."""
    if size != run or position % run:
        return np.arange(lanes, dtype=np.int64)
    stride = math.gcd(lanes, reader.ranks * reader.workers)
    first = position // run + reader.worker * reader.ranks + reader.rank
    return np.arange(first % stride, lanes, stride, dtype=np.int64)


def require_memory(
    needed: int, allowed: int, served: int, lanes: int, run: int, reader: ReaderId
) -> None:
    """A reader may always hold `allowed` bytes, or the windows of one lane."""
    if served <= 1 or needed <= allowed:
        return
    if needed > (share := physical_memory() // (local_ranks(reader.ranks) * reader.workers)):
        raise ConfigError(
            f"Each worker would hold windows of {served} of the {lanes} lanes. That needs "
            f"{needed / 2**30:.1f} GiB, and its share of the memory is {share / 2**30:.1f} GiB",
            remedy=(
                f"Use the batch size {run} and {lanes} workers over all ranks",
                "start a fresh epoch with fewer lanes",
            ),
        )


def record_fetcher(
    source: Source,
    start: Checkpoint[OrderSpec],
    size: int,
    reader: ReaderId | None,
    threads: int,
    meter: Meter,
) -> Fetcher:
    """Without a `reader`, it is for a few single records."""
    spec, order = start.order, source.order(start.order)
    if reader is None:
        kind = OffsetFetcher if order.has_offsets else WindowFetcher
        return kind(source, order, ints([]), threads, meter)
    lanes = lanes_served(spec.lanes, spec.run, start.position, size, reader)
    window, budget = spec.window, source.tuning.windows_bytes
    if source.records is not None and spec.stop != "never":
        window = min(window, source.records // spec.lanes + spec.run)
    needed = 2 * len(lanes) * window * source.record_bytes
    if order.has_offsets:
        is_direct = spec.shuffle == "global" or (not spec.shuffle and len(source.groups) == 1)
        readers_of_a_lane = len(lanes) * reader.ranks * reader.workers // spec.lanes
        # Each reader of a lane reads all of its windows, which is cheap only for small records.
        waste = readers_of_a_lane * (source.record_bytes + _RECORD_COST)
        is_sparse = source.has_large_records or (readers_of_a_lane > 2 and waste > _SEEK_COST)
        is_crowded = len(lanes) > 1 and needed > budget
        # References to tiny records take more memory than the records do.
        is_inherited = len(lanes) > 1 and source.options.lanes != spec.lanes
        has_many = is_inherited and len(lanes) * window > 2 * source.tuning.stretch_records
        is_scattered = is_crowded or is_sparse or has_many or readers_of_a_lane > _MOST_READERS
        if is_scattered and not (is_direct or source.has_large_records or source.catalog.is_remote):
            return StretchFetcher(source, order, lanes, threads, meter, size, reader)
        if is_direct or is_crowded or (is_sparse and source.catalog.is_on_disk):
            return OffsetFetcher(source, order, lanes, threads, meter, size)
    else:
        require_memory(needed, budget, len(lanes), spec.lanes, spec.run, reader)
    return WindowFetcher(source, order, lanes, threads, meter)
