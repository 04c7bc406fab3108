"""Large records are read one by one, so their window is first read into the page cache."""

import errno
import os
import threading
import time

import pytest

import tfrecord_stream as tfs
from tests.data import ID, ids, shards
from tfrecord_stream._core import system

pytestmark = pytest.mark.skipif(not system.CAN_PRELOAD, reason="Only Linux reads without a copy")

RECORDS = 160


@pytest.fixture
def paths(tmp_path):
    paths = shards(tmp_path, [RECORDS // 4] * 4, padding=40_000)
    with open(paths[0], "rb") as file:
        if not system.is_in_memory(file.fileno(), 0):
            pytest.skip("This file system does not show what is in memory")
    return paths


def evict(paths):
    for path in paths:
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def bytes_read(kind="rchar"):
    """By this process. Those of the kind "read_bytes" came from a disk."""
    with open("/proc/self/io") as file:
        return int(dict(line.split(": ") for line in file)[kind])


def test_a_window_has_left_the_disk_by_its_first_record_where_advice_does_nothing(
    paths, tune, monkeypatch
):
    tune(task_records=1)
    stream = tfs.TFRecordStream(paths, ID, shuffle=True, threads=0)
    evict(paths)
    monkeypatch.setattr(os, "posix_fadvise", lambda *_: None)
    before = bytes_read("read_bytes")
    next(iter(stream))
    assert bytes_read("read_bytes") - before >= sum(map(os.path.getsize, paths))


@pytest.mark.parametrize("evicted", [0, 2, 4])
def test_files_are_read_twice_only_if_they_are_not_in_memory(paths, evicted):
    stream = tfs.TFRecordStream(paths, ID, shuffle=True, threads=0)
    assert sorted(ids(stream)) == list(range(RECORDS))
    evict(paths[:evicted])
    before, from_disk = bytes_read(), bytes_read("read_bytes")
    assert sorted(ids(stream)) == list(range(RECORDS))
    if not evicted and bytes_read("read_bytes") > from_disk:
        pytest.skip("The system has dropped pages meanwhile")
    times = (bytes_read() - before) / sum(map(os.path.getsize, paths))
    assert times == pytest.approx(2 if evicted else 1, abs=0.05)


def test_a_file_system_that_refuses_such_reads_loses_no_record(paths, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    stream = tfs.TFRecordStream(paths, ID, shuffle=True, threads=0)
    evict(paths)
    monkeypatch.setattr(os, "sendfile", refuse)
    assert sorted(ids(stream)) == list(range(RECORDS))


def test_an_abandoned_epoch_stops_reading_from_a_slow_disk(paths, tune, monkeypatch):
    tune(read_bytes=1024, tracks_with_offsets=1)
    stream = tfs.TFRecordStream(paths, ID, shuffle=True, threads=2)
    evict(paths)
    readers, has_begun = set(), threading.Event()

    def slowly(target, descriptor, offset, size):
        readers.add(threading.current_thread())
        has_begun.set()
        time.sleep(0.1)  # A file would take minutes.
        return size

    monkeypatch.setattr(os, "sendfile", slowly)
    monkeypatch.setattr(system, "is_in_memory", lambda *_: False)
    records = iter(stream)
    next(records)
    assert has_begun.wait(20)
    del records
    for thread in readers.copy():
        thread.join(20)
        assert not thread.is_alive()
