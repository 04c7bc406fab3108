import gzip
import json
import os
import random
import sys
import threading
import traceback
from urllib.parse import unquote, urlsplit

import fsspec
import pytest

import tfrecord_stream as tfs
from tests.data import COMPRESSORS, frame
from tests.storage.helpers import PAYLOADS, index_text, raw, run_python
from tfrecord_stream._storage.index import offsets as loading


def framed(payloads):
    return b"".join(map(frame, payloads))


def random_payloads(count, size):
    return [random.Random(n).randbytes(size) for n in range(count)]


def stream_of(store, files, **options):
    return tfs.TFRecordStream(files, "raw", storage_options=store.options, **options)


def put_manifest(store, folder, **files):
    entries = {
        name: {"bytes": len(data), "records": records, "compression": compression, "stamp": 0}
        for name, (data, records, compression) in files.items()
    }
    document = {"format": "tfrecord-stream manifest", "version": 1, "files": entries}
    store.put(f"{folder}/manifest.json", json.dumps(document).encode())


DATA = framed(PAYLOADS)
MEDIUM = random_payloads(40, 10_000)


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_url_is_read_with_and_without_counts(store, backend, compression):
    url = store.put("a", COMPRESSORS[compression](DATA))
    assert list(stream_of(store, url)) == list(stream_of(store, url, count=False)) == PAYLOADS


def test_every_form_of_url_names_the_same_files(store):
    urls = [store.put(f"d [1]/a-0000{n}-of-00002", frame(b"%d" % n)) for n in range(2)]
    for name in ("_SUCCESS", ".hidden/a-0", "notes.txt"):
        store.put(f"d [1]/{name}", b"Not a record at all.")
    folder = urls[0].rpartition("/")[0]
    forms = [folder + end for end in ("", "/", "/*", "/a-0000[01]-*", "/a@2", "/a@*")]
    for form in [*forms, urls, f"{store.root}/d [1*/a*", f"{store.root}/**/a-*"]:
        assert list(stream_of(store, form, count=False)) == [b"0", b"1"], form


def test_folder_markers_in_a_bucket_are_not_files(bucket):
    for name, data in [("d/", b""), ("d/sub/", b""), ("d/sub/a", DATA), ("d/empty/", b"")]:
        bucket.put(name, data)
    for form in ("", "/d", "/d/*"):
        stream = stream_of(bucket, bucket.root + form)
        assert list(stream) == PAYLOADS
        assert tfs.StreamLoader(stream).state_dict()["dataset"]["files"] == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [("b", "/b does not exist"), ("b*", "No data file matches"), ("a@2", "2 of the 2 shards")],
)
def test_a_url_that_names_nothing_is_refused(store, name, message):
    store.put("a", DATA)
    with pytest.raises(FileNotFoundError, match=message):
        stream_of(store, f"{store.root}/{name}")


def test_a_folder_that_fails_to_list_is_not_passed_over(store):
    for name in ("d/one/a", "d/two/a"):
        store.put(name, DATA)
    store.fault = lambda request: 503 if "two" in request.path else None
    for form in ("d", "d/*/*"):
        with pytest.raises(ConnectionError, match=r"d/two cannot be read after 4 attempts.*503"):
            stream_of(store, f"{store.root}/{form}")


def test_any_other_protocol_of_fsspec_works(tmp_path):
    memory, folder = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    memory.pipe({f"{folder}/a": DATA, f"{folder}/b": gzip.compress(DATA)})
    assert raw(folder) == raw(f"{folder}/*", count=False) == PAYLOADS * 2
    stream = tfs.TFRecordStream(folder, "raw")
    memory.rm(folder, recursive=True)
    with pytest.raises(tfs.StaleIndexError, match="was moved or removed"):
        list(stream)


def test_a_missing_client_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(ImportError, match=r'pip install "fsspec\[http\]>='):
        raw("http://127.0.0.1:1/a", storage_options={"unused": 1})


@pytest.mark.parametrize("place", ["beside", "hidden", "folder", "pattern", "glob"])
def test_a_remote_index_spares_the_scan(store, monkeypatch, place):
    monkeypatch.setattr(loading, "scan", lambda *_: pytest.fail("the index was not used"))
    url = store.put("d/a", framed(MEDIUM))
    folder = {"beside": "d", "hidden": "d/.tfrecord-index"}.get(place, "kept")
    store.put(f"{folder}/a.idx", index_text(MEDIUM).encode())
    if place == "hidden":
        put_manifest(store, folder, a=(framed(MEDIUM), 40, "none"))
    index = {"folder": "", "pattern": "/{}.idx", "glob": "/*"}.get(place)
    index = None if index is None else f"{store.root}/kept{index}"
    dataset = tfs.IndexedDataset(url, "raw", index=index, storage_options=store.options)
    assert dataset.__getitems__([39, 0]) == [MEDIUM[39], MEDIUM[0]]
    assert store.sent < 30_000
    assert sorted(stream_of(store, url, index=index, shuffle="global")) == sorted(MEDIUM)


