"""Records per second delivered to a loop that does nothing with them.

A shared machine's speed drifts within a minute. So all readers of a workload stay alive, each in
its own process, and take short turns.
"""

from __future__ import annotations

import contextlib
import os
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from .isolation import Isolated, print_table
from .readers import READERS
from .workloads import WORKLOADS, Workload

PEERS = ("tfrecord", "tf.data", "DALI")
# Each reader's settings: DataLoader workers or, for tf.data, parallel file reads (-1 is autotuned).
_SETTINGS = {"StreamLoader": [0, 2], "DataLoader": [2], "tf.data": [0, -1], "DALI": [0]}
_TURNS = 5


def _rate(sizes: Iterator[int], seconds: float, batches: int) -> float:
    records, started = 0, time.perf_counter()
    for count, size in enumerate(sizes, 1):
        records += size
        if (elapsed := time.perf_counter() - started) >= seconds and count >= batches:
            return records / elapsed
    raise AssertionError("the reader ended")


def _cold_rate(work: Workload, reader: str, setting: int) -> float:
    """One pass, with the creation of the loader, after the files have left the page cache."""
    for path in work.files:
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    records, started = 0, time.perf_counter()
    sizes = READERS[reader](work, setting)
    while records < work.records:
        records += next(sizes)
    return records / (time.perf_counter() - started)


def turns(workload: str, reader: str, setting: int) -> Iterator[float]:
    """The rate of each turn. The first is for warming up."""
    work = WORKLOADS[workload]
    while work.is_cold:
        yield _cold_rate(work, reader, setting)
    sizes = READERS[reader](work, setting)
    next(sizes)
    while True:
        for path in work.files:
            Path(path).read_bytes()
        _rate(sizes, 0.5, 8)  # What was prefetched between turns does not count.
        yield _rate(sizes, 1.5, 12)


def _best_rates(workload: str, readers: list[str]) -> dict[str, float]:
    """The median rate of each reader, at its best setting."""
    entrants = [(reader, each) for reader in readers for each in _SETTINGS.get(reader, [0, 2])]
    with contextlib.ExitStack() as stack:
        running = [stack.enter_context(Isolated(turns, workload, *each)) for each in entrants]
        rounds = [[each.next() for each in running] for _ in range(1 + _TURNS)][1:]
    best: dict[str, float] = {}
    for (reader, setting), rates in zip(entrants, zip(*rounds, strict=True), strict=True):
        listed = ", ".join(f"{rate:,.0f}" for rate in rates)
        print(f"{workload}, {reader}, setting {setting}: {listed}", file=sys.stderr)
        best[reader] = max(best.get(reader, 0), statistics.median(rates))
    return best


def compare(workloads: list[str], readers: list[str]) -> dict[str, dict[str, float]]:
    results: dict[str, dict[str, float]] = {}
    for name in workloads:
        WORKLOADS[name].write()
        able = [each for each in readers if each != "DALI" or WORKLOADS[name].compression == "none"]
        results[name] = _best_rates(name, able)
    rows = [[name, *(_cell(each, rates) for each in readers)] for name, rates in results.items()]
    print_table(["Records/s", *readers], rows)
    return results


def _cell(reader: str, rates: dict[str, float]) -> str:
    """A rate to three digits, with its ratio to what it competes with."""
    if reader not in rates:
        return "no support"
    rate = f"{float(f'{rates[reader]:.3g}'):,.0f}"
    if reader in (*PEERS, "h5py"):
        return rate
    rivals = {"compat": ["tfrecord"], "IndexedDataset": ["h5py"]}.get(reader, list(PEERS))
    return f"{rate} ({rates[reader] / max(rates.get(rival, 0) for rival in rivals):.1f}x)"
