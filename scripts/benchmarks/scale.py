"""Time and memory with very many shards, sources, records and ranks."""

from __future__ import annotations

import gzip
import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import psutil

from .isolation import isolated, peak_megabytes, print_table
from .workloads import BATCH, ROOT

_FOLDER = ROOT / "scale"
_FEATURES = {"label": "int", "data": "byte"}


def _shard(records: int, payload: int = 100) -> bytes:
    import tfrecord_stream as tfs

    with tfs.TFRecordWriter(_FOLDER / "_model", overwrite=True) as writer:
        for label in range(records):
            writer.write({"label": label, "data": os.urandom(payload)})
    return (_FOLDER / "_model").read_bytes()


def _copies(name: str, contents: list[bytes], count: int) -> str:
    (_FOLDER / name).mkdir()
    for n in range(count):
        (_FOLDER / name / f"train-{n:06}").write_bytes(contents[n % len(contents)])
    return str(_FOLDER / name)


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _index(folder: str) -> str:
    command = [sys.executable, "-m", "tfrecord_stream", "index", folder]
    return f"{_seconds(lambda: subprocess.run(command, check=True, capture_output=True)):.1f} s"


def read(
    folder: str, batches: int, fraction: float, is_weighted: bool, options: dict[str, Any]
) -> list[float]:
    """Seconds to the first batch, from creating the stream; and MB beyond the imports."""
    import tfrecord_stream as tfs

    def create() -> tfs.StreamLoader:
        files: Any = (
            dict.fromkeys(map(str, sorted(Path(folder).glob("train-*"))), 1)
            if is_weighted
            else folder
        )
        return tfs.StreamLoader(
            tfs.TFRecordStream(files, _FEATURES, batch_size=BATCH, shuffle=True, **options)
        )

    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    state = None
    if fraction:
        position = (
            int(len(tfs.TFRecordStream(folder, _FEATURES, batch_size=BATCH)) * fraction) * BATCH
        )
        state = {**create().state_dict(), "position": position}
    assert tfs.StreamLoader
    before, started = psutil.Process().memory_info().rss / 2**20, time.perf_counter()
    loader = create()
    if state:
        loader.load_state_dict(state)
    running = iter(loader)
    next(running)
    seconds = time.perf_counter() - started
    assert sum(1 for _ in islice(running, batches)) == batches
    return [seconds, peak_megabytes() - before, peak_megabytes()]


def plan_without_files() -> list[float]:
    from tfrecord_stream._core.arrays import bounds_of, ints
    from tfrecord_stream._order.counted import CountedOrder
    from tfrecord_stream._order.spec import OrderSpec, Sources

    before, started = psutil.Process().memory_info().rss / 2**20, time.perf_counter()
    layout = OrderSpec(0, 0, True, "all", "offsets", 1024 * 8, BATCH, 1 << 15, 64)
    order = CountedOrder(layout, Sources([1], ints([0, 100_000])), bounds_of([100_000] * 100_000))
    lane = order.lane(5000)
    lane.window(0).ids()
    first = time.perf_counter() - started
    for window in range(1, -(-lane.length // layout.window)):
        lane.window(window).ids()
    return [first, time.perf_counter() - started, peak_megabytes() - before]


def read_past_4_gib(path: str) -> list[float]:
    import tfrecord_stream as tfs

    started = time.perf_counter()
    stream = tfs.TFRecordStream(path, _FEATURES, batch_size=16, shuffle=True)
    labels = sorted(label for batch in stream for label in batch["label"].tolist())
    assert labels == sorted(list(range(100)) * 45)
    assert tfs.IndexedDataset(path, _FEATURES)[-1]["label"] == 99
    return [time.perf_counter() - started]


def _row(
    name: str,
    folder: str,
    batches: int,
    *,
    resumes: bool,
    indexed: str = "",
    is_weighted: bool = False,
    **options: Any,
) -> list[str]:
    def fastest(more: int, fraction: float) -> Any:
        return min(isolated(read, folder, more, fraction, is_weighted, options) for _ in range(3))

    seconds, beyond, total = fastest(batches, 0)
    resume = f"{fastest(0, 0.99)[0]:.2f} s" if resumes else ""
    return [name, indexed, f"{seconds:.2f} s", resume, f"{beyond:.0f} MB ({total:.0f} in all)"]


def report() -> None:
    shutil.rmtree(_FOLDER, ignore_errors=True)
    _FOLDER.mkdir(parents=True)
    os.environ["TFRECORD_STREAM_CACHE"] = str(_FOLDER / "cache")
    rows, imagenet, medium = [], _shard(1251), _shard(400, 600)
    for name, contents, count in [
        ("1,024 shards, 1.28 million records", [imagenet], 1024),
        ("10,240 shards, 12.8 million records", [imagenet], 10_240),
        ("1,024 gzip shards, 1.28 million records", [gzip.compress(imagenet)], 1024),
        ("100,000 shards, 1 million records", [_shard(10)], 100_000),
    ]:
        folder = _copies(name, contents, count)
        rows.append(_row(name, folder, 1000, resumes=True, indexed=_index(folder)))
        if "gzip" in name:
            rows.append(_row("The same with count=False", folder, 1000, resumes=True, count=False))
        shutil.rmtree(folder)
    folder = _copies("weighted", [medium, gzip.compress(medium)], 5000)
    name = "5,000 weighted sources, half gzip"
    rows.append(_row(name, folder, 2000, resumes=True, indexed=_index(folder), is_weighted=True))
    print_table(
        ["Dataset", "Index", "First batch", "Resume at 99%", "Memory beyond the imports"], rows
    )

    large, part = _FOLDER / "large", _shard(100, 1 << 20)
    with large.open("wb") as file:
        file.writelines([part] * 45)
    indexed, (seconds,) = _index(str(large)), isolated(read_past_4_gib, str(large))
    print(
        f"One file of {large.stat().st_size / 2**30:.1f} GiB: indexed in {indexed}, "
        f"read in {seconds:.1f} s."
    )
    first, whole, megabytes = isolated(plan_without_files)
    print(
        f"One worker of 1,024 x 8, over 10 billion records: first window planned in "
        f"{first * 1000:.0f} ms, its whole epoch in {whole * 1000:.0f} ms, in {megabytes:.0f} MB.\n"
    )
    shutil.rmtree(_FOLDER)
