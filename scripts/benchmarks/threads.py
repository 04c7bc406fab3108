"""How many threads a stream can keep busy, on a machine that has fewer cores than that.

Each long native call is followed by a sleep, as if it had run that much slower on a core of its
own. That shows the limits of the pipeline itself, and not those of the GIL or of the memory.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

from .isolation import isolated, print_table
from .readers import READERS
from .speed import rate_of
from .workloads import WORKLOADS

_STRETCH, _THREADS = 25, (4, 8, 16)


def _stretched(call: Callable[..., Any], seconds: list[float]) -> Callable[..., Any]:
    @functools.wraps(call)
    def slowly(*arguments: Any) -> Any:
        before = time.thread_time()
        result = call(*arguments)
        taken = time.thread_time() - before
        time.sleep(taken * (_STRETCH - 1))
        seconds.append(taken * _STRETCH)
        return result

    return slowly


def busy_threads(workload: str, threads: int) -> float:
    """The mean number that are in a native call."""
    from tfrecord_stream._codec import codec

    seconds: list[float] = []
    calls = [(codec(), name) for name in ("read_into", "pack", "permutation", "tabulate")]
    for owner, name in [*calls, *((codec().ColumnParser, n) for n in ("parse", "parse_files"))]:
        setattr(owner, name, _stretched(getattr(owner, name), seconds))
    sizes = READERS["StreamLoader"](WORKLOADS[workload], 0, stop="never", threads=threads)  # type: ignore[call-arg]
    rate_of(sizes, 2, 1)
    seconds.clear()
    started = time.perf_counter()
    rate_of(sizes, 4, 1)
    return sum(seconds) / (time.perf_counter() - started)


def report(workloads: list[str]) -> None:
    rows = []
    for name in workloads:
        WORKLOADS[name].write()
        rows.append([name, *(f"{isolated(busy_threads, name, n):.1f}" for n in _THREADS)])
    print_table(["Busy threads", *(f"`threads={n}`" for n in _THREADS)], rows)
