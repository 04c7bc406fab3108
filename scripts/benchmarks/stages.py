"""The share of the CPU time that falls to each serial stage."""

from __future__ import annotations

import gc
import time

import numpy as np

from .isolation import isolated, print_table
from .readers import READERS
from .workloads import WORKLOADS

_STAGES = ["The loop", "Planning", "Steps on windows"]


def _clocks() -> list[int]:
    """Of the process, and of each stage that has a thread."""
    from tfrecord_stream._pipeline.lanes.opening import Lanes
    from tfrecord_stream._pipeline.stages import Stages

    owners = {type(each): each for each in gc.get_objects()}
    pools = vars(owners[Stages])["_planner"], vars(owners[Lanes])["_stepping"]
    threads = (thread for pool in pools for thread in vars(pool)["_threads"])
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
        cells = [f"{share:.0%}" for share in isolated(shares, name)]
        rows.append([name, *cells, *[""] * (len(_STAGES) - len(cells))])
    print_table(["Share of the CPU", *_STAGES], rows)
