"""Finds the rows of one reader's batches in the lanes, a few batches at a time."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import TypeAlias

import numpy as np

from .._codec import codec
from .._core.arrays import Ints, bounds_of, ints, ranges
from .._core.errors import ConfigError
from .._core.machine import local_ranks, physical_memory
from .._core.tuning import Tuning
from .._order.deal import Deal
from .._order.rest import is_continued
from .._order.spec import OrderSpec
from .._storage.records.refs import REF_BYTES
from .fresh import parsed_bytes
from .lanes.lane import Lane, interleaved
from .lanes.marks import KnownMarks
from .lanes.opening import Lanes, warn_of_empty_stream
from .options import ReaderId
from .pipeline import Pipeline
from .rows import Rows, no_rows
from .source import Source
from .stats import log
from .tables.unparsed import Unparsed

# Some steps' numbers, their rows, the bounds of each step's rows, and about the bytes of those.
Task: TypeAlias = tuple[list[int], Rows, Ints, int]
# The first batch should not wait for many others.
_FIRST_TASK_ROWS = 256
# In file order, what functions make of the next shard may be far larger than of this one.
_UNSHUFFLED_TASK_ROWS = 1024
# Each task that reads remote records singly makes several requests at once.
_WAITING_TASKS = 8


def lanes_for(pipeline: Pipeline, deal: Deal, reader: ReaderId, threads: int) -> Lanes:
    state, order = deal.state, deal.state.order
    served, streams = (
        deal.lanes_of(reader.rank, reader.worker, reader.workers),
        list(pipeline.walk(order)),
    )
    # Without reading ahead. Steps always hold two windows.
    needs = [
        len(served) * _window_bytes(stream, own) * (1 if stream.is_plain else 2)
        for stream, own in streams
    ]
    lanes = Lanes(
        pipeline,
        KnownMarks(state.marks),
        threads,
        served=len(served),
        sharing=len(served) * reader.ranks * reader.workers // order.lanes,
        room=pipeline.tuning.windows_bytes // max(1, sum(needs)) if len(served) > 1 else 2,
        growth=_read_ahead_growth(pipeline.tuning, reader, threads),
    )
    codec().grow_kept_memory(lanes.growth)
    held = 0
    for (stream, own), needed in zip(streams, needs, strict=True):
        is_gathered = lanes.gathers(stream, own)
        held += 0 if is_gathered else needed
        log.debug(
            "%scount mode %s, window of %d records, lanes %s of %d, %d threads, reading %s",
            *(stream.title, own.mode, own.window * own.span, served.tolist(), order.lanes, threads),
            "by offsets" if is_gathered else "in windows",
        )
        if not (state.position or reader.rank or reader.worker or is_continued(own)):
            for name in own.phases[-1].periods if own.phases else ():
                if (lengths := own.streams[name].lengths) and not any(lengths):
                    warn_of_empty_stream(stream.streams[name])
    # A reader may always hold the windows of one lane.
    if len(served) > 1 and held > pipeline.tuning.windows_bytes:
        _require_memory(held, len(served), deal, reader)
    return lanes


def _read_ahead_growth(tuning: Tuning, reader: ReaderId, threads: int) -> float:
    """By how much the limits on reading ahead are multiplied, so that all the threads have work."""
    if (growth := min(threads / tuning.threads_per_growth, tuning.most_growth)) <= 1:
        return 1
    return max(1, min(growth, _memory_share(reader) / tuning.memory_per_growth))


def _memory_share(reader: ReaderId) -> int:
    return physical_memory() // (local_ranks(reader.ranks) * reader.workers)


def builder_threads(lanes: Lanes, deal: Deal) -> int:
    """Those that gather remote records mostly wait, so there are more of them."""
    threads = lanes.threads
    for stream, order in lanes.pipeline.walk(deal.state.order):
        if isinstance(source := stream.source, Source) and lanes.gathers(stream, order):
            waiting = _WAITING_TASKS
            if source.catalog.is_on_disk:  # A large batch fetches enough missing blocks by itself.
                fitting = source.tuning.read_ahead_bytes // (deal.size * source.record_bytes)
                waiting = min(waiting, fitting)
            threads = max(threads, min(source.io_threads(lanes.threads), waiting))
    return threads


def tasks(
    lanes: Lanes,
    deal: Deal,
    reader: ReaderId,
    step: int,
    is_heavy: bool,
    growth_of_rows: Callable[[], float],
) -> Iterator[Task]:
    """From `step` on. If the work on it `is_heavy`, each task is one batch."""
    pipeline, order, stride = lanes.pipeline, deal.state.order, reader.workers
    tuning, last, regular = pipeline.tuning, deal.steps, deal.regular_steps
    live, opened = (
        set(deal.lanes_of(reader.rank, reader.worker, stride).tolist()),
        dict[int, Lane](),
    )
    most = min(tuning.task_bytes // pipeline.row_bytes, tuning.task_records)
    sharing = 1
    if not pipeline.is_plain:
        # Where readers share a lane, a task's rows lie further apart, in more windows.
        sharing = max(1, len(live) * reader.ranks * stride // order.lanes)
        most = min(most, order.window * order.span // 2) // sharing
    if order.is_measured and not order.shuffle:
        most = min(most, _UNSHUFFLED_TASK_ROWS)
    most = 1 if is_heavy else max(1, most // deal.size)
    planned = most
    if pipeline.is_plain and lanes.gathers(pipeline, order):  # Its plans hold no records.
        planned = max(most, min(4 * most, tuning.task_records // deal.size))
    count = max(1, min(_FIRST_TASK_ROWS // deal.size, most // 64))
    while live if last is None else step < last:
        end = step + count * stride
        steps = np.arange(
            step, end if regular is None else max(min(end, regular), step + 1), stride
        )
        rows, bounds = _fetch(lanes, deal, steps, reader.rank, opened, live)
        sums = bounds_of(_weights(rows, bounds))
        # Parsed ints may take several times the bytes of their records.
        room = int(tuning.task_bytes / growth_of_rows())
        for first, stop in _cuts(sums, room, most):
            edges = bounds[first : stop + 1]
            part = rows if stop - first == len(steps) else _part(rows, edges[0], edges[-1])
            yield steps[first:stop].tolist(), part, edges - edges[0], int(sums[stop] - sums[first])
        del rows, part  # They would keep their windows alive while the next are read.
        # Planning costs the same for one task as for several. Their sizes vary by chance.
        fitting = max(1, min(most, room * 15 // 16 * len(steps) // max(1, int(sums[-1]))))
        step = int(steps[-1]) + stride
        count = min(4 * count, planned // fitting * fitting, max(1, 4 * fitting // sharing))


def spare_rows(pipeline: Pipeline, deal: Deal) -> Generator[Rows]:
    """The first single rows of the deal, which are the same after a resume."""
    state = deal.state
    end = state.origin + deal.ranks * pipeline.options.max_errors + 1
    lanes, opened = Lanes(pipeline, KnownMarks(state.marks), 0, room=0), dict[int, Lane]()
    own = Deal(state, deal.end, 1, 1, "smaller")
    try:
        for position in range(state.origin, min(end, deal.end or end)):
            if len(rows := _row_at(lanes, own, position, opened)):
                yield rows.take(ints([0]))
    finally:
        lanes.close()


def _fetch(
    lanes: Lanes, deal: Deal, steps: Ints, rank: int, opened: dict[int, Lane], live: set[int]
) -> tuple[Rows, Ints]:
    """The rows and each step's bounds. A lane that turns out to have ended leaves `live`."""
    firsts, counts, sizes = deal.batches(steps, rank)
    positions, is_by_length = ranges(firsts, counts), lanes.pipeline.is_by_length
    is_repeat = deal.is_repeat(int(steps[0]), rank)
    if len(positions) and (is_repeat or deal.state.part_at(int(positions[0]))):
        rows = _row_at(lanes, deal, int(positions[0]), opened, is_repeat)
        found = np.zeros(len(rows), dtype=np.int64)
    else:
        parts = []
        for number, where, places in deal.locate(firsts, counts) if len(positions) else ():
            rows = _lane(lanes, deal, number, opened).take(places)
            if not len(rows) or (
                rows.dealt[-1] < places[-1] if is_by_length else len(rows) < len(places)
            ):
                live.discard(number)
            where = where[places.searchsorted(rows.dealt)] if is_by_length else where[: len(rows)]
            parts += [(where, rows)] * bool(len(rows))
        found, rows = interleaved(parts) if parts else (positions[:0], no_rows())
    for number in [number for number in opened if not deal.slots.is_in_use(number)]:
        del opened[number]
    if not is_by_length:
        rows.positions = positions if len(found) == len(positions) else positions[found]
    return rows, found.searchsorted(bounds_of(sizes))


