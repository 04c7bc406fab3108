"""Carries a saved order over to a mix with other weights or other streams."""

from __future__ import annotations

from typing import cast

from msgspec.structs import replace

from .._core.errors import ConfigError
from .._order.rest import leftovers_of
from .._order.slots import restarted
from .._order.spec import OrderSpec, Phase
from .._order.state import Mark, State
from .counting import dry_run
from .fresh import cuts_by_size, ends_early, stream_budgets, stream_orders
from .lanes.lane import Lane
from .lanes.marks import lane_of, lasting
from .lanes.mix import MixLane, still_needed
from .lanes.steps import StepLane
from .mix import Mix
from .pipeline import Pipeline


def has_changed(stream: Pipeline, order: OrderSpec) -> bool:
    if not isinstance(mix := stream.source, Mix):
        return False
    is_same = mix.periods == order.phases[-1].periods
    return not is_same or any(has_changed(mix.streams[n], order.streams[n]) for n in mix.periods)


def require_streams(stream: Pipeline, order: OrderSpec, feeds_steps: bool = False) -> None:
    """A window that was made of a mix's rows can be made again only with all of its streams."""
    feeds_steps = feeds_steps or bool(stream.window_steps)
    for earlier in order.earlier:
        require_streams(stream, earlier, feeds_steps)
    for phase in order.phases if feeds_steps else ():
        for name in sorted(phase.periods.keys() - stream.streams.keys()):
            raise still_needed(name)
    for name, inner in stream.streams.items():
        if name in order.streams:
            require_streams(inner, order.streams[name], feeds_steps)


def remixed(pipeline: Pipeline, saved: State) -> State:
    """Each stream goes on from where it was. A window that is partly used is finished first."""
    part = saved.part_at(saved.position)
    if part and part.first:
        raise ConfigError(
            "The state was saved inside a batch that the end of its epoch has split among ranks",
            remedy="Finish the epoch with the streams and weights as they were",
        )
    state = restarted(saved, min(saved.position, saved.counted_end or saved.position), saved.run)
    marks, budget = dict(state.marks), pipeline.tuning.window_bytes
    with dry_run(pipeline, marks) as dry:
        lanes = [dry.open(pipeline, state.order, lane) for lane in range(state.order.lanes)]
        used = [lane.reach(rows, rows) for lane, rows in zip(lanes, state.used, strict=True)]
        order = _remixed(pipeline, state.order, lanes, used, used, marks, budget)
    return replace(state, order=order, origin=state.position, used=used, marks=marks)


def _remixed(
    stream: Pipeline,
    order: OrderSpec,
    lanes: list[Lane],
    used: list[int],
    floors: list[int],
    marks: dict[str, Mark],
    budget: int,
) -> OrderSpec:
    """`used` rows of each lane stay as they are, and none before `floors` is read again."""
    if not isinstance(mix := stream.source, Mix) or not has_changed(stream, order):
        return order
    mixes = cast(list[MixLane], lanes)
    if stream.window_steps:
        windowed = cast(list[StepLane], lanes)
        mixes = [cast(MixLane, lane.maker.input) for lane in windowed]
        used, floors = _in_input(stream, order.span * order.window, windowed, used, floors, marks)
    at_floors = [lane.used_at(rows) for lane, rows in zip(mixes, floors, strict=True)]
    at_ends = [lane.used_at(rows) for lane, rows in zip(mixes, used, strict=True)]
    added = [name for name in mix.streams if name not in order.streams]
    streams = order.streams | stream_orders(
        mix, order, added, budget, cuts_by_size(stream), ends_early(stream)
    )
    budgets = stream_budgets(mix, budget)
    given = {name: [each.get(name, 0) for each in at_ends] for name in streams}
    for name, inner in mix.streams.items():
        if name in order.streams and name in mix.periods:
            own = [lane.streams[name] for lane in mixes]
            lowest = [each.get(name, 0) for each in at_floors]
            streams[name] = _remixed(
                inner, streams[name], own, given[name], lowest, marks, budgets[name]
            )
    phases = [*order.phases, Phase(mix.periods, used, given)]
    while len(phases) > 1 and all(map(int.__le__, phases[1].starts, floors)):
        del phases[0]
    return replace(order, lengths=None, streams=streams, phases=tuple(phases))


def _in_input(
    stream: Pipeline,
    size: int,
    lanes: list[StepLane],
    used: list[int],
    floors: list[int],
    marks: dict[str, Mark],
) -> tuple[list[int], list[int]]:
    """The same in rows of the mix, of which a window has `size`.

    It replaces the marks of windows that will now differ.
    """
    names = dict.fromkeys(map(stream.lane_name, range(len(lanes))))
    ends, starts, kept = [], [], dict[str, Mark]()
    for name, lane, rows, floor in zip(names, lanes, used, floors, strict=True):
        first, last = lane.last_window(floor), lane.last_window(rows)
        inherited = len(leftovers_of(lane.maker.order, lane.maker.lane))
        starts.append(max(0, first.window - inherited) * size if first else 0)
        ends.append(max(0, last.window + 1 - inherited) * size if last else 0)
        for mark in filter(None, (first, last)):
            kept |= lasting({name: mark})
    for name in [name for name in marks if lane_of(name) in names]:
        del marks[name]
    marks.update(kept)
    return ends, starts
