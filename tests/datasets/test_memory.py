"""Each buffer of the manual's memory table keeps to its bytes."""

import itertools
import shutil
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfrecord_stream as tfs
from tests.data import ID, ids, shards, write
from tests.processes import python
from tests.vision.images import jpeg
from tfrecord_stream._codec import _native
from tfrecord_stream._storage.framing import inflate
from tfrecord_stream.vision import ImageDecoder

MiB = 1 << 20


@pytest.fixture
def peak(traced):
    memory = traced()
    return lambda: memory()[1]


def uneven(folder, compression):
    """Each file starts with small records, so no sample shows the 40 MB of large ones."""
    for number in range(4):
        sizes = [0] * 70 + [1 << 17] * 80
        records = ({"id": 150 * number + n, "more": bytes(size)} for n, size in enumerate(sizes))
        write(folder / f"part-{number}", records, compression)
    return folder


@pytest.mark.parametrize(
    ("compression", "options"),
    [
        ("gzip", {}),
        ("gzip", {"count": False}),
        ("gzip", {"count": False, "lanes": 5}),
        ("none", {"count": False}),
    ],
)
def test_a_window_of_records_that_are_larger_than_expected_overflows_to_disk(
    tmp_path, tune, peak, compression, options
):
    folder = uneven(tmp_path, compression)
    tune(window_bytes=MiB, task_bytes=MiB // 4, read_bytes=MiB // 8)
    stream = tfs.TFRecordStream(folder, ID, shuffle=True, batch_size=4, threads=0, **options)
    tracemalloc.reset_peak()
    assert sorted(ids(stream)) == list(range(600))
    assert peak() < 16 * MiB


def test_overflowing_changes_no_order(tmp_path, tune):
    folders = [shards(tmp_path / kind, [40, 25], kind, padding=500) for kind in ("none", "gzip")]
    states, expected = [], []
    for files in folders:
        loader = tfs.StreamLoader(tfs.TFRecordStream(files, ID, shuffle=True, batch_size=4))
        states.append(loader.state_dict())
        expected.append(ids(loader))
    tune(window_bytes=2000)
    for files, state, order in zip(folders, states, expected, strict=True):
        loader = tfs.StreamLoader(tfs.TFRecordStream(files, ID, shuffle=True, batch_size=4))
        loader.load_state_dict(state)
        assert ids(loader) == order


def test_a_small_first_file_does_not_decide_the_window(tmp_path):
    shards(tmp_path, [300], "gzip", name="a")
    shards(tmp_path, [20], "gzip", name="b", first=-20, padding=MiB)
    loader = tfs.StreamLoader(tfs.TFRecordStream(tmp_path, ID, shuffle=True))
    assert 80 < loader.state_dict()["window"] < 128


def settled(value):
    before = None
    while before != (before := value()):
        time.sleep(0.2)
    return before


@pytest.mark.parametrize("after_serial_step", [False, True])
@pytest.mark.parametrize(
    ("threads", "memory", "least", "most"),
    [(5, 1, 2, 9), (64, 1, 14, 33), (64, 1 << 60, 2, 9)],
    ids=["few threads", "many threads", "little memory"],
)
def test_prefetching_is_bounded_by_what_the_steps_make(
    tmp_path, tune, after_serial_step, threads, memory, least, most
):
    tune(prefetch_bytes=8 * MiB, memory_per_growth=memory)
    made = []

    def grow(batch):
        made.append(1)
        return {"large": np.zeros(MiB, np.uint8)}

    stream = tfs.TFRecordStream(shards(tmp_path, [500]), ID, threads=threads).batch(2)
    stream = stream.map(dict, batched=True) if after_serial_step else stream
    batches = iter(stream.map(grow, batched=True, parallel=True))
    assert len([next(batches) for _ in range(80)]) == 80
    assert least <= settled(lambda: len(made)) - 80 <= most


def test_threads_that_have_no_batch_of_their_own_share_one(tmp_path, tune):
    tune(prefetch_bytes=1)
    meeting = threading.Barrier(4, timeout=30)
    source = tfs.TFRecordStream(shards(tmp_path, [32]), ID, threads=8)
    assert ids(source.map(lambda row: (meeting.wait(), row)[1], parallel=True).batch(8)) == list(
        range(32)
    )


@pytest.mark.parametrize("threads", [3, 4, 5, 7])
def test_every_thread_works_and_no_more_when_three_batches_fit(tmp_path, tune, threads):
    tune(prefetch_bytes=5 * MiB // 2, most_growth=1)
    arrived, go_on = threading.Semaphore(0), threading.Event()

    def grow(row):
        if row["id"] >= 160:
            arrived.release()
            go_on.wait(60)
        return {**row, "large": np.zeros(MiB // 16, np.uint8)}

    source = tfs.TFRecordStream(shards(tmp_path, [320]), ID, threads=threads)
    with ThreadPoolExecutor(1) as loop:
        delivered = loop.submit(ids, source.map(grow, parallel=True).batch(16))
        working = sum(arrived.acquire(timeout=10) for _ in range(threads))
        working += arrived.acquire(timeout=0.3)
        go_on.set()
    assert (working, delivered.result()) == (threads, list(range(320)))


def test_a_function_on_shared_threads_may_decode_images_itself(tmp_path, tune):
    tune(prefetch_bytes=1)
    path = write(tmp_path / "a", [{"image": jpeg(seed=n)} for n in range(8)])
    decoder = ImageDecoder(train=False, size=16)

    def twice(row):
        return {"image": decoder({"image": [row["image"]] * 2})["image"][0]}

    source = tfs.TFRecordStream(path, {"image": "byte"}, threads=4)
    (found,), (expected,) = source.map(twice, parallel=True).batch(8), source.map(decoder).batch(8)
    assert found["image"].tolist() == expected["image"].tolist()


def test_images_that_are_decoded_in_parts_keep_their_pixels_and_their_faults(tmp_path, tune):
    frames = [jpeg(seed=n) for n in range(7)]
    frames[5] = frames[5][:900]
    path = write(tmp_path / "a", [{"image": frame} for frame in frames])

    def pixels(threads):
        source = tfs.TFRecordStream(path, {"image": "byte"}, threads=threads, on_error="skip")
        with pytest.warns(UserWarning, match="record 5"):
            return next(iter(source.map(ImageDecoder(train=True, size=16)).batch(7)))[
                "image"
            ].tolist()

    tune(prefetch_bytes=1)
    assert pixels(4) == pixels(0)


def test_freed_buffers_are_kept_up_to_their_limit():
    source = f"""
        import psutil
        from {_native.__name__} import allocate
        before = psutil.Process().memory_info().rss
        blocks = [allocate(size << 18) for size in range(1, 80)]
        for block in blocks:
            block.fill(1)
        del blocks, block
        print((psutil.Process().memory_info().rss - before) >> 20)
    """
    assert 200 < int(python(source).stdout) < 288 + 20


def test_ints_that_grow_when_they_are_parsed_are_parsed_in_smaller_groups(tmp_path, tune):
    path = write(tmp_path / "a", ({"id": n, "ones": [1] * 1000} for n in range(2000)))
    tune(task_bytes=MiB)
    features = {"id": "int", "ones": tfs.Feature("int", (1000,))}
    stream = tfs.TFRecordStream(path, features, shuffle=True, batch_size=8, threads=0)
    loader, seen, totals = tfs.StreamLoader(stream), [], [0]
    for batch in loader:
        seen += ids([batch])
        totals.append(loader.stats()["step_seconds"]["parse"])
    assert sorted(seen) == list(range(2000))
    # Without threads, the parsing of a group is counted with its first batch.
    most_records = 8 * max(np.diff([*np.flatnonzero(np.diff(totals)), 250]))
    assert MiB // 2 < 8000 * most_records <= MiB


@pytest.mark.parametrize("files", [1, 3, 40])
def test_a_window_is_the_same_when_several_threads_read_it(tmp_path, tune, files):
    paths = shards(tmp_path, [600 // files] * files, padding=100)
    tune(read_bytes=1000)
    orders = [
        ids(tfs.TFRecordStream(paths, ID, shuffle=True, batch_size=7, threads=threads))
        for threads in (0, 4)
    ]
    assert orders[0] == orders[1] and sorted(orders[0]) == list(range(600))


@pytest.mark.parametrize("sources", [40, 300])
def test_each_compressed_source_takes_a_decompressor_of_under_100_kb(tmp_path, tune, peak, sources):
    """The counts are for ISA-L and for zlib."""
    tune(fast_inflaters=256, read_ahead_bytes=1 << 16)
    (model,) = shards(tmp_path, [600], "gzip", padding=200)
    paths = [shutil.copy(model, f"{model}-{number}") for number in range(sources)]
    options = {"shuffle": True, "shuffle_buffer": 4 * sources, "batch_size": 8, "threads": 0}
    batches = iter(tfs.TFRecordStream(dict.fromkeys(paths, 1), ID, **options))
    assert len(ids(itertools.islice(batches, sources))) == 8 * sources
    own = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, inflate.__file__)])
    assert 30_000 < sum(trace.size for trace in own.traces) / sources < 100_000
