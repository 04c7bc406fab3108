"""The dry run that tells how many rows a finite pass has."""

from __future__ import annotations

import contextlib
import functools
import heapq
from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec.structs import replace

from .._order.slots import Slots
from .._order.spec import OrderSpec
from .._order.state import Mark, Marks, Part, State
from .lanes.marks import KnownMarks, lasting
from .lanes.opening import Lanes, dry_lanes
from .options import ReaderId
from .pipeline import Pipeline
from .sharing import ALONE, Share
from .source import Source
from .stats import log
from .steps.function import FunctionStep

_BEYOND_ANY_LANE = 1 << 48
# Where another reader may finish first, a count looks up each time that it has grown by this part.
_STEP = 16


def dry_run(pipeline: Pipeline, marks: Marks) -> contextlib.closing[Lanes]:
    return dry_lanes(pipeline, KnownMarks(marks), pipeline.options.threads_for(ReaderId()))


def dry_run_bytes(stream: Pipeline, feeds_steps: bool = False) -> int:
    """What counting must read, weighted by how slow that is. All ranks get the same number."""
    steps = stream.steps if feeds_steps else stream.window_steps
    is_read, source, slow = feeds_steps or bool(steps), stream.source, stream.tuning.slow_factor
    if isinstance(source, Source):
        size = int(source.catalog.sizes.sum()) if is_read or source.records is None else 0
        size *= slow if source.catalog.is_remote else 1
    else:
        streams = (source.streams[name] for name in source.periods)
        size = sum(dry_run_bytes(s, is_read) for s in streams if is_read or not s.is_endless)
    is_slow = any(isinstance(step, FunctionStep) and not step.batched for step in steps)
    return size * (slow if is_slow else 1)


def has_rival_ends(order: OrderSpec) -> bool:
    """Whether it takes counts to tell which stream of a mix is the first to end."""
    if order.stop != "first" or not order.phases or order.lanes == 1:
        return False
    finite = [name for name in order.phases[-1].periods if not order.streams[name].is_endless]
    return len(finite) > 1 and order.phases[-1].ends_with is None


def counted(pipeline: Pipeline, state: State, share: Share) -> tuple[OrderSpec, Marks]:
    """The order with the lengths of its lanes, and the marks of all their windows."""
    for before, after, marks in pipeline.learnt:
        if before == state.order:
            return after, marks
    with dry_run(pipeline, state.marks) as lanes:
        order = _counted(lanes, pipeline, state.order, share)
    log.debug("a dry run found lanes of %s rows", order.lengths)
    pipeline.learnt.append((state.order, order, marks := lanes.marks.all()))
    return order, marks


def with_signposts(pipeline: Pipeline, state: State, known: Marks) -> State:
    """Adds the marks at which readers will join lanes, and those that check a count."""
    assert state.order.lengths is not None
    places = {lane: {1, length} for lane, length in enumerate(state.order.lengths)}
    for number, place in Slots(state).joins():
        places[number].add(place)
    marks = dict(state.marks)
    with dry_run(pipeline, known) as lanes:
        for number, own in places.items():
            lane = lanes.open(pipeline, state.order, number)
            for place in sorted(own):
                marks |= lasting(lane.marks_at(place))
    return replace(state, marks=marks)


def evened(pipeline: Pipeline, state: State, ranks: int, share: Share) -> State:
    """Splits some of the last batches by length, until the ranks can share them equally."""
    end, position = state.counted_end, state.position
    if end is None or not (missing := (position - end) % ranks) or position >= end:
        return state
    known = state.tail[0].position if state.tail else end
    first = min(known, max(position, end - 2 * max(ranks, 8)))
    numbers, places = Slots(state).locate(np.arange(first, known))
    sizes = np.empty_like(places)
    with dry_run(pipeline, state.marks) as lanes:

        def measure(lane: int, _: object) -> Any:
            rows = lanes.open(pipeline, state.order, lane).take(places[numbers == lane])
            return np.unique(rows.dealt, return_counts=True)[1].tolist()

        work = {str(n): functools.partial(measure, n) for n in np.unique(numbers).tolist()}
        topic = "sizes", state.order, numbers.tolist(), places.tolist()
        for lane, found in share.results(topic, work).items():
            sizes[numbers == int(lane)] = found
    parts = [*(Part(first + n, 0, size) for n, size in enumerate(sizes.tolist())), *state.tail]
    done = max(0, position - first)
    return replace(state, tail=(*parts[:done], *_split_largest(parts[done:], missing)))


def _counted(lanes: Lanes, stream: Pipeline, order: OrderSpec, share: Share) -> OrderSpec:
    if order.lengths is not None or order.is_endless:
        return order
    has_rivals = any(has_rival_ends(own) for _, own in stream.walk(order))
    if order.phases and (has_rivals or not stream.window_steps):
        phase = order.phases[-1]
        streams = {
            name: _counted(lanes, stream.streams[name], order.streams[name], share)
            for name in phase.periods
        }
        if has_rival_ends(order):
            left = {n: sum(s.lengths) - sum(phase.used[n]) for n, s in streams.items() if s.lengths}
            phase = replace(
                phase, ends_with=min(left, key=lambda n: (left[n] * phase.periods[n], n))
            )
        order = replace(order, streams=order.streams | streams, phases=(*order.phases[:-1], phase))

    def count(lane: int, is_done: Callable[[], bool] | None) -> tuple[int, dict[str, Mark]] | None:
        opened, end = lanes.open(stream, order, lane), 1 if is_done else _BEYOND_ANY_LANE
        while (length := opened.reach(end, end)) == end:
            if is_done and is_done():
                return None
            end += end // _STEP + _STEP
        names = (inner.lane_name(lane) for inner, _ in stream.walk(order))
        return length, {key: mark for name in names for key, mark in lanes.marks.all(name).items()}

    work = {stream.lane_name(n): functools.partial(count, n) for n in range(order.lanes)}
    found = (share if dry_run_bytes(stream) else ALONE).results(("rows", order), work)
    for _, marks in found.values():
        lanes.marks.update(marks)
    return replace(order, lengths=[found[name][0] for name in work])


def _split_largest(parts: list[Part], count: int) -> list[Part]:
    """Makes up to `count` more parts, by halving those with the most rows."""
    heap = sorted((-part.rows, -part.position, -part.first) for part in parts)
    while count and heap and heap[0][0] < -1:
        rows, position, first = heapq.heappop(heap)
        half, count = -rows - -rows // 2, count - 1
        heapq.heappush(heap, (-half, position, first))
        heapq.heappush(heap, (rows + half, position, first - half))
    return sorted(Part(-position, -first, -rows) for rows, position, first in heap)
