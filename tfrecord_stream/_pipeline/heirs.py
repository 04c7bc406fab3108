"""Finds which of today's streams goes on with each saved stream of files."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from .._core.arrays import ints
from .._core.errors import ConfigError
from .._core.warn import warn
from .._order.spec import OrderSpec
from .._order.state import State, lane_name
from . import states
from .counting import dry_run
from .lanes.marks import lane_of
from .pipeline import Pipeline
from .standing import Path


def heirs_of(
    pipeline: Pipeline, state: State, orders: Mapping[Path, OrderSpec]
) -> dict[Path, Pipeline]:
    """By the saved paths. It says where something cannot go on as it was."""
    saved = {path: order for path, order in orders.items() if not order.phases}
    free = [each for each in pipeline.everything() if not each.streams]
    heirs: dict[Path, Pipeline] = {}
    for may_move in False, True:
        for path in [path for path in saved if path not in heirs]:
            near = (each for each in free if may_move or each.path == path)
            if fitting := [each for each in near if not states.other_records(each, saved[path])]:
                heirs[path] = _closest(pipeline, state, path, saved[path], fitting)
                free.remove(heirs[path])
    by_path = {each.path: each for each in free}
    for path, order in saved.items():
        if path in heirs:
            _warn_of_shuffle(heirs[path], order)
        elif heirs and path not in by_path:
            warn(
                f"{_title(path)} is gone, and so is its place. To keep that, give it the weight 0."
            )
        elif heirs or path == next(iter(saved)):
            found = "; ".join(states.other_records(by_path.get(path, free[0]), order))
            warn(
                f"{_title(path)} differs from the new one, which starts afresh and may give "
                f"records again that have been seen. These differ: {found}. To add files and keep "
                "the place in the old ones, give the new files a stream of their own, and tfs.mix "
                "the two."
            )
    return heirs


def as_saved(heir: Pipeline, path: Path, order: OrderSpec) -> Pipeline:
    """What makes the saved order's rows, if that has the heir's steps or none."""
    steps = heir.steps if (order.identity or {})["steps"] else ()
    return dataclasses.replace(heir, steps=steps, path=path)


def _closest(
    pipeline: Pipeline, state: State, path: Path, order: OrderSpec, streams: list[Pipeline]
) -> Pipeline:
    """Among streams of the same files, such as one for each language."""
    for is_like in (
        lambda stream: stream.path[-1:] == path[-1:],
        lambda stream: states.has_same_steps(stream, order),
        lambda stream: _makes_same_rows(pipeline, state, as_saved(stream, path, order), order),
        lambda stream: stream.options.seed == order.seed,
    ):
        streams = [*filter(is_like, streams)] or streams if len(streams) > 1 else streams
    if len(streams) > 1:
        first, *others = (repr("/".join(each.path)) for each in streams)
        warn(
            f"{_title(path)} goes on in {first}, and {', '.join(others)} of the same files starts "
            "afresh. If another should have its place, put that one first in the mix."
        )
    return streams[0]


def _makes_same_rows(pipeline: Pipeline, state: State, stream: Pipeline, order: OrderSpec) -> bool:
    lanes = {lane_name(stream.path, lane): lane for lane in range(order.lanes)}
    known = ((lanes.get(lane_of(name)), mark) for name, mark in state.marks.items())
    lane, mark = next(((n, mark) for n, mark in known if n is not None), (0, None))
    if not (mark and states.has_same_steps(stream, order)):
        return False
    try:
        with dry_run(pipeline, state.marks) as dry:
            dry.open(stream, order, lane).take(ints([mark.end - 1]))
    except ConfigError:  # The window does not fit its mark.
        return False
    return True


def _warn_of_shuffle(heir: Pipeline, order: OrderSpec) -> None:
    kept = order.rest.base.shuffle if order.rest else order.shuffle
    if order.is_endless and bool(kept) != bool(heir.options.shuffle):
        warn(
            f"{_title(heir.path)} is endless, so its records go on with shuffle={kept!r} for good. "
            "To change that, leave the state out."
        )


def _title(path: Path) -> str:
    return f"The saved stream {'/'.join(path)!r}" if path else "The saved stream"