def _row_at(
    lanes: Lanes, deal: Deal, position: int, opened: dict[int, Lane], is_repeat: bool = False
) -> Rows:
    """Or the batch by length, or the part of one."""
    state = deal.state
    part = None if is_repeat else state.part_at(position)
    if is_repeat:
        position = state.origin + position % (state.counted_rows or deal.end or 1)
    ((number, _, places),) = deal.locate(ints([part.position if part else position]), ints([1]))
    rows = _lane(lanes, deal, number, opened).take(places)
    if not part:
        return rows.holding(rows.table.copy()) if is_repeat else rows
    taken = rows.take(np.arange(part.first, part.first + part.rows))
    # What was skipped comes with the first part.
    taken.met = [(0, met) for _, met in rows.met if not part.first or isinstance(met[0], str)]
    return taken


def _lane(lanes: Lanes, deal: Deal, number: int, opened: dict[int, Lane]) -> Lane:
    if number not in opened:
        opened[number] = lanes.open(lanes.pipeline, deal.state.order, number)
    return opened[number]


def _cuts(sums: Ints, room: int, most: int) -> Iterator[tuple[int, int]]:
    """Runs of up to `most` steps whose weights fit into the room, or of a single step."""
    first = 0
    while first < len(sums) - 1:
        fitting = int(sums.searchsorted(sums[first] + room, side="right")) - 1 - first
        stop = first + max(1, min(most, fitting))
        yield first, stop
        first = stop


