"""Carries a saved order over to a mix with other weights or other streams."""

from __future__ import annotations

import dataclasses
from typing import cast

from ..._core.errors import ConfigError
from ..._core.tuning import Tuning
from ..._order.row_order import Phase, RowOrder, StreamOrder
from ..chain import Mix
from ..checkpoint import Checkpoint, Mark
from .fresh import fresh_stream, stream_budget
from .inputs import MixInput
from .lane import RowLane
from .lanes import Lanes, Setting
from .marks import lane_of, lasting
from .mix_lane import MixLane, still_needed
from .node import Node
from .window_lane import WindowLane


def has_changed(node: Node) -> bool:
    if not isinstance(mix := node.chain.source, Mix):
        return False
    is_same = mix.periods == node.order.phases[-1].periods
    return not is_same or any(has_changed(node.streams[name]) for name in mix.periods)


def require_streams(node: Node, feeds_steps: bool = False) -> None:
    """A window that was made of a mix's rows can be made again only with all of its streams."""
    feeds_steps = feeds_steps or bool(node.chain.window_steps)
    for phase in node.order.phases if feeds_steps else ():
        for name in sorted(phase.periods.keys() - node.streams.keys()):
            raise still_needed(name)
    for stream in node.streams.values():
        require_streams(stream, feeds_steps)


def remixed(setting: Setting, place: Checkpoint[RowOrder], tuning: Tuning) -> Checkpoint[RowOrder]:
    """Each stream goes on from where it was. A window that is partly used is finished first."""
    part = place.order.part_at(place.position)
    if part and part.first:
        raise ConfigError(
            "The state was saved inside a batch that the end of its epoch has split among ranks",
            remedy="Finish the epoch with the streams and weights as they were",
        )
    position = min(place.position, place.order.end or place.position)
    order = place.order.restarted(position, place.order.run)

    def remix(dry: Lanes) -> Checkpoint[RowOrder]:
        lanes = [dry.open(setting.root, lane) for lane in range(order.lanes)]
        used = [lane.reach(rows, rows) for lane, rows in zip(lanes, order.used, strict=True)]
        marks = dict(place.marks)
        stream = _remixed(setting.root, lanes, used, used, marks, tuning.window_bytes, tuning)
        changed = dataclasses.replace(order, stream=stream, origin=place.position, used=used)
        return dataclasses.replace(place, order=changed, marks=marks)

    return setting.dry_run(remix)


def _remixed(
    node: Node,
    lanes: list[RowLane],
    used: list[int],
    floors: list[int],
    marks: dict[str, Mark],
    budget: int,
    tuning: Tuning,
) -> StreamOrder:
    """`used` rows of each lane stay as they are, and none before `floors` is read again."""
    order, mix = node.order, node.chain.source
    if not isinstance(mix, Mix) or not has_changed(node):
        return order
    mixes = cast(list[MixLane], lanes)
    if node.chain.window_steps:
        windowed = cast(list[WindowLane], lanes)
        mixes = [cast(MixInput, lane.maker.input).lane for lane in windowed]
        used, floors = _in_input(node, windowed, used, floors, marks)
    at_floors = [lane.used_at(rows) for lane, rows in zip(mixes, floors, strict=True)]
    at_ends = [lane.used_at(rows) for lane, rows in zip(mixes, used, strict=True)]
    streams, share = dict(order.streams), stream_budget(mix, budget, tuning)
    given = {name: [each.get(name, 0) for each in at_ends] for name in {**streams, **mix.streams}}
    for name, chain in mix.streams.items():
        if name not in streams:
            streams[name] = fresh_stream(chain, order.spec.epoch, order.spec.lanes, share, tuning)
        elif name in mix.periods:
            own = [lane.streams[name] for lane in mixes]
            lowest = [each.get(name, 0) for each in at_floors]
            streams[name] = _remixed(
                node.streams[name], own, given[name], lowest, marks, share, tuning
            )
    phases = [*order.phases, Phase(mix.periods, used, given)]
    while len(phases) > 1 and all(map(int.__le__, phases[1].starts, floors)):
        del phases[0]
    return dataclasses.replace(order, lengths=None, streams=streams, phases=tuple(phases))


def _in_input(
    node: Node, lanes: list[WindowLane], used: list[int], floors: list[int], marks: dict[str, Mark]
) -> tuple[list[int], list[int]]:
    """The same in rows of the mix. It replaces the marks of windows that will now differ."""
    size = node.order.span * node.order.spec.window
    names = dict.fromkeys(map(node.lane_name, range(len(lanes))))
    ends, starts, kept = [], [], dict[str, Mark]()
    for name, lane, rows, floor in zip(names, lanes, used, floors, strict=True):
        first, last = lane.last_window(floor), lane.last_window(rows)
        starts.append(first.window * size if first else 0)
        ends.append((last.window + 1) * size if last else 0)
        for mark in filter(None, (first, last)):
            kept |= lasting({name: mark})
    for name in [name for name in marks if lane_of(name) in names]:
        del marks[name]
    marks.update(kept)
    return ends, starts
