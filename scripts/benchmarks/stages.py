"""The share of the CPU time that falls to each serial stage."""

from __future__ import annotations

import gc
import time

import numpy as np

from .isolation import isolated, print_table
from .readers import READERS
from .workloads import WORKLOADS

_STAGES = ["The loop", "Planning", "Windows"]


def _clocks() -> list[int]:
    """Of the process, and of each stage."""
    from tfrecord_stream._pipeline.executor import Executor

    from tfrecord_stream._core.threads import Pool

    (executor,) = (each for each in gc.get_objects() if type(each) is Executor)
    pools = (each for each in vars(vars(executor)["_fetcher"]).values() if type(each) is Pool)
    windows = next(pools)  # A later one reads the windows that this one has planned.
    threads = (vars(pool)["_threads"][0] for pool in (vars(executor)["_planner"], windows))
    stages = (time.pthread_getcpuclockid(thread.ident) for thread in threads)
    return [time.CLOCK_PROCESS_CPUTIME_ID, time.CLOCK_THREAD_CPUTIME_ID, *stages]


def shares(workload: str) -> list[float]:
    """Of an endless pass, whose threads last."""
    sizes = READERS["StreamLoader"](WORKLOADS[workload], 0, stop="never")  # type: ignore[call-arg]
    next(sizes)
    clocks = _clocks()
    before, end = np.array(list(map(time.clock_gettime, clocks))), time.perf_counter() + 4
    while time.perf_counter() < end:
        next(sizes)
    whole, *stages = np.array(list(map(time.clock_gettime, clocks))) - before
    return [seconds / whole for seconds in stages]


def report(workloads: list[str]) -> None:
    rows = []
    for name in workloads:
        WORKLOADS[name].write()
        rows.append([name, *(f"{share:.0%}" for share in isolated(shares, name))])
    print_table(["Share of the CPU", *_STAGES], rows)