def _part(rows: Rows, start: int, stop: int) -> Rows:
    part = rows.take(np.arange(start, stop))
    part.met = [(row - start, met) for row, met in rows.met if start <= row < stop]
    return part


def _weights(rows: Rows, bounds: Ints) -> Ints:
    """About how many bytes each batch starts from."""
    if isinstance(rows.table, Unparsed) and len(rows):
        return np.diff(bounds_of(rows.table.sizes())[bounds])
    # Batches by length have fewer rows where those are longer, so all batches count alike.
    count = len(bounds) - 1
    return np.full(count, max(1, rows.total_bytes() // count))


def _window_bytes(stream: Pipeline, order: OrderSpec) -> int:
    source = stream.source
    if not isinstance(source, Source):
        return order.window * source.record_bytes if stream.window_steps else 0
    records = order.window * order.span
    if source.records is not None and not order.is_endless:
        records = min(records, source.records // order.lanes + order.run)
    size = records * (REF_BYTES + (stream.episode_bytes or parsed_bytes(stream, source)))
    return min(size, order.budget or size)


def _require_memory(needed: int, served: int, deal: Deal, reader: ReaderId) -> None:
    lanes, run = deal.state.order.lanes, deal.state.run
    if needed > (share := _memory_share(reader)):
        raise ConfigError(
            f"Each worker would hold windows of {served} of the {lanes} lanes. That needs "
            f"{needed / 2**30:.1f} GiB, and its share of the memory is {share / 2**30:.1f} GiB",
            remedy=(
                f"Use the batch size {run} and {lanes} workers over all ranks",
                "start a fresh epoch with fewer lanes",
            ),
        )
