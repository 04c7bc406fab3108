"""How well each shuffle mixes shards that hold one class each. It needs no files."""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from tfrecord_stream._core.arrays import Ints, bounds_of, ints
from tfrecord_stream._order.counted import CountedOrder
from tfrecord_stream._order.spec import CountMode, OrderSpec, Shuffle, Sources

from .isolation import print_table
from .workloads import BATCH

_CLASSES, _PER_CLASS, _LANES = 1000, 1280, 8
_LANE_COUNTS = (1, 2, 8, 32)


def _ids(spec: OrderSpec, shards: int, records: int) -> Ints:
    """The record at each position of an epoch, with so many records in each shard."""
    order = CountedOrder(spec, Sources([1], ints([0, shards])), bounds_of([records] * shards))
    lanes = []
    for lane in map(order.lane, range(spec.lanes)):
        windows = range(-(-lane.length // spec.window))
        lanes.append(np.concatenate([lane.window(n).ids() for n in windows]).reshape(-1, BATCH))
    return ints(np.stack(lanes, axis=1).ravel())


def _classes(shuffle: Shuffle, mode: CountMode, window: int, tracks: int) -> Ints:
    spec = OrderSpec(0, 0, shuffle, "all", mode, _LANES, BATCH, window, tracks)
    return _ids(spec, _CLASSES, _PER_CLASS) // _PER_CLASS


def _distinct(classes: Ints, size: int) -> str:
    groups = np.sort(classes.reshape(-1, size))
    return f"{1 + (groups[:, 1:] != groups[:, :-1]).sum(axis=1).mean():.0f}"


def report() -> None:
    orders = {
        "NumPy's permutation": np.random.default_rng(0).permutation(_CLASSES * _PER_CLASS)
        // _PER_CLASS,
        '"global"': _classes("global", "offsets", 4096, 1),
    }
    settings: list[tuple[CountMode, int]] = [("offsets", n) for n in (1, 16, 64, 256)]
    for mode, tracks in [*settings, ("counts", 8)]:
        for window in (256, 1200, 32768):
            name = f"Tracks {tracks}{' without offsets' * (mode == 'counts')}, window {window:,}"
            orders[name] = _classes(True, mode, window, tracks)
    rows = [
        [name, _distinct(each, BATCH), _distinct(each, BATCH * _LANES)]
        for name, each in orders.items()
    ]
    print_table(["Distinct classes", "in a batch", f"in {_LANES} consecutive batches"], rows)
    specs = [OrderSpec(0, 0, True, "all", "offsets", n, BATCH, 32768, 64) for n in _LANE_COUNTS]
    striped = [_ids(replace(spec, balance="records"), 64, 512) // 256 for spec in specs]
    few = [_ids(spec, 64, 512) // 256 for spec in specs]
    rows = [
        ["In one batch", *(_distinct(classes, BATCH) for classes in few)],
        [
            "In one batch of each lane",
            *(_distinct(c, BATCH * n) for c, n in zip(few, _LANE_COUNTS, strict=True)),
        ],
        ["In one batch, with steps", *(_distinct(classes, BATCH) for classes in striped)],
    ]
    print_table(["128 classes in 64 shards, with lanes:", *map(str, _LANE_COUNTS)], rows)