def test_a_web_server_without_listings_still_gives_its_indexes(web, tune):
    tune(cheap_scan_bytes=0)
    web.has_listings, packed = False, gzip.compress(DATA)
    urls = [web.put(name, packed) for name in ("a b", "c")]
    put_manifest(web, "kept", **dict.fromkeys(["a b", "c"], (packed, 5, "gzip")))
    stream = stream_of(web, urls, index=f"{web.root}/kept")
    assert (len(stream), list(stream)) == (10, PAYLOADS * 2)


def test_a_stale_remote_manifest_is_refused(store):
    put_manifest(store, "d/.tfrecord-index", a=(DATA * 2, 10, "none"))
    with pytest.raises(tfs.StaleIndexError, match=r"manifest\.json does not describe"):
        stream_of(store, store.put("d/a", DATA))


@pytest.mark.parametrize("count", [False, "auto"])
def test_an_unindexed_store_starts_without_a_scan(store, tune, count):
    tune(cheap_scan_bytes=1 << 20)
    tune(unshuffled_window_bytes=100_000)
    for n in range(8):
        store.put(f"d/{n}", framed(MEDIUM))
    assert next(iter(stream_of(store, f"{store.root}/d", count=count, threads=0))) == MEDIUM[0]
    assert {unquote(urlsplit(got.path).path)[-3:] for got in store.reads()} == {"d/0"}


def test_a_remote_scan_is_cached_by_the_files_version(store):
    url = store.put("a", frame(b"x" * 16))
    assert len(stream_of(store, url)) == 1
    store.put("a", frame(b"") * 2)
    assert len(stream_of(store, url)) == 2


def test_the_scan_of_a_file_without_a_version_is_not_cached(web):
    web.has_tags = False
    assert list(stream_of(web, web.put("a", frame(b"x" * 16)))) == [b"x" * 16]
    assert list(stream_of(web, web.put("a", frame(b"") * 2))) == [b"", b""]


