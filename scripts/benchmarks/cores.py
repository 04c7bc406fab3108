"""How the rate grows with the cores that a process may use."""

from __future__ import annotations

import os
import statistics
from collections.abc import Iterator
from pathlib import Path

from .isolation import (
    Isolated,
    back_and_forth,
    median_rate,
    print_table,
    ratio_spread,
    ratios_of,
    take_turns,
)
from .readers import READERS
from .speed import rate_of, turns
from .workloads import WORKLOADS

# How many cores, and how many workers.
Setting = tuple[int, int]


def _processors() -> list[int]:
    """Those that share a core with another come last."""

    def is_second(number: int) -> bool:
        siblings = Path(f"/sys/devices/system/cpu/cpu{number}/topology/thread_siblings_list")
        return siblings.read_text().replace("-", ",").split(",")[0].strip() != str(number)

    return sorted(sorted(os.sched_getaffinity(0)), key=is_second)


def curves(workload: str, settings: list[Setting]) -> Iterator[list[float]]:
    """The rate with each setting. A pass is endless, since an epoch would last only a moment."""
    processors = _processors()

    def measure(cores: int, workers: int) -> float:
        os.sched_setaffinity(0, processors[:cores])  # The loader's threads and workers inherit it.
        sizes = READERS["StreamLoader"](WORKLOADS[workload], workers, stop="never")  # type: ignore[call-arg]
        next(sizes)
        rate_of(sizes, 0.3, 2)
        return rate_of(sizes, 0.6, 6)

    yield [measure(*settings[-1])]
    yield from back_and_forth(measure, settings)


def report(workloads: list[str], peer_workloads: list[str], rounds: int) -> None:
    os.environ["OPENCV_FOR_THREADS_NUM"] = "1"  # The peer's workers fill the cores already.
    most = len(_processors())
    counts = [*(1 << n for n in range((most - 1).bit_length())), most]
    workers = max(2, most // 4)
    settings = [*((cores, 0) for cores in counts), (most, workers)]
    growths, rates = [], []
    for name in workloads:
        WORKLOADS[name].write()
        entrants = {"ours": Isolated(curves, name, settings)}
        if name in peer_workloads:
            entrants["peer"] = Isolated(turns, name, "tfrecord", most)
        taken = take_turns(entrants, rounds)
        one, *more = own = list(zip(*taken["ours"], strict=True))
        growth = (ratio_spread(ratios_of(each, one)) for each in more)
        growths.append([name, median_rate(one), *growth])
        row = [name, median_rate(own[-2]), median_rate(own[-1]), "not run", ""]
        if peer := [rate for rate, _ in taken.get("peer", [])]:
            better = max(own[-2:], key=statistics.median)
            row[-2:] = median_rate(peer), ratio_spread(ratios_of(better, peer))
        rates.append(row)
    header = ["1 core, rows/s", *map(str, counts[1:]), f"{most}, with {workers} workers"]
    print_table(["Workload", *header], growths)
    header = ["No workers", f"{workers} workers", f"`tfrecord`, {most} workers", "Ratio"]
    print_table([f"Rows/s on {most} cores", *header], rates)
