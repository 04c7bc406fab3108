"""Rows per second delivered to a loop that does nothing with them.

A shared machine's speed drifts within a minute. So all readers of a workload stay alive, each in
its own process, and take short turns, forwards and backwards. A ratio is taken within a round.
"""

from __future__ import annotations

import contextlib
import os
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .isolation import Isolated, median_rate, peak_megabytes, print_table, ratio_spread, ratios_of
from .readers import READERS
from .workloads import WORKLOADS, Workload

PEERS = ("tfrecord", "tf.data", "DALI")
# StreamLoader, imported from another commit.
EARLIER = "earlier"
# Each reader's settings: DataLoader workers or, for tf.data, parallel file reads (-1 is autotuned).
_SETTINGS = {"DataLoader": [2], "tf.data": [0, -1], "DALI": [0], "Pillow": [2]}
_RIVALS = {"compat": ["tfrecord"], "IndexedDataset": ["h5py"]}


class Result(NamedTuple):
    """Of a reader at its best setting."""

    rates: list[float]
    megabytes: float

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)


def rate_of(sizes: Iterator[int], seconds: float, batches: int) -> float:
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


def turns(workload: str, reader: str, setting: int) -> Iterator[tuple[float, float]]:
    """The rate of each turn, and the peak memory so far. The first is for warming up."""
    work = WORKLOADS[workload]
    while work.is_cold:
        yield _cold_rate(work, reader, setting), peak_megabytes()
    sizes = READERS[reader](work, setting)
    next(sizes)
    while True:
        rate_of(sizes, 0.5, 8)  # What was prefetched between turns does not count.
        yield rate_of(sizes, 1.5, 12), peak_megabytes()


def _measure(workload: str, readers: list[str], rounds: int, earlier: str) -> dict[str, Result]:
    entrants = [(reader, each) for reader in readers for each in _SETTINGS.get(reader, [0, 2])]
    taken: dict[tuple[str, int], list[list[float]]] = {each: [] for each in entrants}
    with contextlib.ExitStack() as stack:
        running = {}
        for reader, setting in entrants:
            name, path = ("StreamLoader", earlier) if reader == EARLIER else (reader, "")
            process = Isolated(turns, workload, name, setting, import_from=path)
            running[reader, setting] = stack.enter_context(process)
        for number in range(1 + rounds):
            for path in WORKLOADS[workload].files:
                Path(path).read_bytes()
            for each in entrants[:: -1 if number % 2 else 1]:
                taken[each].append(running[each].next())
    best: dict[str, Result] = {}
    for (reader, setting), (_, *own) in taken.items():
        result = Result([rate for rate, _ in own], own[-1][1])
        listed = ", ".join(f"{rate:,.0f}" for rate in result.rates)
        print(f"{workload}, {reader}, setting {setting}: {listed}", file=sys.stderr)
        best[reader] = max(best.get(reader, result), result, key=lambda each: each.rate)
    return best


def compare(
    workloads: list[str], readers: list[str], rounds: int, earlier: str = ""
) -> dict[str, dict[str, Result]]:
    results: dict[str, dict[str, Result]] = {}
    for name in workloads:
        WORKLOADS[name].write()
        unable = {
            "DALI": WORKLOADS[name].compression != "none" or WORKLOADS[name].hash_buckets,
            "transform": WORKLOADS[name].decodes,
        }
        able = [each for each in readers if not unable.get(each)]
        results[name] = _measure(name, able, rounds, earlier)
    rows = [[name, *(_cell(each, own) for each in readers)] for name, own in results.items()]
    print_table(["Rows/s", *readers], rows)
    return results


def ratios(reader: str, results: dict[str, Result]) -> list[float]:
    """In each round, to the best of what it competes with."""
    names = [EARLIER] if EARLIER in results else _RIVALS.get(reader, PEERS)
    rival = max((results[name] for name in names if name in results), key=lambda each: each.rate)
    return ratios_of(results[reader].rates, rival.rates)


def _cell(reader: str, results: dict[str, Result]) -> str:
    if reader not in results:
        return "not run"
    rate = median_rate(results[reader].rates)
    if reader in (*PEERS, "Pillow", "h5py", EARLIER):
        return rate
    form = ".2f" if EARLIER in results else ".1f"
    return f"{rate}: {ratio_spread(ratios(reader, results), form)}"
