"""A hundred million records, and a billion. Hard links to one shard keep them small."""

from __future__ import annotations

import json
import os
import shutil
import time
from itertools import islice
from pathlib import Path
from typing import Any

from .isolation import isolated, peak_megabytes, print_table, spread
from .workloads import BATCH, ROOT

_FOLDER, _INDEXES, _RECORDS, _ROUNDS = ROOT / "large", ".tfrecord-index", 100_000, 5
_SECONDS = 1.0
# A global shuffle has then met nearly every shard, and looked through its index.
_WARM_UP_BATCHES = 400
# A reader's windows may hold this many records, so only multiples of it give a fair rate.
_TURN = 1 << 19


def _linked(shards: int) -> str:
    """An indexed folder."""
    import tfrecord_stream as tfs

    model, name, folder = _FOLDER / "model", "train-00000-of-00001", _FOLDER / str(shards)
    with tfs.ShardWriter(model / "train", overwrite=True) as writer:
        for number in range(_RECORDS):
            writer.write({"id": number})
    manifest = json.loads((model / _INDEXES / "manifest.json").read_text())
    names = [f"part-{number:05}" for number in range(shards)]
    manifest["files"] = dict.fromkeys(names, manifest["files"][name])
    (folder / _INDEXES).mkdir(parents=True)
    (folder / _INDEXES / "manifest.json").write_text(json.dumps(manifest))
    for each in names:
        os.link(model / name, folder / each)
        os.link(model / _INDEXES / f"{name}.idx", folder / _INDEXES / f"{each}.idx")
    return str(folder)


def _loader(files: Any, **options: Any) -> Any:
    import tfrecord_stream as tfs

    options = {"shuffle": True, "batch_size": BATCH, **options}
    return tfs.StreamLoader(tfs.TFRecordStream(files, {"id": "int"}, **options))


def start(folder: str, shuffle: bool | str) -> list[float]:
    """Seconds to the first batch and to the end of the warm-up; then the rate, and the MB."""
    import tfrecord_stream as tfs

    assert tfs.StreamLoader
    before, started = peak_megabytes(), time.perf_counter()
    batches = iter(_loader(folder, shuffle=shuffle))
    next(batches)
    first = time.perf_counter()
    for _ in islice(batches, _WARM_UP_BATCHES - 1):
        pass
    warm, count = time.perf_counter(), 0
    # Enough records that those which were prefetched hardly count.
    while (seconds := time.perf_counter() - warm) < 3 or count < _TURN:
        count += len(next(batches)["id"])
    return [first - started, warm - started, count / seconds, peak_megabytes() - before]


def _cpu_rate(batches: Any, size: int) -> float:
    started, count = time.process_time(), 0
    while (seconds := time.process_time() - started) < _SECONDS:
        count += sum(len(batch["id"]) for batch in islice(batches, _TURN // size))
    return count / seconds


def _changed(folder: str, saved_on: int, ranks: int, sources: int, **options: Any) -> list[Any]:
    """The batches with one source and the saved ranks, and those after the change."""
    paths = sorted(map(str, Path(folder).glob("part-*")))
    options = {"rank": 0, "stop": "never", **options}
    plain = _loader(paths, world_size=saved_on, **options)
    files = dict.fromkeys(paths[:sources], 1) if sources > 1 else paths
    changed = _loader(files, world_size=ranks, **options)
    if ranks != saved_on:
        saved = _loader(files, world_size=saved_on, rank=0, stop="never", threads=0)
        next(iter(saved))
        changed.load_state_dict(saved.state_dict())
    return [iter(plain), iter(changed)]


def _warm_up(batches: Any, size: int) -> None:
    """Every index that is in use has then been looked through, and reads have their full length."""
    for _ in islice(batches, 2 * _TURN // size):
        pass


def slowdowns(folder: str, saved_on: int, ranks: int, sources: int, size: int) -> list[float]:
    """In each round, the CPU time of a record after the change over that without it."""
    plain, changed = _changed(folder, saved_on, ranks, sources, batch_size=size, threads=0)
    _warm_up(plain, size)
    _warm_up(changed, size)
    return [_cpu_rate(plain, size) / _cpu_rate(changed, size) for _ in range(_ROUNDS)]


def memory(folder: str, saved_on: int, ranks: int, sources: int, size: int) -> float:
    """The MB after the change, with threads that read ahead."""
    import tfrecord_stream as tfs

    assert tfs.StreamLoader
    before = peak_megabytes()
    _, changed = _changed(folder, saved_on, ranks, sources, batch_size=size)
    for _ in range(2):
        _warm_up(changed, size)
    return peak_megabytes() - before


def report() -> None:
    shutil.rmtree(_FOLDER, ignore_errors=True)
    folders, rows = {"102 million": _linked(1024), "1 billion": _linked(10_000)}, []
    for name, folder in folders.items():
        for shuffle in False, True, "global":
            runs = zip(*(isolated(start, folder, shuffle) for _ in range(_ROUNDS)), strict=True)
            cells = map(spread, runs, [".2f", ".2f", ",.0f", ".0f"])
            rows.append([name, f"`{shuffle!r}`", *cells])
    times = ["First batch, s", f"First {_WARM_UP_BATCHES} batches, s"]
    print_table(
        ["Records", "`shuffle`", *times, "Records/s after those", "MB beyond imports"], rows
    )
    changes = {
        "Saved on 8 ranks, read on 7": (8, 7, 1, BATCH),
        "Saved on 8 ranks, read on 64": (8, 64, 1, BATCH),
        "Saved on 32 ranks, read on 31": (32, 31, 1, BATCH),
        "Saved on 64 ranks, read on 48": (64, 48, 1, BATCH),
        "Saved on 128 ranks, read on 1": (128, 1, 1, BATCH),
        "Saved on 256 ranks, read on 1": (256, 1, 1, BATCH),
        "Saved on 128 ranks, read on 127": (128, 127, 1, BATCH),
        "The same, read in batches of 100": (128, 127, 1, 100),
        "Saved on 256 ranks, read on 255": (256, 255, 1, BATCH),
        "Saved on 1,024 ranks, read on 1,023": (1024, 1023, 1, BATCH),
        "300 sources": (1, 1, 300, BATCH),
        "5,000 sources": (1, 1, 5000, BATCH),
        "300 sources, saved on 32 ranks, read on 31": (32, 31, 300, BATCH),
        "300 sources, saved on 256 ranks, read on 255": (256, 255, 300, BATCH),
        "5,000 sources, saved on 256 ranks, read on 255": (256, 255, 5000, BATCH),
    }
    rows, folder = [], folders["1 billion"]
    for name, change in changes.items():
        multiples = spread(isolated(slowdowns, folder, *change), ".1f")
        rows.append([name, multiples, f"{isolated(memory, folder, *change):.0f}"])
    print_table(["Change", "CPU time for each record, as a multiple", "MB beyond imports"], rows)
    shutil.rmtree(_FOLDER)
