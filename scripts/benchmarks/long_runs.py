"""Resuming deep inside a job, and what 1,024 ranks ask of their process group's store.

Each rank is a real process with a real connection, but they run one after the other.
"""

from __future__ import annotations

import functools
import json
import multiprocessing
import statistics
import time
from collections.abc import Callable
from itertools import islice
from typing import Any

import psutil

from . import documents
from .isolation import isolated, print_table
from .workloads import WORKLOADS

_DEEP_STEP, _RANKS, _STREAMS, _STEPS = 1_000_000, 1024, 20, 40
_FORK = multiprocessing.get_context("fork")


class _Group:
    """A store in a process of its own, as torchrun's agent keeps it."""

    def __init__(self, ranks: int) -> None:
        import torch.testing._internal.distributed.fake_pg  # noqa: F401

        import tfrecord_stream._torch.loader  # noqa: F401

        self._ranks, (self._pipe, far) = ranks, _FORK.Pipe()
        self._server = _FORK.Process(target=_serve, args=(far,), daemon=True)
        self._server.start()
        self._port = self._pipe.recv()

    def run(self, rank: int, job: Callable[[Callable[[], list[float]]], Any]) -> Any:
        """The job gets a function that gives the store's CPU seconds, reads and bytes so far."""
        import torch.distributed as dist

        def main() -> None:
            store = dist.TCPStore("127.0.0.1", self._port)
            dist.init_process_group("fake", store=store, rank=rank, world_size=self._ranks)
            far.send(job(self._load))

        near, far = _FORK.Pipe()
        (process := _FORK.Process(target=main)).start()
        far.close()
        result = near.recv()
        process.join()
        return result

    def _load(self) -> list[float]:
        self._pipe.send(None)
        seconds, counts = self._pipe.recv(), psutil.Process(self._server.pid).io_counters()
        return [seconds, counts.read_count, counts.read_chars + counts.write_chars]


def _serve(pipe: Any) -> None:
    import torch.distributed as dist

    store = dist.TCPStore("127.0.0.1", 0, is_master=True)
    pipe.send(store.port)
    while pipe.recv() is None:
        pipe.send(time.process_time())


def resume_times() -> list[float]:
    """Seconds to rank 1's first batch, from creating the stream."""
    import tfrecord_stream as tfs

    def loader(resume: Any = "exact", **ranks: int) -> tfs.StreamLoader:
        return tfs.StreamLoader(documents.stream(WORKLOADS["documents"], **ranks), resume=resume)

    def train(_: object) -> tuple[Any, float]:
        started, running = time.perf_counter(), loader()
        running.skip(_DEEP_STEP - 1)
        next(iter(running))
        return running.state_dict(), time.perf_counter() - started

    def first_batch(state: Any, ranks: int, resume: str = "exact") -> float:
        started, resumed = time.perf_counter(), loader(resume, rank=1, world_size=ranks)
        if state:
            resumed.load_state_dict(state)
        next(iter(resumed))
        return time.perf_counter() - started

    group = _Group(2)
    (_, replay), (state, _) = (group.run(rank, train) for rank in (1, 0))
    cases = [(None, 2), (state, 2), (state, 3), (state, 8, "unseen")]
    return [*(statistics.median(first_batch(*case) for _ in range(5)) for case in cases), replay]


def store_load(streams: int) -> list[Any]:
    """The load of the last rank, which finds the notes of all the others."""
    import tfrecord_stream as tfs

    work = WORKLOADS["documents"]

    def rows(**options: Any) -> Any:
        features = {"tokens": tfs.Feature("int", (None,))}
        options = {"shuffle": True, "shuffle_buffer": 16, **options}
        return tfs.TFRecordStream(work.files, features, **options).pack("tokens", documents.LENGTH)

    names = list(map(str, range(streams)))
    mixed = {name: rows(stop="never") for name in names}
    endless = tfs.mix(mixed, dict.fromkeys(names, 1), threads=0).batch(4)
    finite = rows(threads=0).batch(4)

    def job(counts: bool, load: Callable[[], list[float]]) -> list[Any]:
        marks, loader = [load()], tfs.StreamLoader(endless)
        batches = iter(loader)
        next(batches)
        marks.append(load())
        list(islice(batches, _STEPS))
        marks.append(load())
        started, state = time.perf_counter(), loader.state_dict()
        seconds = time.perf_counter() - started
        marks.append(load())
        if counts:
            len(finite)
        marks.append(load())
        return [marks, seconds, len(json.dumps(state))]

    group = _Group(_RANKS)
    for rank in range(_RANKS):
        result = group.run(rank, functools.partial(job, rank in (0, _RANKS - 1)))
    return result


def report_resuming() -> None:
    WORKLOADS["documents"].write()
    cases = [
        "A fresh start",
        "Rank 0's state",
        "The same, on 3 ranks",
        'The same, on 8 ranks with resume="unseen"',
        "A state without this rank's place",
    ]
    seconds = [f"{each:.2f} s" for each in isolated(resume_times)]
    rows = [list(row) for row in zip(cases, seconds, strict=True)]
    print_table([f"Resuming 2 ranks at step {_DEEP_STEP:,}", "First batch of rank 1"], rows)


def report_store() -> None:
    WORKLOADS["documents"].write()
    phases = {"Starting a loop": 1, "A step": _STEPS, "state_dict()": 1, "A dry run's counts": 1}
    for streams in (1, _STREAMS):
        marks, seconds, size = isolated(store_load, streams)
        rows = []
        for (name, count), before, after in zip(phases.items(), marks, marks[1:], strict=False):
            cpu, reads, moved = ((b - a) / count for a, b in zip(before, after, strict=True))
            rows.append([name, f"{reads:.1f}", f"{moved / 1e3:,.1f} kB", f"{cpu * _RANKS:.2f} s"])
        header = [f"{_RANKS:,} ranks, {streams} streams", "Requests of a rank", "Its bytes"]
        print_table([*header, "The store's CPU, if all ranks do it"], rows)
        print(f"The state has {size / 1e3:,.0f} kB, and took {seconds:.2f} s.\n")
