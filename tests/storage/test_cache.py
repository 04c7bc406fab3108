"""The disk cache of remote data."""

import pickle
import random
import signal
import threading

import pytest

import tfrecord_stream as tfs
from tests.cli.running import run
from tests.data import ID, ids, shards
from tests.processes import python
from tfrecord_stream._storage.io.filesystem import CacheSpec, FileSystem

BLOCK, RECORDS = 40_000, 600


@pytest.fixture
def upload(tmp_path, tune):
    tune(cache_block_bytes=BLOCK)

    def put(store, compression="none", is_indexed=False):
        """The folder's URL, and the bytes in its data files."""
        folder = tmp_path / "local"
        paths = shards(folder, [250, 0, 350], compression, padding=1000)
        if is_indexed:
            run("index", folder)
        for path in filter(lambda each: each.is_file(), folder.rglob("*")):
            store.put(f"d/{path.relative_to(folder)}", path.read_bytes())
        return f"{store.root}/d/", sum((folder / path).stat().st_size for path in paths)

    return put


@pytest.fixture
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("blocks")


def blocks(cache):
    return [each for each in cache.glob("*/*") if len(each.name) >= 32]


def stream(store, url, **options):
    options = {"batch_size": 10, "shuffle": True, **options}
    return tfs.TFRecordStream(url, ID, storage_options=store.options, **options)


@pytest.mark.parametrize(
    ("compression", "is_indexed", "options"),
    [
        ("none", False, {}),
        ("none", True, {}),
        ("none", True, {"shuffle": "global"}),
        ("gzip", False, {}),
        ("none", False, {"count": False, "stop": "never", "steps_per_epoch": 30}),
    ],
)
def test_each_byte_is_fetched_once_by_all_ranks_and_workers_and_the_order_stays(
    store, upload, cache, compression, is_indexed, options
):
    url, _ = upload(store, compression, is_indexed)

    def epochs(**more):
        ranks = [stream(store, url, rank=n, world_size=2, **options, **more) for n in range(2)]
        loaders = [tfs.StreamLoader(each, num_workers=2) for each in ranks]
        return [[ids(step) for step in zip(*loaders, strict=True)] for _ in range(2)]

    cached = epochs(cache=cache)
    fetched = [(got.path, got.start) for got in store.reads()]
    assert len(fetched) == len(set(fetched)) == len(blocks(cache))
    assert all(start % BLOCK == 0 for _, start in fetched)
    assert epochs(cache=cache) == cached and len(store.reads()) == len(fetched)
    assert epochs() == cached


