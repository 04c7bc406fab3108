"""Files that change after a dataset has listed them."""

import os
import pickle
from pathlib import Path

import pytest

import tfrecord_stream as tfs
from tests.data import frame, write
from tests.storage.helpers import KINDS, NAME, PAYLOADS, publish


def rewrite(path):
    """With other records of the same size, so that every checksum and offset still holds."""
    stamp = path.stat().st_mtime_ns + 1_000_000_000
    path.write_bytes(path.read_bytes().replace(frame(b"4th"), frame(b"bad")))
    os.utime(path, ns=(stamp, stamp))


CHANGES = {
    "shrinks": lambda path: os.truncate(path, path.stat().st_size // 2),
    "is emptied": lambda path: os.truncate(path, 0),
    "grows": lambda path: path.write_bytes(path.read_bytes() * 2),
    "is rewritten": rewrite,
    "vanishes": Path.unlink,
}
MESSAGE = f"{NAME} (changed|was moved or removed) after the dataset was created"


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("compression", "way"), KINDS)
def test_a_change_before_the_pass_is_an_error(tmp_path, backend, compression, way, change):
    path = Path(write(tmp_path / NAME, PAYLOADS, compression))
    options = publish(path, PAYLOADS, way, compression)
    stream = tfs.TFRecordStream(path, "raw", on_error="skip", **options)
    CHANGES[change](path)
    with pytest.raises(tfs.StaleIndexError, match=MESSAGE):
        next(iter(stream))


@pytest.mark.parametrize("change", list(CHANGES)[:-1])
@pytest.mark.parametrize("count", [True, False])
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_change_during_the_pass_gives_no_wrong_record(tmp_path, tune, compression, count, change):
    # The first task must not read the whole file.
    tune(task_records=64)
    payloads = [*(os.urandom(1000) for _ in range(200)), b"4th"]
    path = Path(write(tmp_path / NAME, payloads, compression))
    options = {"shuffle": True, "shuffle_buffer": 4, "threads": 0, "on_error": "skip"}
    iterator = iter(tfs.TFRecordStream(path, "raw", count=count, batch_size=1, **options))
    got = next(iterator)
    CHANGES[change](path)
    with pytest.raises(tfs.StaleIndexError, match=MESSAGE):
        for batch in iterator:
            got += batch
    assert set(got) < set(payloads)


@pytest.mark.parametrize("change", list(CHANGES)[:-1])
def test_random_access_notices_a_change_to_an_open_file(tmp_path, backend, change):
    path = Path(write(tmp_path / NAME, PAYLOADS))
    dataset = tfs.IndexedDataset(path, "raw")
    assert dataset[3] == b"4th"
    CHANGES[change](path)
    with pytest.raises(tfs.StaleIndexError, match=MESSAGE):
        dataset[3]


def test_an_open_file_that_is_replaced_keeps_giving_its_old_records(tmp_path, backend):
    path = write(tmp_path / NAME, PAYLOADS)
    dataset = tfs.IndexedDataset(path, "raw")
    assert dataset[0] == PAYLOADS[0]
    os.replace(write(tmp_path / "new", PAYLOADS[::-1]), path)
    assert list(dataset) == PAYLOADS


def test_an_index_that_vanishes_is_named(tmp_path):
    path = write(tmp_path / NAME, PAYLOADS)
    stream = tfs.TFRecordStream(path, "raw", **publish(path, PAYLOADS, "manifest and index"))
    (tmp_path / ".tfrecord-index" / f"{NAME}.idx").unlink()
    with pytest.raises(FileNotFoundError, match=r"\.idx does not exist\. Run `tfrecord-stream"):
        list(stream)


def test_a_stored_stream_still_opens_once_its_server_gives_versions(web):
    web.has_tags = False
    stored = pickle.dumps(tfs.TFRecordStream(web.put("a", frame(b"x") * 3), "raw"))
    web.has_tags = True
    assert list(pickle.loads(stored)) == [b"x"] * 3
