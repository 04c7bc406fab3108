"""The calls that differ between systems behave alike on all."""

import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import tfrecord_stream as tfs
from tests.data import ID, ids, shards, write
from tests.processes import ROOT
from tfrecord_stream._codec import codec
from tfrecord_stream._core import machine, system
from tfrecord_stream._torch.ipc import segments

from .marks import only_on_windows

# A file in text mode would change the first two, and end at the third.
CONTENT = b"\r\n\x1a" + bytes(range(256)) * 64


@pytest.fixture
def path(tmp_path):
    (tmp_path / "données-数据-🙂").write_bytes(CONTENT)
    return str(tmp_path / "données-数据-🙂")


def test_no_other_module_asks_which_system_this_is():
    asks = re.compile(r"sys\.platform|os\.name\b|register_at_fork|import (fcntl|resource|msvcrt)")
    sources = (ROOT / "tfrecord_stream").rglob("*.py")
    assert [each.name for each in sources if asks.search(each.read_text("utf-8"))] == ["system.py"]


def test_threads_read_one_file_each_at_its_own_place(path):
    with system.reading(path) as file, ThreadPoolExecutor(4) as pool:
        handle, places = system.handle_of(file.fileno()), range(0, len(CONTENT) + 50, 13)
        parts = list(pool.map(lambda place: system.read_at(handle, 40, place), places))
    assert parts == [CONTENT[place : place + 40] for place in places]


def test_the_codec_reads_by_handle_and_by_name(path, backend):
    buffer, expected = np.zeros(9, np.uint8), CONTENT[300:304] + CONTENT[:5]
    with system.reading(path) as file:
        for first, paths in (system.handle_of(file.fileno()), []), (0, [os.fsencode(path)]):
            buffer[:] = 0
            ranges = np.array([[first, 300, 4, 0], [first, 0, 5, 4]])
            assert (codec().read_into(buffer, ranges, paths), bytes(buffer)) == (-1, expected)
            for outside in len(CONTENT) - 2, -2:
                ranges[1, 1] = outside
                assert codec().read_into(buffer, ranges, paths) == 1


def test_places_beyond_4_gib_are_reached(tmp_path, backend):
    place, buffer = (1 << 32) + 5, np.zeros(3, np.uint8)
    with open(tmp_path / "sparse", "w+b", buffering=0) as file:
        handle = system.handle_of(file.fileno())
        system.write_at(handle, memoryview(b"far"), place)
        codec().read_into(buffer, np.array([[handle, place, 3, 0]]))
        assert (system.read_at(handle, 9, place), bytes(buffer)) == (b"far", b"far")
        assert os.fstat(file.fileno()).st_size == place + 3
        file.truncate(0)


def test_a_file_that_is_being_read_can_be_replaced(tmp_path, path):
    (new := tmp_path / "new").write_bytes(b"new")
    with system.reading(path) as old:
        system.replace(str(new), path)
        with system.reading(path) as replaced:
            assert (old.read(), replaced.read()) == (CONTENT, b"new")
    assert os.listdir(tmp_path) == [os.path.basename(path)]


def test_a_failed_replacement_leaves_the_old_file(tmp_path, path):
    with system.reading(path), pytest.raises(FileNotFoundError):
        system.replace(str(tmp_path / "missing"), path)
    assert os.listdir(tmp_path) == [os.path.basename(path)]


def test_shards_are_overwritten_while_a_dataset_has_them_open(tmp_path):
    def write_from(first):
        with tfs.ShardWriter(tmp_path / "a", max_records=2, overwrite=True) as writer:
            for n in range(first, first + 4):
                writer.write({"id": n})

    write_from(0)
    old = tfs.IndexedDataset(tmp_path / "a@2", ID)
    assert [old[n]["id"] for n in (0, 2)] == [0, 2]
    write_from(10)
    assert [old[n]["id"] for n in (1, 3)] == [1, 3]
    assert ids(tfs.TFRecordStream(tmp_path, ID)) == [10, 11, 12, 13]


def test_a_locked_folder_makes_others_wait(tmp_path):
    events = []

    def enter():
        with system.locked(str(tmp_path)):
            events.append("second")

    with system.locked(str(tmp_path)):
        (thread := threading.Thread(target=enter)).start()
        time.sleep(0.3)
        events.append("first")
    thread.join()
    assert events == ["first", "second"]


@pytest.mark.parametrize("size", [40_000, 400_000], ids=["copied", "mapped"])
def test_shared_memory_is_used_again_only_once_its_batch_is_gone(size, monkeypatch):
    monkeypatch.setattr(segments, "_kept", [])

    def send(byte):
        room = segments.take(size)
        room[:] = byte
        return segments.receive(segments.send(room))

    first, second = send(1), send(2)
    assert (bytes(first[:size]), bytes(second[:size])) == (b"\1" * size, b"\2" * size)
    made = len(segments._kept)
    del first, second
    assert (send(3)[size - 1], len(segments._kept)) == (3, made)


def test_the_memory_and_the_cores_are_the_machines():
    assert system.installed_memory() == pytest.approx(psutil.virtual_memory().total, rel=0.02)
    assert 1 <= machine.core_share() <= machine.usable_cores() <= os.cpu_count()


@only_on_windows
def test_a_process_that_is_bound_to_one_core_counts_one():
    allowed = (process := psutil.Process()).cpu_affinity()
    process.cpu_affinity(allowed[:1])
    try:
        assert machine.usable_cores() == 1
    finally:
        process.cpu_affinity(allowed)


@only_on_windows
def test_a_batch_whose_worker_has_gone_is_an_error_and_not_zeros(monkeypatch):
    monkeypatch.setattr(segments, "_kept", [])
    sent = segments.send(segments.take(40_000))
    segments._kept.clear()
    with pytest.raises(FileNotFoundError, match="A worker ended"):
        segments.receive(sent)


@only_on_windows
def test_a_writer_waits_a_moment_for_a_program_that_holds_the_file(tmp_path):
    held = open(path := write(tmp_path / "a", [{"id": 1}]), "rb")  # noqa: SIM115
    with tfs.TFRecordWriter(path, overwrite=True) as writer:
        writer.write({"id": 2})
        threading.Timer(0.1, held.close).start()
    assert ids(tfs.TFRecordStream(path, ID)) == [2]


@only_on_windows
def test_a_file_that_another_program_keeps_open_is_named_and_nothing_changes(tmp_path):
    with tfs.ShardWriter(tmp_path / "a", max_records=1) as writer:
        for n in range(2):
            writer.write({"id": n})
    before = sorted(tmp_path.rglob("*"))
    with (
        open(tmp_path / "a-00001-of-00002", "rb"),
        pytest.raises(PermissionError, match=r"a-00001-of-00002 cannot.*Close the program"),
        tfs.ShardWriter(tmp_path / "a", overwrite=True) as writer,
    ):
        writer.write({"id": 9})
    assert (sorted(tmp_path.rglob("*")), ids(tfs.TFRecordStream(tmp_path, ID))) == (before, [0, 1])


@only_on_windows
def test_a_file_that_another_program_keeps_to_itself_is_named(tmp_path):
    import _winapi

    (path,) = shards(tmp_path, [2])
    stream = tfs.TFRecordStream(path, ID)
    handle = _winapi.CreateFile(path, _winapi.GENERIC_READ, 0, 0, _winapi.OPEN_EXISTING, 0, 0)
    try:
        with pytest.raises(PermissionError, match="part-00000") as raised:
            list(stream)
    finally:
        _winapi.CloseHandle(handle)
    assert raised.value.remedy.startswith("Close the program")
