"""How well each shuffle mixes shards that hold one class each. It needs no files."""

from __future__ import annotations

import numpy as np

from tfrecord_stream._core.arrays import Ints, bounds_of, ints
from tfrecord_stream._order.counted import CountedOrder
from tfrecord_stream._order.spec import CountMode, OrderSpec, Shuffle, Sources

from .isolation import print_table
from .workloads import BATCH

_CLASSES, _PER_CLASS, _LANES = 1000, 1280, 8


def _classes(shuffle: Shuffle, mode: CountMode, window: int, tracks: int) -> Ints:
    """The class at each position of an epoch."""
    layout = OrderSpec(0, 0, shuffle, "all", mode, _LANES, BATCH, window, tracks)
    order = CountedOrder(
        layout, Sources([1], ints([0, _CLASSES])), bounds_of([_PER_CLASS] * _CLASSES)
    )
    lanes = []
    for lane in map(order.lane, range(_LANES)):
        windows = range(-(-lane.length // window))
        lanes.append(np.concatenate([lane.window(n).ids() for n in windows]).reshape(-1, BATCH))
    return ints(np.stack(lanes, axis=1).ravel() // _PER_CLASS)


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
