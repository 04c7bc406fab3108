"""Remote files are downloaded in blocks, ahead of the records that are read."""

import contextlib
import gzip
import itertools
import random
import threading
import time
import zlib

import pytest

import tfrecord_stream as tfs
from tests.data import frame
from tests.storage.helpers import index_text, outcome, raw

BLOCK, FILES, RECORDS = 4096, 12, 200


@pytest.fixture(autouse=True)
def small_blocks(tune):
    tune(split_after_bytes=1, smallest_block_bytes=BLOCK, tracks_without_offsets=2)
    tune(read_bytes=BLOCK, smallest_request_bytes=256)


def payloads(file):
    """They do not compress, so a file has about ten blocks."""
    generator = random.Random(file)
    return [generator.randbytes(200) for _ in range(RECORDS)]


def packed(file, compress=gzip.compress):
    return compress(b"".join(map(frame, payloads(file))))


def in_members(data):
    return b"".join(gzip.compress(data[at : at + 5000]) for at in range(0, len(data), 5000))


def our_threads():
    return {each for each in threading.enumerate() if each.name == "tfrecord_stream"}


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


def test_each_byte_is_downloaded_once_in_blocks(web):
    urls = [web.put(f"{file}.gz", packed(file)) for file in range(FILES)]
    stream = tfs.TFRecordStream(urls, "raw", shuffle=True, shuffle_buffer=64, count=False)
    list(stream)  # It looks at the first bytes of each file once.
    web.forget()
    assert len(list(stream)) == FILES * RECORDS
    sizes = [len(packed(file)) for file in range(FILES)]
    assert web.sent == sum(sizes)
    assert len(web.reads()) == sum(round(size / BLOCK) for size in sizes)


def put_files(web, kind, files):
    """Gives their URLs, and the arguments that read them."""
    if kind == "gzip":
        return [web.put(f"{file}.gz", packed(file)) for file in files], {"count": False}
    for file in files if kind == "indexed" else ():
        web.put(f"{file}.idx", index_text(payloads(file)).encode())
    urls = [web.put(str(file), packed(file, bytes)) for file in files]
    return urls, {"count": kind == "indexed"}


@pytest.mark.parametrize("kind", ["gzip", "uncounted", "indexed"])
@pytest.mark.parametrize("is_mix", [False, True])
@pytest.mark.parametrize("threads", [0, 1])
def test_all_the_files_together_stay_within_the_read_ahead(web, tune, kind, is_mix, threads):
    budget, frame_bytes = 32 << 10, 216
    tune(smallest_block_bytes=1024, read_bytes=512, read_ahead_bytes=budget, task_records=1)
    tune(tracks_with_offsets=2)
    urls, options = put_files(web, kind, range(6))
    options |= {"shuffle": True, "shuffle_buffer": 4}
    stream = tfs.TFRecordStream(urls, "raw", threads=threads, **options)
    if is_mix:
        halves = {str(n): tfs.TFRecordStream(urls[n::2], "raw", **options) for n in range(2)}
        stream = tfs.mix(halves, dict.fromkeys(halves, 1), stop="all", threads=threads)
    list(stream)  # It looks at the first bytes of each file once.
    web.forget()
    ahead = [web.sent - count * frame_bytes for count, _ in enumerate(stream, 1)]
    assert len(ahead) == 6 * RECORDS
    # A thread also holds the next window of each stream, and a few prefetched records.
    assert budget // 4 < max(ahead) <= budget + threads * 24 * frame_bytes


@pytest.mark.parametrize("kind", ["gzip", "uncounted"])
@pytest.mark.parametrize("fault", ["stall", 403])
def test_trouble_with_a_later_block_holds_up_no_record_and_leaves_no_thread(web, tune, kind, fault):
    tune(stall_seconds=1000, task_records=1, unshuffled_window_bytes=2000)
    (url,), options = put_files(web, kind, [0])
    stream, before = tfs.TFRecordStream(url, "raw", threads=1, **options), our_threads()
    web.forget()
    web.fault = lambda request: fault if (request.start or 0) > 6 * BLOCK else None
    records = iter(stream)
    assert next(records) == payloads(0)[0]
    wait_for(lambda: any(request.start > 6 * BLOCK for request in web.reads()))
    assert list(itertools.islice(records, 49)) == payloads(0)[1:50]
    del records
    wait_for(lambda: not our_threads() - before)


