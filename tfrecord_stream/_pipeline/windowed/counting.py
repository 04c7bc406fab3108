"""The dry run that tells how many rows a finite pass has."""

from __future__ import annotations

import dataclasses

import numpy as np

from ..._core.tuning import Tuning
from ..._order.row_order import Part, RowOrder, StreamOrder, split_largest
from ..chain import Chain
from ..checkpoint import Mark
from ..source import Source
from ..steps.function import FunctionStep
from .lanes import Lanes, Setting
from .marks import lasting
from .node import Node

_BEYOND_ANY_LANE = 1 << 48


def dry_run_bytes(chain: Chain, tuning: Tuning, feeds_steps: bool = False) -> int:
    """What counting must read, weighted by how slow that is. All ranks get the same number."""
    steps = chain.steps if feeds_steps else chain.window_steps
    is_read, source = feeds_steps or bool(steps), chain.source
    if isinstance(source, Source):
        size = int(source.catalog.sizes.sum()) if is_read or source.records is None else 0
        size *= tuning.slow_factor if source.catalog.is_remote else 1
    else:
        streams = (source.streams[name] for name in source.periods)
        size = sum(
            dry_run_bytes(s, tuning, is_read) for s in streams if is_read or not s.is_endless
        )
    is_slow = any(isinstance(step, FunctionStep) and not step.batched for step in steps)
    return size * (tuning.slow_factor if is_slow else 1)


def has_rival_ends(node: Node) -> bool:
    """Whether it takes counts to tell which stream of a mix is the first to end."""
    order = node.order
    if order.spec.stop != "first" or not node.is_mix or order.spec.lanes == 1:
        return False
    finite = [name for name in order.phases[-1].periods if not order.streams[name].is_endless]
    return len(finite) > 1 and order.phases[-1].ends_with is None


def counted(setting: Setting, node: Node) -> StreamOrder:
    """The node's order, with the lengths of its lanes."""
    order = node.order
    if order.lengths is not None or order.is_endless:
        return order
    if node.is_mix and (not node.chain.window_steps or any(map(has_rival_ends, node.walk()))):
        phase = order.phases[-1]
        streams = {name: counted(setting, node.streams[name]) for name in phase.periods}
        if has_rival_ends(node):
            left = {n: sum(s.lengths) - sum(phase.used[n]) for n, s in streams.items() if s.lengths}
            phase = phase._replace(
                ends_with=min(left, key=lambda n: (left[n] * phase.periods[n], n))
            )
        streams = {**order.streams, **streams}
        order = dataclasses.replace(order, streams=streams, phases=(*order.phases[:-1], phase))
    node, lengths = node.following(order), list[int]()

    def count(lanes: Lanes) -> None:
        for lane in range(len(lengths), order.spec.lanes):
            lengths.append(lanes.open(node, lane).reach(_BEYOND_ANY_LANE, _BEYOND_ANY_LANE))

    setting.dry_run(count)
    return dataclasses.replace(order, lengths=lengths)


def signposts(setting: Setting, order: RowOrder) -> dict[str, Mark]:
    """The marks at which readers will join lanes, and those that check a count early and late."""
    assert order.stream.lengths is not None
    places = {lane: {1, length} for lane, length in enumerate(order.stream.lengths)}
    for lane, place in order.deal().joins():
        places[lane].add(place)

    def find(lanes: Lanes) -> dict[str, Mark]:
        marks: dict[str, Mark] = {}
        for number, own in places.items():
            lane = lanes.open(setting.root, number)
            for place in sorted(own):
                marks |= lasting(lane.marks_at(place))
        return marks

    return setting.dry_run(find)


def evened(setting: Setting, order: RowOrder, position: int, ranks: int) -> RowOrder:
    """Splits some of the last batches by length, until the ranks can share them equally."""
    end = order.end
    if end is None or not (missing := (position - end) % ranks) or position >= end:
        return order
    known = order.tail[0].position if order.tail else end
    first = min(known, max(position, end - 2 * max(ranks, 8)))
    lanes, places = order.deal().locate(np.arange(first, known) - order.origin)

    def measure(dry: Lanes) -> list[Part]:
        sizes = np.empty_like(places)
        for number in np.unique(lanes).tolist():
            lane, own = dry.open(setting.root, number), lanes == number
            sizes[own] = lane.take(places[own]).sizes
        return [Part(first + n, 0, size) for n, size in enumerate(sizes.tolist())]

    parts, done = [*setting.dry_run(measure), *order.tail], max(0, position - first)
    return dataclasses.replace(order, tail=(*parts[:done], *split_largest(parts[done:], missing)))