@pytest.mark.parametrize("limit", [0, BLOCK, 3 * BLOCK, None])
def test_threads_read_any_ranges_right_under_any_limit(web, cache, tune, backend, limit):
    tune(cache_block_bytes=BLOCK)
    data, wrong = random.Random(0).randbytes(10 * BLOCK + 77), []
    url = web.put("a", data)

    def place(rng):
        """Often at the edge of a page, a block or the file."""
        edges = [0, 16384, 32768, BLOCK, BLOCK + 16384, len(data) - 77, len(data)]
        near = rng.choice([*edges, rng.randrange(len(data))]) + rng.choice([0, 0, -1, 1])
        return min(len(data), max(0, near))

    def read(seed):
        rng, filesystem = random.Random(seed), FileSystem(None, CacheSpec.of(cache, limit))
        info = filesystem.info(url)
        for _ in range(40):
            start, end = sorted([place(rng), place(rng)])
            wrong.append(filesystem.source(url).read(info, start, end - start) != data[start:end])

    threads = [threading.Thread(target=read, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    size = sum(each.stat().st_size for each in blocks(cache))
    assert wrong == [False] * 160 and size <= (len(data) + 999 if limit is None else limit)


def test_workers_under_a_small_limit_finish_and_remove_only_their_own_files(web, upload, cache):
    url, _ = upload(web)
    loader = tfs.StreamLoader(stream(web, url, cache=cache, cache_bytes=3 * BLOCK), num_workers=3)
    (ours,) = cache.iterdir()
    others = [cache / "train-00000", cache / ("0" * 32), ours / "notes.txt"]
    for path in others:
        path.write_bytes(bytes(5 * BLOCK))
    for _ in range(2):
        assert sorted(ids(loader)) == list(range(RECORDS))
        assert 0 < sum(each.stat().st_size for each in blocks(cache)) <= 3 * BLOCK
    assert all(path.stat().st_size == 5 * BLOCK for path in others)


def test_local_files_are_neither_copied_nor_touched(tmp_path):
    paths = shards(tmp_path, [5, 5])
    assert ids(tfs.TFRecordStream(paths, ID, cache=tmp_path, cache_bytes=0)) == list(range(10))
    assert not blocks(tmp_path) and ids(tfs.TFRecordStream(tmp_path, ID)) == list(range(10))


@pytest.mark.parametrize(
    "damage",
    [
        lambda d: d[:-9],
        lambda d: b"",
        lambda d: bytes(len(d)),
        lambda d: d[:9999] + bytes([d[9999] ^ 1]) + d[10000:],
        lambda d: bytes([d[0] ^ 1]) + d[1:],
    ],
)
def test_a_damaged_block_is_fetched_again(web, upload, cache, damage):
    source = stream(web, upload(web)[0], cache=cache, shuffle=False)
    assert ids(source) == list(range(RECORDS))
    victim = max(blocks(cache), key=lambda each: each.stat().st_size)
    victim.write_bytes(damage(whole := victim.read_bytes()))
    web.forget()
    assert ids(source) == list(range(RECORDS))
    assert len(web.reads()) == 1 and victim.read_bytes() == whole


@pytest.mark.parametrize("limit", [None, 5 * BLOCK])
def test_large_records_span_blocks_that_are_whole_damaged_or_gone(web, cache, tune, backend, limit):
    tune(cache_block_bytes=BLOCK)
    images = [random.Random(n).randbytes(20_000 + 3001 * n) for n in range(30)]
    with tfs.ShardWriter(web.folder / "d/t", max_records=15) as writer:
        for image in images:
            writer.write({"image": image})
    options = {"batch_size": 4, "shuffle": True, "cache": cache, "cache_bytes": limit}
    loader = tfs.StreamLoader(tfs.TFRecordStream(f"{web.root}/d/t@2", {"image": "byte"}, **options))

    def fetches():
        web.forget()
        assert sorted(each for batch in loader for each in batch["image"]) == sorted(images)
        return len(web.reads())

    assert fetches() and (limit or not fetches())
    first, second, *_ = (each for each in blocks(cache) if each.stat().st_size > BLOCK)
    first.unlink()
    second.write_bytes(second.read_bytes()[:-99] + bytes(99))
    assert fetches() == 2 or limit


def test_a_new_version_is_fetched_anew_and_a_new_signature_is_not(web, cache, tmp_path):
    def read(query):
        web.forget()
        return ids(tfs.TFRecordStream(f"{web.root}/part-00000?{query}", ID, cache=cache)), bool(
            web.reads()
        )

    shards(tmp_path, [2])
    assert read("id=1&X-Amz-Signature=a&Expires=1") == ([0, 1], True)
    assert read("id=1&X-Amz-Signature=b&Expires=2") == ([0, 1], False)
    assert read("id=2&X-Amz-Signature=b&Expires=2") == ([0, 1], True)
    shards(tmp_path, [2], first=5)
    assert read("id=1&X-Amz-Signature=a&Expires=1") == ([5, 6], True)


def test_a_file_without_a_version_is_not_cached(web, upload, cache):
    web.has_tags = False
    assert sorted(ids(stream(web, upload(web)[0], cache=cache))) == list(range(RECORDS))
    assert not blocks(cache)


READ = """
    import os, resource, signal, sys, tfrecord_stream as tfs
    from tfrecord_stream._core.tuning import tuned
    url, cache, mishap, block = sys.argv[1:]
    if mishap == "killed":
        def replace(old, new, real=os.replace):
            if os.fsdecode(new).startswith(cache):
                os.kill(os.getpid(), signal.SIGKILL)
            real(old, new)
        os.replace = replace
    if mishap == "full":
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(block), int(block)))
    with tuned(cache_block_bytes=int(block)):
        print(sum(int(row["id"]) for row in tfs.TFRecordStream(url, {"id": "int"}, cache=cache)))
"""


def test_a_process_that_is_killed_while_it_writes_leaves_no_lock_and_no_bad_block(
    web, upload, cache
):
    url, size = upload(web)
    assert python(READ, url, cache, "killed", BLOCK, check=False).returncode == -signal.SIGKILL
    assert {each.suffix for each in blocks(cache)} == {".partial"}
    assert sorted(ids(stream(web, url, cache=cache))) == list(range(RECORDS))
    assert not any(each.suffix for each in blocks(cache))
    assert size < sum(each.stat().st_size for each in blocks(cache)) < size + 999


def test_a_full_disk_gives_a_warning_and_every_record(web, upload, cache):
    result = python(READ, upload(web)[0], cache, "full", 250_000)
    assert int(result.stdout) == sum(range(RECORDS))
    assert result.stderr.count(f"The cache {cache} cannot be written") == 1
    assert all(not each.suffix and each.stat().st_size < 250_000 for each in blocks(cache))


def test_a_stopped_process_does_not_hold_up_the_others_for_ever(web, cache, tune):
    import filelock

    tune(call_seconds=0.3)
    url = web.put("a", bytes(range(200)))
    filesystem = FileSystem(None, CacheSpec.of(cache, None))
    expected = filesystem.source(url).read(info := filesystem.info(url), 0, 99)
    (block,) = blocks(cache)
    block.unlink()
    with filelock.FileLock(block.parent / "locks" / block.name[:3]):
        assert filesystem.source(url).read(info, 0, 99) == expected
    assert not blocks(cache)


def test_random_access_and_pickles_keep_the_cache(web, upload, cache):
    url, _ = upload(web, is_indexed=True)
    datasets = [tfs.IndexedDataset(url, ID, cache=cache), stream(web, url, cache=cache)]
    assert sorted(ids(datasets[1])) == list(range(RECORDS))
    web.forget()
    indexed, streamed = pickle.loads(pickle.dumps(datasets))
    assert indexed[599]["id"] == 599 and len(ids(streamed)) == RECORDS and not web.reads()


def test_bad_arguments_are_refused(tmp_path):
    (path,) = shards(tmp_path, [1])
    for options, message in [
        ({"cache_bytes": 1}, "needs a cache"),
        ({"cache": True}, "local folder"),
        ({"cache": "s3://bucket"}, "local folder"),
        ({"cache": tmp_path, "cache_bytes": -1}, "at least 0"),
        ({"cache": path}, "cannot be written"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            tfs.TFRecordStream(path, **options)


def test_without_a_cache_a_shuffled_pass_fetches_little_more_than_the_data(web, tmp_path):
    shards(tmp_path / "d", [20_000] * 4, padding=170)
    run("index", tmp_path / "d")
    size = sum(path.stat().st_size for path in (tmp_path / "d").glob("part-*"))
    source = stream(web, f"{web.root}/d/", batch_size=256, shuffle_buffer=1000)
    assert len(ids(tfs.StreamLoader(source, num_workers=2))) == 80_000
    assert web.sent <= 1.2 * size
