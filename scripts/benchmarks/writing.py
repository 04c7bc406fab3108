"""Records per second written, from creating the writer until it has closed.

As in speed.py, all entrants stay alive, each in its own process, and take turns forwards and
backwards. A ratio is taken within a round.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import io
import os
import shutil
import statistics
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from . import speed
from .isolation import Isolated, print_table, spread, take_turns
from .workloads import BATCH, ROOT, WORKLOADS, tabular

_WORK, _OUT = WORKLOADS["tabular"], ROOT / "written"
# What one turn does, and the number of records in it.
Job = tuple[Callable[[], object], int]


def _stream(batch_size: int) -> Iterator[dict[str, Any]]:
    import tfrecord_stream as tfs

    return iter(tfs.TFRecordStream(_WORK.files, batch_size=batch_size))


def _write_batches(batches: list[Any], compression: str = "none") -> None:
    import tfrecord_stream as tfs

    with tfs.ShardWriter(_OUT / "train", compression=compression) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _table(records: int = _WORK.records, compression: str = "none") -> Job:
    import pandas as pd

    frame = pd.DataFrame({name: each.numpy() for name, each in next(_stream(records)).items()})
    return functools.partial(_write_batches, [frame], compression), len(frame)


def _small_batches() -> Job:
    batches = [batch for batch, _ in zip(_stream(BATCH), range(400), strict=False)]
    return functools.partial(_write_batches, batches), len(batches) * BATCH


def _finished_bytes(shards: int = len(_WORK.files), is_deflated: bool = False) -> Job:
    """What the disk, or one thread of zlib, allows if nothing has to be encoded."""
    contents = [Path(path).read_bytes() for path in _WORK.files[:shards]]

    def copy() -> None:
        with open(_OUT / "copy", "wb") as file:
            for content in contents:
                file.write(zlib.compress(content) if is_deflated else content)
            file.flush()
            os.fsync(file.fileno())

    return copy, _WORK.records * shards // len(_WORK.files)


def _records(module: str, count: int) -> Job:
    records, kind = list(tabular(count)), importlib.import_module(module).TFRecordWriter
    if module != "tfrecord_stream":
        records = [{k: (v, _WORK.features[k][0]) for k, v in each.items()} for each in records]

    def write() -> None:
        writer = kind(str(_OUT / "records"))
        for record in records:
            writer.write(record)
        writer.close()

    return write, count


def _groups(is_converted: bool, count: int = 5000) -> Job:
    import h5py

    from tfrecord_stream._cli import main

    path = ROOT / f"groups-{is_converted}.h5"
    with h5py.File(path, "w") as file:
        for n in range(count):
            file[f"{n}/data"], file[f"{n}/target"] = np.full((3, 8, 8), n, np.float32), n

    def read() -> None:
        with h5py.File(path) as file:
            for group in file.values():
                for dataset in group.values():
                    dataset[()]

    def convert() -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            main(["convert", str(path), str(_OUT)], standalone_mode=False)

    return convert if is_converted else read, count


_JOBS: dict[str, Callable[[], Job]] = {
    "write_batch, a DataFrame": _table,
    f"write_batch, a stream's batches of {BATCH}": _small_batches,
    "the same bytes, written and synced": _finished_bytes,
    "write_batch, gzip": lambda: _table(_WORK.records // len(_WORK.files), "gzip"),
    "the same bytes through zlib": lambda: _finished_bytes(1, True),
    "write": lambda: _records("tfrecord_stream", 50_000),
    "compat's write": lambda: _records("tfrecord_stream.compat", 20_000),
    "tfrecord's write": lambda: _records("tfrecord", 5000),
    "convert, HDF5 groups": lambda: _groups(True),
    "h5py only reading them": lambda: _groups(False),
}
_TF_DATA = "tf.data reading"
_PAIRS = [
    ("write_batch, a DataFrame", _TF_DATA),
    ("write_batch, a DataFrame", "the same bytes, written and synced"),
    (f"write_batch, a stream's batches of {BATCH}", _TF_DATA),
    ("write_batch, gzip", "the same bytes through zlib"),
    ("write", "tfrecord's write"),
    ("compat's write", "tfrecord's write"),
    ("convert, HDF5 groups", "h5py only reading them"),
]


def turns(name: str) -> Iterator[list[float]]:
    run, records = _JOBS[name]()
    while True:
        _OUT.mkdir(exist_ok=True)
        started = time.perf_counter()
        run()
        rate = records / (time.perf_counter() - started)
        shutil.rmtree(_OUT)
        os.sync()  # The disk's remaining work must not fall into the next turn.
        yield [rate]


def report(rounds: int = 5) -> None:
    _WORK.write()
    shutil.rmtree(_OUT, ignore_errors=True)
    entrants = {(_TF_DATA, n): Isolated(speed.turns, "tabular", "tf.data", n) for n in (0, -1)}
    entrants |= {(name, 0): Isolated(turns, name) for name in _JOBS}
    taken = {key: [each[0] for each in own] for key, own in take_turns(entrants, rounds).items()}
    # tf.data counts at its better setting.
    best_last = sorted(taken.items(), key=lambda each: statistics.median(each[1]))
    rates = {name: own for (name, _), own in best_last}
    rows = []
    for ours, peer in _PAIRS:
        ratios = [a / b for a, b in zip(rates[ours], rates[peer], strict=True)]
        medians = [f"{statistics.median(rates[name]):,.0f}" for name in (ours, peer)]
        rows.append([ours, medians[0], peer, medians[1], spread(ratios, ".1f")])
    print_table(["This package", "Records/s", "Peer", "Records/s", "Ratio"], rows)
