"""The share of the CPU time that falls to each serial stage."""

from __future__ import annotations

import threading
import time
from collections import Counter

from .isolation import isolated, print_table
from .readers import READERS
from .workloads import WORKLOADS

_STAGES = {"MainThread": "The loop", "planner": "Planning", "windows": "Windows"}


def _seconds() -> Counter[str]:
    spent = Counter({"": time.process_time()})
    for thread in threading.enumerate():
        if (name := thread.name.removeprefix("tfrecord_stream ")) in _STAGES and thread.ident:
            spent[name] += time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
    return spent


def shares(workload: str) -> list[float]:
    """Of an endless pass, whose threads last."""
    sizes = READERS["StreamLoader"](WORKLOADS[workload], 0, stop="never")  # type: ignore[call-arg]
    next(sizes)
    before, end = _seconds(), time.perf_counter() + 4
    while time.perf_counter() < end:
        next(sizes)
    spent = _seconds() - before
    return [spent[name] / spent[""] for name in _STAGES]


def report(workloads: list[str]) -> None:
    rows = []
    for name in workloads:
        WORKLOADS[name].write()
        rows.append([name, *(f"{share:.0%}" for share in isolated(shares, name))])
    print_table(["Share of the CPU", *_STAGES.values()], rows)
