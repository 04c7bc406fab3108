"""Makes a new order, for today's pipeline and readers, of what a saved state has not delivered."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, cast

import msgspec
from msgspec.structs import replace

from .._order.counted import CountedOrder
from .._order.rest import Parts, dealt_anew
from .._order.slots import restarted
from .._order.spec import Leftover, OrderSpec, Rest
from .._order.state import State
from . import states
from .counting import dry_run
from .fresh import fresh_lanes, fresh_order
from .heirs import as_saved, heirs_of
from .pipeline import Pipeline
from .sharing import Share
from .source import Source
from .standing import Path, Route, Saved, Standing, order_at, path_of, standing


def unseen(pipeline: Pipeline, saved: State, ranks: int, workers: int, share: Share) -> State:
    """`saved` has the identities of its streams."""
    orders, readers = dict(_by_path(saved.order)), ranks * max(1, workers)
    heirs = heirs_of(pipeline, saved, orders) if saved.position else {}
    if not heirs:
        return states.afresh(pipeline, saved, readers, ranks)
    for path, heir in heirs.items():
        states.require_counts(heir, orders[path])
    found = _standing(pipeline, saved, orders, heirs, share)
    # Without counts, a place in a lane can be found only by reading all that comes before it.
    is_counted = all(orders[path].mode != "none" for path in heirs)
    lanes = fresh_lanes(pipeline, readers) if is_counted else saved.order.lanes
    records, leftovers = defaultdict[Path, list[Any]](list), defaultdict[Path, list[Any]](list)
    for each in found:
        for route, *place in each.records:
            records[path_of(route)].append((order_at(saved.order, route), *place))
        for route, leftover in each.leftovers:
            leftovers[path_of(route)].append((route, leftover))
    paths = {heir.path: path for path, heir in heirs.items()}

    def continued(stream: Pipeline, order: OrderSpec) -> OrderSpec:
        if stream.streams:
            streams = {n: continued(each, order.streams[n]) for n, each in stream.streams.items()}
            own = leftovers[stream.path] if orders.get(stream.path, order).phases else []
            return _with_leftovers(replace(order, streams=streams), saved.order, own)
        if (path := paths.get(stream.path)) is None:
            return order
        rest = _rest(stream.sources[0], orders[path], records[path], lanes)
        order = replace(order, rest=rest, mode=rest.base.mode)
        return _with_leftovers(order, saved.order, leftovers[path])

    fresh = fresh_order(pipeline, saved.order.epoch, lanes, pipeline.tuning.window_bytes)
    start = {"origin": saved.position, "used": [0] * lanes, "tail": (), "marks": {}}
    order, run = continued(pipeline, fresh), pipeline.batch_size or 1
    return replace(saved, order=order, run=run, ranks=ranks, **start)


def _by_path(order: OrderSpec, path: Path = ()) -> Iterator[tuple[Path, OrderSpec]]:
    yield path, order
    for name, own in order.streams.items():
        yield from _by_path(own, (*path, name))


def _standing(
    pipeline: Pipeline,
    state: State,
    orders: Mapping[Path, OrderSpec],
    heirs: Mapping[Path, Pipeline],
    share: Share,
) -> list[Standing]:
    with_steps = {path for path, order in orders.items() if (order.identity or {})["steps"]}
    makers: dict[Path, Pipeline] = {}
    for path, heir in heirs.items():
        if path not in with_steps or states.has_same_steps(heir, orders[path]):
            makers[path] = as_saved(heir, path, orders[path])
    for mix in pipeline.everything():
        if mix.streams and (order := orders.get(mix.path)) and _is_as_saved(mix, order, heirs):
            makers[mix.path] = mix
    wanted = {path[:end] for path in heirs for end in range(len(path) + 1)}
    used = restarted(state, min(state.position, state.counted_end or state.position), 1).used
    saved, order = Saved(with_steps, wanted, makers, state.run), state.order
    with dry_run(pipeline, state.marks) as lanes:

        def find(lane: int, _: object) -> Any:
            return msgspec.to_builtins(standing(lanes, saved, order, lane, used[lane]))

        work = {str(lane): functools.partial(find, lane) for lane in range(order.lanes)}
        found = share.results(("standing", order, used), work)
    return msgspec.convert([found[name] for name in work], list[Standing])


def _is_as_saved(stream: Pipeline, order: OrderSpec, heirs: Mapping[Path, Pipeline]) -> bool:
    """Whether it can make the order's rows. It may have gained streams, and have other weights."""
    if not states.has_same_steps(stream, order):
        return False
    if not order.phases:
        return heirs.get(stream.path) is stream
    inner = stream.streams
    return all(
        n in inner and _is_as_saved(inner[n], own, heirs) for n, own in order.streams.items()
    )


def _rest(
    source: Source, saved: OrderSpec, left: list[tuple[OrderSpec, int, int, Any]], lanes: int
) -> Rest:
    """`left` has lanes of the saved order and of earlier ones, each with its first unused place."""
    rest = saved.rest or Rest(replace(_bare(saved), rest=None))
    if rest.base.mode != "none" and not lanes == saved.lanes == len(left):
        orders = {id(order): order for order, *_ in left}
        parts = {n: Parts(each.rest or Rest(rest.base), each.lanes) for n, each in orders.items()}
        places = [(parts[id(order)], lane, place) for order, lane, place, _ in left]
        return dealt_anew(cast(CountedOrder, source.order(rest.base)), places, lanes)
    starts: dict[int, tuple[int, Any]] = {}
    for order, lane, place, bookmark in left:
        before = order.rest or Rest(rest.base)
        place += before.firsts[lane] if before.firsts else 0
        if lane not in starts or place < starts[lane][0]:
            starts[lane] = place, bookmark or (before.bookmarks and before.bookmarks[lane])
    firsts, bookmarks = map(list, zip(*map(starts.__getitem__, range(lanes)), strict=True))
    return replace(rest, firsts=firsts, bookmarks=bookmarks if rest.base.mode == "none" else None)


def _with_leftovers(
    order: OrderSpec, saved: OrderSpec, found: list[tuple[Route, Leftover]]
) -> OrderSpec:
    routes = {route: number for number, route in enumerate(dict(found))}
    earlier = [(_bare(order_at(saved, route)), path_of(route)) for route in routes]
    return replace(
        order,
        leftovers=tuple(replace(each, order=routes[route]) for route, each in found),
        earlier=tuple(
            replace(own, path=path if own.path is None else own.path) for own, path in earlier
        ),
    )


def _bare(order: OrderSpec) -> OrderSpec:
    """With only what it takes to make one of its own windows."""
    return replace(states.without_identities(order), lengths=None, leftovers=(), earlier=())
