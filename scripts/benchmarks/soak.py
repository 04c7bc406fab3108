"""Watches for leaks while passes are run, abandoned and resumed for a long time."""

from __future__ import annotations

import shutil
import time
from itertools import islice

import psutil

import tfrecord_stream as tfs

from .isolation import print_table
from .readers import make_stream
from .workloads import WORKLOADS

_SAMPLES = 5


def _usage() -> list[str]:
    time.sleep(2)  # Workers finish what they prefetched.
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return [
        str(len(family)),
        str(sum(each.num_fds() for each in family)),
        str(sum(each.num_threads() for each in family)),
        f"{shutil.disk_usage('/dev/shm').used / 2**20:.0f}",
        f"{sum(each.memory_info().rss for each in family) / 2**20:.0f}",
    ]


def report(minutes: float) -> None:
    loaders = []
    for name, workers, persists in [
        ("tokens", 2, True),
        ("gzip", 2, True),
        ("images", 0, False),
        ("tabular", 2, False),
    ]:
        WORKLOADS[name].write()
        stream = make_stream(WORKLOADS[name])
        loaders.append(tfs.StreamLoader(stream, num_workers=workers, persistent_workers=persists))
    rows, passes, started = [], 0, time.monotonic()
    for sample in range(1, _SAMPLES + 1):
        while time.monotonic() - started < sample * 60 * minutes / _SAMPLES:
            for loader in loaders:
                assert sum(1 for _ in loader) == len(loader)
                for steps in (1, 3, 12):
                    assert sum(1 for _ in islice(loader, steps)) == steps
                loader.load_state_dict(loader.state_dict())
                next(iter(loader))
                passes += 5
        rows.append([f"{(time.monotonic() - started) / 60:.0f}", f"{passes:,}", *_usage()])
    header = ["Minute", "Epochs", "Processes", "Descriptors", "Threads", "Shared MB", "RSS MB"]
    print_table(header, rows)
