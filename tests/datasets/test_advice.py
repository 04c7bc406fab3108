"""Large records are read one by one, so the kernel is told which parts of the files come next."""

import os

import pytest

import tfrecord_stream as tfs
from tests.data import ID, ids, shards
from tfrecord_stream._core import system

pytestmark = pytest.mark.skipif(not system.TAKES_ADVICE, reason="Only Linux takes advice")


@pytest.mark.parametrize("evicted", [0, 2, 4])
def test_advice_is_given_unless_the_files_are_in_memory(tmp_path, monkeypatch, evicted):
    paths = shards(tmp_path, [40] * 4, padding=40_000)
    stream = tfs.TFRecordStream(paths, ID, shuffle=True, threads=0)
    assert sorted(ids(stream)) == list(range(160))
    for number, path in enumerate(paths):
        with open(path, "rb") as file:
            if number < evicted:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            if system.is_in_memory(file.fileno(), 0) != (number >= evicted):
                pytest.skip("This file system does not show what is in memory")
    advised = []
    stream.set_epoch(1)
    monkeypatch.setattr(system, "will_need", lambda descriptor, offset, size: advised.append(size))
    assert sorted(ids(stream)) == list(range(160))
    assert sum(advised) == (sum(map(os.path.getsize, paths)) if evicted else 0)