def test_the_streams_of_a_mix_share_their_connections(web, tune):
    tune(connections=3, smallest_block_bytes=1024)
    urls, options = put_files(web, "gzip", range(6))
    streams = {url[-4]: tfs.TFRecordStream(url, "raw", **options) for url in urls}
    mixed = tfs.mix(streams, dict.fromkeys(streams, 1), stop="all", threads=1)
    list(mixed)  # It looks at the first bytes of each file once.
    under_way, counts = [], []

    def slowly(request):
        under_way.append(request)
        counts.append(len(under_way))
        time.sleep(0.005)
        under_way.pop()

    web.fault, web.lock = slowly, contextlib.nullcontext()
    assert len(list(mixed)) == 6 * RECORDS
    # The threads that plan and read fetch a single block themselves. Unshared, there would be 18.
    assert 1 < max(counts) <= 3 + 2


def test_a_failure_cancels_the_requests_that_have_not_begun(web, tune):
    tune(connections=2, remote_gap_bytes=0)
    (url,), _ = put_files(web, "indexed", [0])
    dataset = tfs.IndexedDataset(url, "raw")
    dataset[0]
    web.forget()
    web.fault = lambda request: None if request.start is None else 403
    with pytest.raises(PermissionError):
        dataset.__getitems__(list(range(0, RECORDS, 2)))
    web.fault = lambda request: None
    assert dataset.__getitems__([1, 7]) == [payloads(0)[1], payloads(0)[7]]
    assert len(web.reads()) < RECORDS // 4


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_damage_costs_the_same_records_as_in_a_local_file(web, tmp_path, damage, on_error):
    data = bytearray(packed(0))
    if damage == "cut":
        del data[6 * BLOCK + 17 :]
    else:
        data[6 * BLOCK + 17] ^= 0xFF
    url, options = web.put("a.gz", data), {"count": False, "on_error": on_error}
    *remote, remote_error = outcome(url, **options)
    *local, local_error = outcome(tmp_path / "a.gz", **options)
    assert remote == local
    assert type(remote_error) is type(local_error)
    assert remote_error is not None or remote[1] > 0


def test_a_failed_block_is_fetched_again(web):
    stream = tfs.TFRecordStream(web.put("a.gz", packed(0)), "raw", count=False)
    web.fail_reads(503, ("cut", 100), "drop")
    assert list(stream) == payloads(0)


def test_a_block_that_keeps_failing_ends_the_epoch_with_an_error(web):
    stream = tfs.TFRecordStream(web.put("a.gz", packed(0)), "raw", count=False)
    web.fault = lambda request: 403 if (request.start or 0) > 6 * BLOCK else None
    with pytest.raises(PermissionError, match=r"a\.gz"):
        list(stream)


def test_an_abandoned_epoch_leaves_no_thread(web):
    urls = [web.put(f"{file}.gz", packed(file)) for file in range(FILES)]
    before = our_threads()
    records = iter(tfs.TFRecordStream(urls, "raw", shuffle=True, shuffle_buffer=64, count=False))
    next(records)
    assert our_threads() - before
    del records
    wait_for(lambda: not our_threads() - before)


@pytest.mark.parametrize("count", [True, False])
def test_without_threads_nothing_runs_between_two_records(web, count):
    urls = [web.put(f"{file}.gz", packed(file)) for file in range(2)]
    before = our_threads()
    for _ in tfs.TFRecordStream(urls, "raw", shuffle=True, count=count, threads=0):
        assert our_threads() <= before


def test_random_access_leaves_no_thread(web, tune):
    tune(remote_gap_bytes=0)
    before = our_threads()
    dataset = tfs.IndexedDataset(web.put("plain", packed(0, bytes)), "raw")
    assert dataset.__getitems__(range(0, RECORDS, 2)) == payloads(0)[::2]
    assert our_threads() <= before