@pytest.mark.parametrize(("compression", "size"), [("none", 5_000_000), ("gzip", 100_000)])
def test_a_pass_makes_few_requests_and_fetches_each_byte_once(web, compression, size):
    payloads = random_payloads(20_000_000 // size, size)
    data = framed(payloads) if compression == "none" else gzip.compress(framed(payloads), 0)
    stream = stream_of(web, web.put("a", data), count=False)
    web.forget()
    assert list(stream) == payloads
    assert len(web.requests) <= 4
    assert web.sent == len(data)


def test_short_runs_of_an_indexed_file_are_read_ahead(web, tune):
    tune(tracks_with_offsets=2)
    payloads = random_payloads(4000, 50)
    web.put("a.idx", index_text(payloads).encode())
    stream = stream_of(web, web.put("a", framed(payloads)), shuffle=True, shuffle_buffer=40)
    web.forget()
    assert sorted(stream) == sorted(payloads)
    assert len(web.requests) <= 60  # For 100 windows of two runs each.
    assert web.sent <= 1.25 * len(framed(payloads))


@pytest.mark.parametrize("fault", [503, 500, 429, "drop", ("cut", 0), ("cut", 1000)])
def test_passing_failures_are_retried(store, fault):
    stream = stream_of(store, store.put("a", framed(MEDIUM)), count=False)
    store.fail_reads(fault, fault, fault)
    assert list(stream) == MEDIUM


def test_every_kind_of_request_is_retried(store):
    store.put("d/a", DATA)
    store.put("d/a.idx", index_text(PAYLOADS).encode())
    seen = set()

    def first_time(request):
        is_new = request[:3] not in seen
        seen.add(request[:3])
        return 503 if is_new else None

    store.fault = first_time
    assert list(stream_of(store, f"{store.root}/d/*")) == PAYLOADS


def test_a_stalled_read_continues_at_the_last_good_offset(store, tune):
    tune(stall_seconds=0.5)
    stream = stream_of(store, store.put("a", framed(MEDIUM)), count=False)
    store.forget()
    store.fail_reads("stall", ("stall", 30_000))
    assert list(stream) == MEDIUM
    starts = [request.start for request in store.reads()]
    assert list(dict.fromkeys(starts))[:2] == [0, 30_000] and starts == sorted(starts)


def test_a_link_that_drops_every_long_transfer_still_gets_through(store):
    stream = stream_of(store, store.put("a", gzip.compress(framed(MEDIUM))), count=False)
    store.fault = lambda request: ("cut", 50_000)
    assert list(stream) == MEDIUM


@pytest.mark.parametrize(
    ("fault", "error", "attempts"),
    [(503, ConnectionError, 4), (("cut", 0), ConnectionError, 4), (403, PermissionError, 1)],
)
def test_retries_are_bounded_and_a_failure_is_never_skipped(store, fault, error, attempts):
    url = store.put("a", DATA)
    stream = stream_of(store, url, count=False, on_error="skip")
    store.forget()
    store.fault = lambda request: None if request.start is None else fault
    with pytest.raises(error, match=url):
        list(stream)
    assert len(store.reads()) == attempts


@pytest.mark.parametrize("fault", [503, "stall"])
def test_dropping_the_iterator_ends_its_requests(web, tune, fault):
    tune(stall_seconds=1000, retry_pauses=(0.01,) * 10_000)
    tune(unshuffled_window_bytes=1)
    # The first two tasks lie within the first file, and the next ones reach the second.
    tune(task_records=2048)
    before = set(threading.enumerate())
    stream = stream_of(web, [web.put("a", frame(b"x") * 300), web.put("b", DATA)], count=False)
    has_failed = threading.Event()
    web.fault = lambda request: (has_failed.set() or fault) if request.path == "/b" else None
    iterator = iter(stream)
    # Beyond the first task, since only two may be planned before one has shown its size.
    assert [next(iterator) for _ in range(40)] == [b"x"] * 40
    assert has_failed.wait(30)
    ours = [each for each in set(threading.enumerate()) - before if each.name == "tfrecord_stream"]
    del iterator
    for thread in ours:
        thread.join(30)
    assert ours and not any(thread.is_alive() for thread in ours)


@pytest.mark.parametrize(
    "new", [framed(MEDIUM[::-1]), framed(MEDIUM * 2), DATA, None], ids=range(4)
)
def test_an_object_that_is_replaced_in_the_middle_of_a_read_is_an_error(store, new):
    stream = stream_of(store, store.put("a", framed(MEDIUM)), count=False, on_error="skip")

    def replace_midway(request):
        if request.start:
            store.put("a", new) if new else store.remove("a")
        return ("cut", 20_000) if request.start == 0 else None

    store.fault = replace_midway
    with pytest.raises(tfs.StaleIndexError, match="after the dataset was created"):
        next(iter(stream))


def test_a_server_without_ranges_serves_only_small_files(web, tune):
    web.has_ranges, url = False, web.put("a", framed(MEDIUM))
    assert list(stream_of(web, url)) == MEDIUM
    assert tfs.IndexedDataset(url, "raw")[17] == MEDIUM[17]
    tune(largest_without_ranges_bytes=1000)
    # The refusal must not wait for the body, which here never comes.
    web.fault = lambda request: None if request.start is None else ("stall", 0)
    with pytest.raises(tfs.TFRecordError, match="ignores Range requests"):
        stream_of(web, url, count=False)


def test_a_server_that_gives_no_size_is_refused(web):
    web.has_lengths = False
    with pytest.raises(tfs.TFRecordError, match="does not say how large the file is"):
        raw(web.put("a", DATA))


@pytest.mark.parametrize("refusal", [400, 403])
def test_a_signed_url_works_and_no_error_shows_its_signature(web, refusal):
    signature = f"signature={os.getpid()}"
    url = f"{web.put('a', DATA)}?{signature}"
    web.fault = lambda got: None if got.method == "GET" and signature in got.path else refusal
    stream = tfs.TFRecordStream(url, "raw")
    assert list(stream) == PAYLOADS
    for fault in (403, 400, 503, "drop"):
        web.fault = lambda request, fault=fault: fault
        with pytest.raises(OSError, match=f"{web.root}/a") as caught:
            list(stream)
        assert signature not in "".join(traceback.format_exception(caught.value))


def test_damage_behind_a_url_is_skipped_like_any_other(store):
    url = store.put("a", DATA[:21] + bytes(12) + DATA[33:-1])
    stream = stream_of(store, url, count=False, on_error="skip")
    with pytest.warns(UserWarning, match=f"Skipped {url}, record [14] at byte"):
        assert list(stream) == [PAYLOADS[n] for n in (0, 2, 3)]


def test_forked_workers_do_not_use_the_parents_connections(store):
    stream = stream_of(store, [store.put(name, DATA) for name in "ab"], batch_size=5)
    assert list(stream) == [PAYLOADS] * 2
    parents = {request.port for request in store.requests}
    store.forget()
    loader = tfs.StreamLoader(stream, num_workers=2, multiprocessing_context="fork")
    assert list(loader) == [PAYLOADS] * 2
    assert parents.isdisjoint(request.port for request in store.requests)
    assert list(stream) == [PAYLOADS] * 2


LEAVE_IN_MID_PASS = """
    import json, sys
    import tfrecord_stream as tfs

    kept = []
    for files, options in json.loads(sys.argv[1]):
        stream = tfs.TFRecordStream(files, "raw", stop="never", storage_options=options)
        kept.append(iter(stream))
        print(len(next(kept[-1])))
    loader = tfs.StreamLoader(stream, num_workers=1, multiprocessing_context="spawn")
    print(len(next(iter(loader))))
"""


def test_spawn_works_and_leaving_in_mid_pass_is_silent(web, bucket):
    stores = [[store.put("a", DATA), store.options] for store in (web, bucket)]
    assert run_python(LEAVE_IN_MID_PASS, json.dumps(stores)).split() == ["5"] * 3


@pytest.mark.usefixtures("forked")
def test_a_fork_while_fsspec_starts_its_loop_does_not_hang_the_worker(web):
    from fsspec.asyn import get_lock

    stream = stream_of(web, web.put("a", frame(b"x")))
    with get_lock():
        running = iter(tfs.StreamLoader(stream, num_workers=1, timeout=30))
    assert list(running) == [b"x"]
