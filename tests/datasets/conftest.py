"""Fixtures that watch a stream from outside: what it reads, opens and holds."""

import os
import tracemalloc

import psutil
import pytest

from tests.platforms.marks import IS_WINDOWS


@pytest.fixture
def bytes_read():
    """A function that gives what this process has read since its last call."""
    if not psutil.LINUX:
        pytest.skip("this system does not count the bytes that come from its page cache")
    process, totals = psutil.Process(), [0]

    def since():
        totals.append(process.io_counters().read_chars)
        return totals[-1] - totals[-2]

    return since


@pytest.fixture
def on_open(monkeypatch, tmp_path):
    """A list of functions. Each gets the path of every file in `tmp_path` that is being opened."""
    if IS_WINDOWS:
        pytest.skip("files are not opened with os.open on Windows")
    hooks, really_open = [], os.open

    def watched(path, *more, **options):
        for hook in hooks if str(path).startswith(f"{tmp_path}/") else ():
            hook(path)
        return really_open(path, *more, **options)

    monkeypatch.setattr(os, "open", watched)
    return hooks


@pytest.fixture
def traced(monkeypatch):
    """A function that starts to trace memory, and returns one that gives the current and the peak.

    The Python backend allocates nothing that tracemalloc cannot see.
    """
    monkeypatch.setenv("TFRECORD_STREAM_BACKEND", "python")

    def start():
        tracemalloc.stop()
        tracemalloc.start()
        return tracemalloc.get_traced_memory

    yield start
    tracemalloc.stop()
