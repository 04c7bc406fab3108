"""With enough threads, several windows are read at once."""

import os
import threading
import time
from collections import Counter
from itertools import islice

import pytest

import tfrecord_stream as tfs
from tests.data import ID, ids, shards
from tests.datasets.test_memory import settled
from tests.storage.helpers import add_to_manifest

each_compression = pytest.mark.parametrize("compression", ["none", "gzip"])


@pytest.fixture(autouse=True)
def short_windows(tune):
    tune(window_records=32, task_records=8)


def stream(files, threads, **options):
    options = {"shuffle": True, "batch_size": 8, **options}
    return tfs.TFRecordStream(files, ID, threads=threads, **options)


@pytest.fixture
def one_track(tune):
    """A window then holds few files, so that opening a file shows which window is being read."""
    tune(tracks_with_offsets=1, tracks_without_offsets=1)


@each_compression
@pytest.mark.usefixtures("one_track")
def test_four_windows_are_read_at_once(tmp_path, on_open, compression):
    files, meeting = shards(tmp_path, [8] * 50, compression), threading.Barrier(4, timeout=30)
    one, together = (stream(files, threads, shuffle_buffer=32) for threads in (0, 8))
    alone, met = ids(one), []
    windows = [Counter(n // 8 for n in alone[32 * w : 32 * w + 32]) for w in range(1, 5)]
    whole_files = {files[window.most_common(1)[0][0]] for window in windows}
    on_open.append(lambda path: path in whole_files and met.append(meeting.wait()))
    assert ids(together) == alone and sorted(alone) == list(range(400))
    assert len(met) == 4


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


@pytest.fixture
def without_points(tmp_path, tune):
    """Makes counted gzip files that are read from their start, as those too large to scan are."""
    tune(cheap_scan_bytes=0, point_bytes=1)

    def make(counts, **options):
        files = shards(tmp_path, counts, "gzip", **options)
        for file, count in zip(files, counts, strict=True):
            add_to_manifest(file, count, "gzip")
        return files

    return make


def test_each_track_enters_a_compressed_file_once(tmp_path, bytes_read):
    files = shards(tmp_path, [2000] * 3, "gzip")
    made, sizes = stream(files, 8), list(map(os.path.getsize, files))
    ids(stream(files, 8))  # It imports what reading needs.
    bytes_read()
    assert len(ids(made)) == 6000
    assert sum(sizes) <= bytes_read() < sum(sizes) + 8 * max(sizes)


@pytest.mark.parametrize("options", [{}, {"lanes": 1, "rank": 0, "world_size": 13}])
def test_no_file_without_seek_points_is_inflated_twice(without_points, bytes_read, options):
    files = without_points([2000] * 3)
    made, sizes = stream(files, 8, **options), list(map(os.path.getsize, files))
    ids(stream(files, 8, **options))  # It imports what reading needs.
    bytes_read()
    assert len(ids(made)) >= 6000 // 13
    assert sum(sizes) <= bytes_read() < sum(sizes) + min(sizes) // 2


@pytest.mark.usefixtures("one_track")
@pytest.mark.parametrize(("budget", "ahead"), [(1000, 1), (80_000, 2), (10**6, 4)])
def test_the_windows_that_are_read_ahead_fit_into_one_default_window(
    without_points, tune, on_open, budget, ahead
):
    tune(window_bytes=budget, prefetch_bytes=1, most_growth=1)
    files = without_points([32] * 20, padding=1000)
    batches, opened = iter(stream(files, 8, shuffle_buffer=32)), []
    on_open.append(opened.append)
    next(batches)
    assert settled(lambda: len(opened)) == 1 + ahead


def test_windows_together_hold_no_more_files_open_than_one(tmp_path, tune, on_open):
    tune(open_files=8, files_per_read=2)
    opening, counts = [], []

    def slowly(path):
        opening.append(path)
        time.sleep(0.002)
        counts.append(len(opening))
        opening.pop()

    made = stream(shards(tmp_path, [20] * 64), 64, shuffle_buffer=128)
    on_open.append(slowly)
    assert sorted(ids(made)) == list(range(1280))
    assert 2 <= max(counts) <= 4


@each_compression
def test_a_window_that_fails_ends_the_pass_and_leaves_none_waiting(tmp_path, compression):
    first = shards(tmp_path, [200, 200], compression, name="a")
    files = {tuple(first): 1, tuple(shards(tmp_path, [400], compression, name="b", first=400)): 1}
    expected, delivered, before = ids(stream(files, 0, shuffle=False)), [], threading.active_count()
    made = stream(files, 8, shuffle=False)
    os.remove(first[1])
    with pytest.raises((OSError, tfs.TFRecordError), match="a-00001"):
        for batch in made:
            delivered += batch["id"].tolist()
    assert 300 < len(delivered) <= 400 and delivered == expected[: len(delivered)]
    assert threading.active_count() <= before
