"""With enough threads, several windows are read at once."""

import threading
import time
from itertools import islice

import pytest

import tfrecord_stream as tfs
from tests.data import ID, ids, shards
from tests.datasets.test_memory import settled
from tfrecord_stream._codec import codec
from tfrecord_stream._storage.framing.cursor import Cursor
from tfrecord_stream._storage.records.reader import Reader

each_compression = pytest.mark.parametrize("compression", ["none", "gzip"])


@pytest.fixture(autouse=True)
def short_windows(tune):
    tune(window_records=32, task_records=8)


def stream(files, threads, **options):
    options = {"shuffle": True, "batch_size": 8, **options}
    return tfs.TFRecordStream(files, ID, threads=threads, **options)


@pytest.fixture
def windows(monkeypatch):
    """Each window that is read calls the functions in this list with its number, from 0."""
    hooks, read, numbers = [], Reader.runs, iter(range(10**6))

    def watched(*arguments):
        number = next(numbers)
        for hook in hooks:
            hook(number)
        return read(*arguments)

    monkeypatch.setattr(Reader, "runs", watched)
    return hooks


@each_compression
def test_four_windows_are_read_at_once(tmp_path, windows, compression):
    files, meeting = shards(tmp_path, [100] * 4, compression), threading.Barrier(4, timeout=30)
    windows.append(lambda number: 1 <= number <= 4 and meeting.wait())
    assert sorted(ids(stream(files, 8))) == list(range(400))


@each_compression
@pytest.mark.parametrize(
    "options",
    [{}, {"shuffle": False}, {"stop": "never"}, {"lanes": 2}, {"rank": 1, "world_size": 5}],
)
def test_the_order_is_that_of_one_window_at_a_time(tmp_path, compression, options):
    files = shards(tmp_path, [300, 0, 7, 211, 150], compression)
    alone, together = (ids(islice(stream(files, n, **options), 200)) for n in (0, 8))
    assert alone == together and len(alone) > 120


def test_the_order_of_sources_that_cycle_is_that_of_one_window_at_a_time(tmp_path):
    sizes = {"a": [3], "b": [50, 21], "c": [400]}
    for name, counts in sizes.items():
        shards(tmp_path / name, counts, "gzip")
    files = {tmp_path / name: 1 for name in sizes}
    alone, together = (ids(islice(stream(files, n, stop="never"), 300)) for n in (0, 8))
    assert alone == together


@pytest.mark.parametrize("options", [{}, {"lanes": 1, "rank": 0, "world_size": 13}])
def test_no_compressed_file_is_inflated_twice(tmp_path, monkeypatch, options):
    made, create = stream(shards(tmp_path, [2000] * 3, "gzip"), 8, **options), Cursor.__init__
    opened = []
    monkeypatch.setattr(Cursor, "__init__", lambda *all: (opened.append(1), create(*all))[1])
    assert len(ids(made)) >= 6000 // 13
    assert len(opened) == 3


@pytest.mark.parametrize(("budget", "ahead"), [(1000, 1), (80_000, 2), (10**6, 4)])
def test_the_windows_that_are_read_ahead_fit_into_one_default_window(
    tmp_path, tune, windows, budget, ahead
):
    tune(window_bytes=budget, prefetch_bytes=1)
    files = shards(tmp_path, [640], "gzip", padding=1000)
    batches, started = iter(stream(files, 8, shuffle_buffer=32)), []
    windows.append(started.append)
    next(batches)
    assert settled(lambda: len(started)) == 1 + ahead


def test_windows_together_hold_no_more_files_open_than_one(tmp_path, tune, monkeypatch):
    tune(open_files=8, files_per_read=2)
    reading, counts, read = [], [], codec().read_into

    def slow(*arguments):
        reading.append(1)
        time.sleep(0.002)
        counts.append(len(reading))
        reading.pop()
        return read(*arguments)

    made = stream(shards(tmp_path, [20] * 64), 64, shuffle_buffer=128)
    monkeypatch.setattr(codec(), "read_into", slow)
    assert sorted(ids(made)) == list(range(1280))
    assert 2 <= max(counts) <= 4


@each_compression
def test_a_window_that_fails_ends_the_pass_and_leaves_none_waiting(
    tmp_path, monkeypatch, compression
):
    files, read = dict.fromkeys(shards(tmp_path, [400, 400], compression), 1), Reader.runs
    expected, delivered, before = ids(stream(files, 0, shuffle=False)), [], threading.active_count()

    def failing(self, runs, *more):
        if any(first <= 200 < first + count for _, first, count in runs):
            raise OSError("The disk has gone")
        return read(self, runs, *more)

    monkeypatch.setattr(Reader, "runs", failing)
    with pytest.raises(OSError, match="has gone"):
        for batch in stream(files, 8, shuffle=False):
            delivered += batch["id"].tolist()
    assert 300 < len(delivered) <= 400 and delivered == expected[: len(delivered)]
    assert threading.active_count() <= before
