"""The native encoder is held against its twin on plain protobuf, byte for byte."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests import data
from tfrecord_stream._codec import _native, encoding_portable, example_pb2
from tfrecord_stream._codec.encoding import StoredColumn, encoder
from tfrecord_stream._core.arrays import bounds_of, ints

BOTH = pytest.mark.parametrize("twin", [_native, encoding_portable], ids=["native", "python"])
DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "f4"]
EDGES = [sign * 2**bits + step for bits in range(63) for step in (-1, 0) for sign in (1, -1)]
EDGES += [-(2**63), 2**63 - 1]


def numbers(rng, dtype, count):
    """Of every width, with every bit pattern, and not aligned."""
    wide = rng.integers(-(2**63), 2**63, count) >> rng.integers(0, 64, count)
    made = wide.astype("u4").view("f4") if dtype == "f4" else (wide + (dtype == "?")).astype(dtype)
    return np.frombuffer(b"\0" + made.tobytes(), dtype, offset=1)


def sizes(rng, count):
    return rng.integers(0, rng.choice([2, 4, 40]), count)


def key_of(rng, number):
    return f"{number}é" + "k" * rng.choice([0, 1, 18, 19, 20, 21, 110, 130])


def random_column(rng, key, rows):
    items = int(rng.integers(1, 2 * rows)) if rng.random() < 0.4 else None
    places = items and rng.integers(-1, items, rows)
    steps = bounds_of(rng.integers(0, 4, items or rows)) if rng.random() < 0.15 else None
    count = items or rows if steps is None else int(steps[-1])
    cells = [1, 1, 0, 3, bounds_of(sizes(rng, count))][rng.integers(5)]
    count = cells * count if isinstance(cells, int) else int(cells[-1])
    if rng.random() < 0.3:
        strings = bounds_of(sizes(rng, count))
        return StoredColumn(key, numbers(rng, "u1", strings[-1]), strings, cells, steps, places)
    return StoredColumn(key, numbers(rng, rng.choice(DTYPES), count), None, cells, steps, places)


def random_value(rng):
    count = int(sizes(rng, 1)[0])
    return [
        EDGES[rng.integers(len(EDGES))],
        bool(count % 2),
        float(rng.choice([rng.normal(), np.inf, np.nan, -0.0, 1e-46, 3.4028235e38])),
        rng.bytes(count * 5),
        "é\0" * count,
        [rng.bytes(size) for size in sizes(rng, count)],
        numbers(rng, "i8", count),
        numbers(rng, "f4", count),
        numbers(rng, "i8", 1)[0],
        numbers(rng, "f4", 1)[0],
        None,
    ][rng.integers(11)]


def encoded(twin, columns, start, stop):
    frames, bounds = twin.ColumnEncoder(columns).encode(start, stop)
    return frames.tobytes(), bounds.tolist()


def test_each_backend_has_its_own_encoder(backend):
    assert encoder() is (_native if backend == "native" else encoding_portable)


@pytest.mark.parametrize("seed", range(4))
def test_the_twins_agree_on_random_columns(seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        rows = int(rng.integers(1, 12))
        columns = [random_column(rng, key_of(rng, n), rows) for n in range(rng.integers(0, 7))]
        span = int(rng.integers(0, 2)), rows
        assert encoded(_native, columns, *span) == encoded(encoding_portable, columns, *span)


@pytest.mark.parametrize("seed", range(4))
def test_the_twins_agree_on_random_records(seed):
    rng = np.random.default_rng(seed)
    for _ in range(150):
        features = {key_of(rng, n): random_value(rng) for n in range(rng.integers(0, 5))}
        lists = {
            key_of(rng, n): [random_value(rng) for _ in range(rng.integers(0, 4))]
            for n in range(rng.integers(0, 3))
        }
        record = features, lists if rng.random() < 0.5 else None
        assert _native.encode_record(*record) == encoding_portable.encode_record(*record)


@BOTH
def test_integers_of_every_width_are_what_protobuf_makes_of_them(twin):
    singles = [data.frame(data.example({"x": number})) for number in EDGES]
    assert [twin.encode_record({"x": number}, None) for number in EDGES] == singles
    assert encoded(twin, [StoredColumn("x", ints(EDGES))], 0, len(EDGES))[0] == b"".join(singles)
    many = np.resize(ints(EDGES), 10_000)
    assert twin.encode_record({"x": many}, None) == data.frame(data.example({"x": many.tolist()}))


@pytest.mark.parametrize("is_list", [False, True])
def test_a_length_may_need_more_or_fewer_bytes_than_the_one_before(is_list):
    near = [edge + step for edge in (128, 16384) for step in range(-24, 2)]
    lengths = [each for length in [*near, 1 << 21] for each in (length, 0)]
    strings, steps = bounds_of(lengths), np.arange(len(lengths) + 1) if is_list else None
    columns = [
        StoredColumn("", numbers(np.random.default_rng(0), "u1", strings[-1]), strings, 1, steps)
    ]
    frames, bounds = encoded(_native, columns, 0, len(lengths))
    assert (frames, bounds) == encoded(encoding_portable, columns, 0, len(lengths))
    last = example_pb2.SequenceExample.FromString(frames[bounds[-3] + 12 : bounds[-2] - 4])
    cell = last.feature_lists.feature_list[""].feature[0] if is_list else last.context.feature[""]
    assert len(cell.bytes_list.value[0]) == 1 << 21


@BOTH
@pytest.mark.parametrize(
    "fields",
    [
        {"values": ints([1])},
        {"cells": 2},
        {"cells": 2**63},
        {"cells": ints([0, 1])},
        {"cells": ints([0, 1, 4])},
        {"cells": ints([0, 2, 1])},
        {"cells": ints([-1, 0, 1])},
        {"strings": ints([])},
        {"strings": ints([0, 1])},
        {"strings": ints([0, 1, 4])},
        {"strings": ints([0, -1, 1])},
        {"steps": ints([0, 1])},
        {"steps": ints([0, 1, 4])},
        {"steps": ints([0, 2, 1])},
        {"places": ints([0])},
        {"places": ints([0, 3])},
        {"places": ints([0, 2**63 - 1]), "cells": ints([0, 1])},
    ],
    ids=str,
)
def test_a_bound_outside_its_array_raises(twin, fields):
    column = StoredColumn("x", np.zeros(3, np.uint8))._replace(**fields)
    with pytest.raises(IndexError):
        encoded(twin, [column], 0, 2)


@BOTH
@pytest.mark.parametrize(
    "features",
    [
        {"x": 2**63},
        {"x": -(2**63) - 1},
        {"x": 3.4028236e38},
        {"x": "\ud800"},
        {"x": [1]},
        {"x": np.zeros(1)},
        {"x": np.zeros(1, np.uint64)},
        {"x": np.zeros(1, ">i8")},
        {"\ud800": 1},
        {b"x": 1},
        {1: 1},
    ],
    ids=ascii,
)
def test_a_key_or_value_that_does_not_fit_raises(twin, features):
    ((key, value),) = features.items()
    for record in (features, None), ({}, {key: [value]}):
        with pytest.raises((TypeError, ValueError, OverflowError)):
            twin.encode_record(*record)


def test_threads_share_an_encoder_that_alone_keeps_its_arrays_alive():
    rng = np.random.default_rng(0)
    columns = [random_column(rng, key_of(rng, n), 400) for n in range(12)]
    expected, shared = (
        encoded(encoding_portable, columns, 0, 400)[0],
        _native.ColumnEncoder(columns),
    )
    del columns
    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(lambda start: shared.encode(start, start + 20)[0], range(0, 400, 20))
        assert b"".join(parts) == expected


def test_other_threads_run_while_it_encodes():
    """With such an interval, the GIL changes hands only where it is released."""
    shared, has_run = _native.ColumnEncoder([StoredColumn("x", np.arange(100_000))]), []
    go, interval, deadline = threading.Event(), sys.getswitchinterval(), time.monotonic() + 30
    other = threading.Thread(target=lambda: has_run.append(go.wait()))
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        while not has_run and time.monotonic() < deadline:
            shared.encode(0, 100_000)
        assert has_run
    finally:
        sys.setswitchinterval(interval)
        other.join()
