"""Remote compressed files without seek points are downloaded in parts, ahead of the inflater."""

import gzip
import random
import threading
import time
import weakref
import zlib

import pytest

import tfrecord_stream as tfs
from tests.data import frame
from tests.storage.helpers import outcome, raw
from tfrecord_stream._storage.io import inflow

PART, FILES, RECORDS = 4096, 12, 200


@pytest.fixture(autouse=True)
def small_parts(tune):
    tune(split_after_bytes=1, smallest_part_bytes=PART, tracks_without_offsets=2)


def payloads(file):
    """They do not compress, so a file has about ten parts."""
    generator = random.Random(file)
    return [generator.randbytes(200) for _ in range(RECORDS)]


def packed(file, compress=gzip.compress):
    return compress(b"".join(map(frame, payloads(file))))


def in_members(data):
    return b"".join(gzip.compress(data[at : at + 5000]) for at in range(0, len(data), 5000))


def wait_for(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("count", [True, False])
@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress, in_members])
def test_the_order_is_that_of_local_files(store, tmp_path, compress, count):
    (local := tmp_path / "local").mkdir()
    for file in range(4):
        (local / f"{file}.tfrecord").write_bytes(packed(file, compress))
    urls = [store.put(f"d/{file}.tfrecord", packed(file, compress)) for file in range(4)]
    options = {"shuffle": True, "shuffle_buffer": 64, "count": count}
    got = raw(urls, storage_options=store.options, **options)
    assert got == raw(local, **options)
    assert sorted(got) == sorted(each for file in range(4) for each in payloads(file))


def test_each_byte_is_downloaded_once_in_parts(web):
    urls = [web.put(f"{file}.gz", packed(file)) for file in range(FILES)]
    stream = tfs.TFRecordStream(urls, "raw", shuffle=True, shuffle_buffer=64, count=False)
    list(stream)  # It looks at the first bytes of each file once.
    web.forget()
    assert len(list(stream)) == FILES * RECORDS
    sizes = [len(packed(file)) for file in range(FILES)]
    assert web.sent == sum(sizes)
    # Two small parts, and then parts of twice their size.
    assert len(web.reads()) == sum(1 + -(-size // (2 * PART)) for size in sizes)


def test_all_the_files_together_stay_within_the_read_ahead(web, tune, monkeypatch):
    tune(smallest_part_bytes=256, read_ahead_bytes=32 << 10, window_records=40)
    urls = [web.put(f"{file}.gz", packed(file)) for file in range(6)]
    stream = tfs.TFRecordStream(urls, "raw", shuffle=True, count=False)
    parts, held, read_part = [], [], inflow._read_part

    def watched(*arguments):
        parts.append(weakref.ref((part := read_part(*arguments)).obj))
        held.append(sum(len(alive) for each in parts if (alive := each()) is not None))
        return part

    monkeypatch.setattr(inflow, "_read_part", watched)
    assert len(list(stream)) == 6 * RECORDS
    assert 8 << 10 < max(held) <= 32 << 10


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_damage_costs_the_same_records_as_in_a_local_file(web, tmp_path, damage, on_error):
    data = bytearray(packed(0))
    if damage == "cut":
        del data[6 * PART + 17 :]
    else:
        data[6 * PART + 17] ^= 0xFF
    url, options = web.put("a.gz", data), {"count": False, "on_error": on_error}
    *remote, remote_error = outcome(url, **options)
    *local, local_error = outcome(tmp_path / "a.gz", **options)
    assert remote == local
    assert type(remote_error) is type(local_error)
    assert remote_error is not None or remote[1] > 0


def test_a_failed_part_is_fetched_again(web):
    stream = tfs.TFRecordStream(web.put("a.gz", packed(0)), "raw", count=False)
    web.fail_reads(503, ("cut", 100), "drop")
    assert list(stream) == payloads(0)


def test_a_part_that_keeps_failing_ends_the_epoch_with_an_error(web):
    stream = tfs.TFRecordStream(web.put("a.gz", packed(0)), "raw", count=False)
    web.fault = lambda request: 403 if request.start == 6 * PART else None
    with pytest.raises(PermissionError, match=r"a\.gz"):
        list(stream)


def test_an_abandoned_epoch_leaves_no_thread(web):
    def ours():
        return {each for each in threading.enumerate() if each.name == "tfrecord_stream"}

    urls = [web.put(f"{file}.gz", packed(file)) for file in range(FILES)]
    before = ours()
    records = iter(tfs.TFRecordStream(urls, "raw", shuffle=True, shuffle_buffer=64, count=False))
    next(records)
    assert ours() - before
    del records
    wait_for(lambda: not ours() - before)
