"""When files are counted, and the cache of scans."""

import multiprocessing
import os
import pickle
import tempfile
from pathlib import Path

import pytest

import tfrecord_stream as tfs
from tests.data import write
from tests.storage.helpers import NAME, add_to_manifest, index_text, outcome, publish, raw
from tfrecord_stream._storage.index import offsets as loading
from tfrecord_stream._storage.index import seek_index

# Large enough to be cached, even when compressed.
LARGE = [os.urandom(100_000 + n) for n in range(4)]


@pytest.fixture
def scans(monkeypatch):
    scanned, scan = [], loading.scan

    def noting(*given, **named):
        scanned.append(given[1])
        return scan(*given, **named)

    monkeypatch.setattr(loading, "scan", noting)
    monkeypatch.setattr(seek_index, "scan", noting)
    return scanned


def length(files, **options):
    try:
        return len(tfs.TFRecordStream(files, "raw", **options))
    except TypeError:
        return None


def cache_entries():
    return [path for path in Path(os.environ["TFRECORD_STREAM_CACHE"]).rglob("*") if path.is_file()]


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_file_is_scanned_once(tmp_path, scans, compression):
    path = write(tmp_path / NAME, LARGE, compression)
    stream = tfs.TFRecordStream(path, "raw")
    assert raw(path) == list(pickle.loads(pickle.dumps(stream))) == LARGE
    assert len(scans) == 1


def test_nothing_is_scanned_without_counts(tmp_path, scans):
    path = write(tmp_path / NAME, LARGE)
    assert (length(path, count=False), raw(path, count=False), scans) == (None, LARGE, [])


def test_auto_counts_only_where_that_is_cheap(tmp_path, tune):
    tune(cheap_scan_bytes=500_000)
    plain = [write(tmp_path / f"plain-{n}", LARGE) for n in range(2)]
    packed = [write(tmp_path / f"packed-{n}", LARGE, "gzip") for n in range(2)]
    assert length([*plain, packed[0]]) == 12
    assert length(packed) is None
    Path(f"{packed[0]}.idx").write_text(index_text(LARGE))  # Of no use for a compressed file.
    assert length(packed) is None
    add_to_manifest(packed[0], 4, "gzip")
    assert length(packed) == 8


def test_the_cache_never_changes_the_decision(tmp_path, tune):
    tune(cheap_scan_bytes=1000)
    path = write(tmp_path / NAME, LARGE, "gzip")
    assert [length(path), length(path, count=True), length(path)] == [None, 4, None]
    assert len(cache_entries()) == 1


def test_the_cache_never_hides_a_record_above_the_limit(tmp_path):
    path = write(tmp_path / NAME, LARGE, "gzip")
    cold = outcome(path, max_record_bytes=100_001)
    assert length(path) == 4
    assert repr(outcome(path, max_record_bytes=100_001)) == repr(cold)


def test_another_file_with_the_same_name_size_and_time_is_scanned_afresh(tmp_path):
    path = write(tmp_path / NAME, LARGE)
    before = os.stat(path)
    assert raw(path) == LARGE
    while os.stat(path).st_ctime_ns == before.st_ctime_ns:
        write(path, LARGE[::-1])
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert raw(path) == LARGE[::-1]


def test_a_damaged_cache_entry_is_ignored(tmp_path):
    path = write(tmp_path / NAME, LARGE)
    assert length(path) == 4
    (entry,) = cache_entries()
    whole = entry.read_bytes()
    cuts = [whole[:size] for size in (0, 3, 8, 24, 32, 40)]
    flips = [whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :] for n in range(0, len(whole), 8)]
    for content in cuts + flips:
        entry.write_bytes(content)
        assert raw(path, threads=0) == LARGE


def test_a_cache_that_cannot_be_written_costs_only_scans(tmp_path, monkeypatch, scans):
    path = write(tmp_path / NAME, LARGE)
    monkeypatch.setenv("TFRECORD_STREAM_CACHE", f"{path}/below-a-file")
    assert raw(path) == raw(path) == LARGE
    assert len(scans) == 2


def test_a_full_disk_leaves_nothing_in_the_cache(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert raw(write(tmp_path / NAME, LARGE)) == LARGE
    assert not cache_entries()


@pytest.mark.parametrize("way", ["scan", "uncounted", "index", "manifest"])
def test_reading_writes_nothing_beside_the_data(tmp_path, way):
    def snapshot():
        return {path: path.stat().st_ctime_ns for path in [tmp_path, *tmp_path.rglob("*")]}

    options = publish(write(tmp_path / NAME, LARGE), LARGE, way)
    before = snapshot()
    assert raw(tmp_path, **options) == list(tfs.IndexedDataset(tmp_path, "raw")) == LARGE
    assert snapshot() == before


def read_without_rights(folder, results):
    if os.getuid() == 0:  # Permissions do not bind root.
        os.setuid(65534)
    results.put((os.access(folder, os.W_OK), outcome(folder) == (LARGE, 0, None)))


def test_data_and_cache_may_be_read_only(tmp_path, monkeypatch):
    raw(write(tmp_path / NAME, LARGE))  # The child may have no right to import anything.
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(write(Path(folder, NAME), LARGE), 0o444)
        os.chmod(folder, 0o555)
        monkeypatch.setenv("TFRECORD_STREAM_CACHE", folder)
        results = context.Queue()
        child = context.Process(target=read_without_rights, args=(folder, results))
        child.start()
        assert results.get(timeout=60) == (False, True)
        child.join()
        assert os.listdir(folder) == [NAME]


def count_with_the_others(folder, barrier, results):
    barrier.wait()
    stream = tfs.TFRecordStream(folder, "raw")
    results.put((len(stream), list(stream) == LARGE * 6))


def test_eight_processes_count_the_same_files_at_once(tmp_path, scans):
    for n in range(6):
        write(tmp_path / f"part-{n}", LARGE, "gzip" if n % 2 else "none")
    context = multiprocessing.get_context("fork")
    shared = tmp_path, context.Barrier(8), context.Queue()
    processes = [context.Process(target=count_with_the_others, args=shared) for _ in range(8)]
    for process in processes:
        process.start()
    assert [shared[2].get(timeout=60) for _ in processes] == [(24, True)] * 8
    for process in processes:
        process.join()
    assert (length(tmp_path), scans, len(cache_entries())) == (24, [], 6)
