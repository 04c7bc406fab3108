"""Splitting, mixing and epochs on one rank."""

import itertools
import multiprocessing
import random
import resource
from itertools import islice

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import ChainDataset, DataLoader

import tfrecord_stream as tfs
from tests.data import ID, batches, flip, ids, mixture, shards, write


def stock(stream, workers=0, **options):
    return DataLoader(stream, batch_size=None, num_workers=workers, **options)


@pytest.mark.parametrize("workers", range(9))
@pytest.mark.parametrize(
    ("compression", "count"), [("none", "auto"), ("gzip", "auto"), ("none", False), ("zlib", False)]
)
def test_each_record_comes_once_with_any_number_of_workers(tmp_path, workers, compression, count):
    stream = tfs.TFRecordStream(
        mixture(tmp_path, compression), ID, batch_size=4, shuffle=workers % 2, count=count
    )
    found = batches(stock(stream, workers))
    assert sorted(itertools.chain(*found)) == list(range(83))
    assert not count or len(found) == len(stream) == 21


@pytest.mark.parametrize("count", ["auto", False])
@pytest.mark.parametrize("counts", [[3], [100], [0], [0, 0, 1]])
def test_idle_workers_end(tmp_path, counts, count):
    stream = tfs.TFRecordStream(shards(tmp_path, counts), ID, count=count)
    assert sorted(ids(DataLoader(stream, batch_size=5, num_workers=8))) == list(range(sum(counts)))


@pytest.mark.parametrize("batch_size", [None, 7])
@pytest.mark.parametrize("workers", [0, 3])
def test_one_unshuffled_source_comes_in_file_order(tmp_path, workers, batch_size):
    stream = tfs.TFRecordStream(shards(tmp_path, [11, 0, 40, 2]), ID, batch_size=batch_size)
    assert ids(stock(stream, workers)) == list(range(53))


@pytest.mark.parametrize("count", ["auto", False])
def test_compressed_files_come_in_file_order_with_one_lane(tmp_path, count):
    files = shards(tmp_path, [11, 0, 40, 2], "gzip")
    stream = tfs.TFRecordStream(files, ID, batch_size=7, lanes=1, count=count)
    assert ids(stock(stream, 3)) == list(range(53))


@pytest.mark.parametrize("count", ["auto", False])
@pytest.mark.parametrize("empty", ["none", "gzip", "zlib"])
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.filterwarnings("ignore:.*holds no record")
def test_an_empty_shard_does_not_stop_an_endless_stream(tmp_path, empty, count, workers):
    files = shards(tmp_path, [5, 5, 5, 5]) + shards(tmp_path, [0], empty, name="empty")
    stream = tfs.TFRecordStream(dict.fromkeys(files, 0.2), ID, stop="never", count=count)
    found = ids(islice(DataLoader(stream, batch_size=10, num_workers=workers), 40))
    assert np.bincount(np.array(found) // 5) == pytest.approx([100] * 4, abs=2)


@pytest.mark.parametrize("count", ["auto", False])
def test_an_empty_source_is_dropped_with_a_warning(tmp_path, count):
    files = dict.fromkeys(shards(tmp_path, [2, 0], "gzip"), 1)
    with pytest.warns(UserWarning, match="part-00001 holds no record"):
        assert (
            ids(islice(tfs.TFRecordStream(files, ID, stop="never", count=count), 4)) == [0, 1] * 2
        )


@pytest.mark.parametrize("count", ["auto", False])
@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.filterwarnings("ignore:.*holds no record")
@pytest.mark.parametrize("workers", [0, 8])
def test_an_endless_stream_of_nothing_is_an_error(tmp_path, compression, count, workers):
    files = dict.fromkeys(shards(tmp_path, [0, 0], compression), 1)
    with pytest.raises(tfs.TFRecordError, match="No source holds a record"):
        stream = tfs.TFRecordStream(files, ID, stop="never", count=count, lanes=3)
        next(iter(stock(stream, workers)))


@pytest.mark.parametrize("count", ["auto", False])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("stop", ["all", "never"])
def test_weights_of_99_to_1_hold_with_two_workers(tmp_path, stop, shuffle, count):
    common, rare = shards(tmp_path, [3000, 3000])
    stream = tfs.TFRecordStream(
        {common: 99, rare: 1}, ID, batch_size=100, stop=stop, shuffle=shuffle, count=count
    )
    assert sum(n >= 3000 for n in ids(islice(stock(stream, 2), 20))) == pytest.approx(20, abs=2)


@pytest.mark.parametrize("count", ["auto", False])
def test_a_source_smaller_than_the_lanes_keeps_its_weight(tmp_path, count):
    files = dict.fromkeys(shards(tmp_path, [1, 500]), 1)
    stream = tfs.TFRecordStream(files, ID, batch_size=20, stop="never", count=count)
    assert [batch.count(0) for batch in batches(islice(stock(stream, 4), 12))] == [10] * 12


@pytest.mark.parametrize("count", ["auto", False])
@pytest.mark.parametrize("counts", list(itertools.permutations([0, 2, 1])))
def test_tiny_sources_come_once_and_a_weight_of_zero_is_left_out(tmp_path, counts, count):
    files = dict(zip(shards(tmp_path, [*counts, 4]), [1, 2, 30, 0], strict=True))
    assert sorted(ids(tfs.TFRecordStream(files, ID, count=count))) == [0, 1, 2]


@pytest.mark.parametrize(
    "weights", [[1, -1], [1, float("nan")], [0, 0], [1, float("inf")], [1, "2"]]
)
def test_impossible_weights_are_refused(tmp_path, weights):
    with pytest.raises(ValueError, match="weight"):
        tfs.TFRecordStream(dict(zip(shards(tmp_path, [1, 1]), weights, strict=True)))


@pytest.mark.parametrize("workers", [0, 3])
def test_first_ends_when_a_source_does(tmp_path, workers):
    small, large = shards(tmp_path, [30, 500])
    stream = tfs.TFRecordStream({small: 1, large: 3}, ID, batch_size=8, stop="first", shuffle=True)
    found = ids(stock(stream, workers))
    assert (len(stream), len(set(found)), sum(n < 30 for n in found)) == (15, 120, 30)


def test_first_refuses_an_empty_source_and_unknown_counts(tmp_path):
    files = dict.fromkeys(shards(tmp_path, [1, 0]), 1)
    with pytest.raises(ValueError, match="part-00001 holds no record"):
        tfs.TFRecordStream(files, stop="first")
    with pytest.raises(ValueError, match="needs record counts"):
        tfs.TFRecordStream(files, stop="first", count=False)


@pytest.mark.parametrize(("shuffle", "count"), [(True, "auto"), (True, False), ("global", "auto")])
def test_the_order_depends_on_neither_threads_nor_backend_nor_global_state(
    tmp_path, monkeypatch, shuffle, count
):
    files, orders = mixture(tmp_path), []
    for threads, backend in [(0, "native"), (1, "python"), (5, "native")]:
        monkeypatch.setenv("TFRECORD_STREAM_BACKEND", backend)
        np.random.seed(threads), random.seed(threads), torch.manual_seed(threads)
        before = (
            np.random.get_state()[1].tolist(),
            random.getstate(),
            torch.get_rng_state().tolist(),
        )
        stream = tfs.TFRecordStream(
            files, ID, shuffle=shuffle, count=count, threads=threads, lanes=2
        )
        orders.append(ids(tfs.StreamLoader(stream, num_workers=min(threads, 2))))
        assert before == (
            np.random.get_state()[1].tolist(),
            random.getstate(),
            torch.get_rng_state().tolist(),
        )
    assert orders[0] == orders[1] == orders[2] != sorted(orders[0])


def test_large_records_read_by_offsets_come_in_the_order_of_small_ones(tmp_path):
    def order(padding):
        files = shards(tmp_path / str(padding), [40, 25], padding=padding)
        return ids(tfs.TFRecordStream(files, ID, batch_size=4, shuffle=True, shuffle_buffer=16))

    assert order(40_000) == order(0)


@pytest.mark.parametrize("shuffle", [True, "global"])
def test_seed_and_epoch_do_not_stand_in_for_each_other(tmp_path, shuffle):
    files, orders = shards(tmp_path, [50]), set()
    for seed, epoch in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        stream = tfs.TFRecordStream(files, ID, shuffle=shuffle, seed=seed)
        stream.set_epoch(epoch)
        orders.add(tuple(ids(stream)))
    assert len(orders) == 4


def test_set_epoch_reaches_persistent_workers(tmp_path):
    stream = tfs.TFRecordStream(mixture(tmp_path), ID, batch_size=4, shuffle=True)
    persistent, orders = stock(stream, 2, persistent_workers=True), []
    for epoch in range(2):
        stream.set_epoch(epoch)
        orders.append(ids(persistent))
        stream.set_epoch(epoch)
        assert orders[-1] == ids(stock(stream, 2))
    assert orders[0] != orders[1]


@pytest.mark.parametrize("count", ["auto", False])
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (3, False), (3, True)])
def test_each_pass_continues_an_endless_stream(tmp_path, workers, persistent, count):
    options = {"batch_size": 4, "shuffle": True, "stop": "never", "lanes": 3, "count": count}
    files = mixture(tmp_path)
    unbroken = batches(islice(tfs.TFRecordStream(files, ID, **options), 30))
    stream = tfs.TFRecordStream(files, ID, steps_per_epoch=5, **options)
    loader, found = stock(stream, workers, persistent_workers=persistent), []
    for _ in range(3):
        torch.manual_seed(0)  # Every pass then has the same worker seeds.
        found += batches(loader)
    assert (len(loader), found) == (5, unbroken[:15])
    stream.set_epoch(4)
    assert batches(loader) + batches(loader) == unbroken[20:]


@pytest.mark.parametrize("count", ["auto", False])
def test_the_three_rules_for_the_last_batch(tmp_path, count):
    def read(rule):
        return list(tfs.TFRecordStream(files, ID, batch_size=4, last_batch=rule, count=count))

    files = shards(tmp_path, [6])
    assert batches(read("smaller")) == [[0, 1, 2, 3], [4, 5]]
    assert batches(read("drop")) == [[0, 1, 2, 3]]
    padded = read("pad")
    assert [batch[tfs.VALID].tolist() for batch in padded] == [
        [True] * 4,
        [True, True, False, False],
    ]
    assert padded[1]["id"][padded[1][tfs.VALID]].tolist() == [4, 5]


def test_a_stream_without_a_length_says_why_and_still_makes_a_list(tmp_path):
    stream = tfs.TFRecordStream(shards(tmp_path, [3]), ID, count=False)
    with pytest.raises(TypeError, match="count=True"):
        len(stream)
    with pytest.raises(TypeError, match="steps_per_epoch"):
        len(tfs.TFRecordStream(tmp_path, ID, stop="never"))
    assert stream and ids(list(stream)) == [0, 1, 2]


def test_streams_chain(tmp_path):
    streams = [tfs.TFRecordStream(path, ID, batch_size=2) for path in shards(tmp_path, [5, 4])]
    assert sorted(ids(stock(ChainDataset(streams), 2))) == list(range(9))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"batch_size": 2.0}, "whole number"),
        ({"shuffle": "yes"}, "False, True, 'global'"),
        ({"shuffle_buffer": 10}, "only to shuffle=True"),
        ({"shuffle": "global", "count": False}, "needs the offset of every record"),
        ({"steps_per_epoch": 5}, 'stop="never"'),
        ({"batch_transform": print}, "needs batches"),
        ({"transform": 3}, "must be callable"),
        ({"rank": 1}, "together"),
        ({"rank": 2, "world_size": 2}, "below world_size"),
        ({"on_error": "ignore"}, "'raise', 'skip'"),
        ({"features": "id"}, r"pass \['id'\]"),
        ({"features": {"id": "int64"}}, '"int", "float", "byte"'),
    ],
)
def test_no_argument_is_silently_ignored(tmp_path, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tfs.TFRecordStream(shards(tmp_path, [1]), **{"features": ID, **options})


@pytest.mark.parametrize("use", [iter, len, tfs.StreamLoader])
def test_padding_is_refused_once_no_step_can_bring_batches(tmp_path, use):
    with pytest.raises(ValueError, match="needs batches"):
        use(tfs.TFRecordStream(shards(tmp_path, [1]), ID, last_batch="pad"))


def test_a_global_shuffle_has_the_same_order_in_compressed_files(tmp_path):
    plain, packed = (shards(tmp_path / kind, [30, 1, 50], kind) for kind in ("none", "gzip"))
    first, second = (tfs.TFRecordStream(files, ID, shuffle="global") for files in (plain, packed))
    assert ids(first) == ids(second) != list(range(81))


def test_single_class_files_mix(tmp_path):
    def classes_in_a_batch(order):
        return np.mean([len(set(batch)) for batch in np.reshape(order, (-1, 64)) // 128])

    files = shards(tmp_path, [128] * 50)
    ideal = classes_in_a_batch(np.random.default_rng(0).permutation(6400))
    globally = ids(tfs.TFRecordStream(files, ID, batch_size=64, shuffle="global"))
    windowed = ids(tfs.TFRecordStream(files, ID, batch_size=64, shuffle=True, shuffle_buffer=640))
    assert classes_in_a_batch(globally) == pytest.approx(ideal, rel=0.02)
    assert classes_in_a_batch(windowed) > 0.95 * ideal


@pytest.mark.usefixtures("forked")
def test_a_late_worker_keeps_the_epoch_that_its_pass_began_with(tmp_path):
    stream = tfs.TFRecordStream(mixture(tmp_path), ID, batch_size=4, shuffle=True)
    may_start = multiprocessing.Event()
    passing = iter(stock(stream, 2, worker_init_fn=lambda worker: worker and may_start.wait()))
    first = ids([next(passing)])
    stream.set_epoch(1)
    may_start.set()
    assert sorted(first + ids(passing)) == list(range(83))


def test_one_damaged_record_does_not_end_an_endless_stream_but_only_damage_does(tmp_path):
    good, bad = shards(tmp_path, [3, 1])
    flip(bad, -1)
    stream = tfs.TFRecordStream([good, bad], ID, stop="never", on_error="skip", max_errors=2)
    with pytest.warns(UserWarning, match="Skipped") as caught:
        assert ids(islice(stream, 31)) == [0, 1, 2] * 10 + [0]
        assert (len(caught), stream.skipped) == (1, 10)
        with pytest.raises(tfs.CorruptRecordError, match="max_errors"):
            next(iter(tfs.TFRecordStream(bad, ID, stop="never", on_error="skip")))


@pytest.mark.parametrize("shuffle", [True, "global"])
def test_large_records_keep_their_bytes_while_memory_is_reused(tmp_path, backend, shuffle):
    def value(n):
        return bytes([n]) * (20_000 + 997 * n)

    records = [
        {"id": n, "large": value(n), "more": [b"x" * 3000 * (n % 3), b"y"]} for n in range(90)
    ]
    files = [write(tmp_path / f"{k}", records[k::3]) for k in range(3)]
    features = {
        **ID,
        "large": "byte",
        "more": tfs.Feature("byte", 2),
        "again": tfs.Feature("byte", key="large"),
    }
    stream, kept = tfs.TFRecordStream(files, features, batch_size=2, shuffle=shuffle), {}
    for epoch in range(4):
        stream.set_epoch(epoch)
        for batch in stream:
            for row, n in enumerate(batch["id"].tolist()):
                assert batch["large"][row] == batch["again"][row] == value(n)
                assert hash(batch["large"][row]) == hash(value(n))
                assert batch["more"][row] == records[n]["more"]
                if n % 7 == epoch:
                    kept[n] = memoryview(batch["large"][row])
    assert all(view == value(n) for n, view in kept.items()) and len(kept) > 40


def test_damage_in_a_large_record_is_placed_and_can_be_skipped(tmp_path, backend):
    files = shards(tmp_path, [6], padding=50_000)
    flip(files[0], 120_000)
    with pytest.raises(tfs.CorruptRecordError, match=r"record 2 at byte 100,.*checksum"):
        list(tfs.TFRecordStream(files, ID, batch_size=2))
    with pytest.warns(UserWarning, match="Skipped"):
        assert ids(tfs.TFRecordStream(files, ID, batch_size=2, on_error="skip")) == [0, 1, 3, 4, 5]


def test_large_records_from_hundreds_of_files_need_few_descriptors(tmp_path):
    files, process = shards(tmp_path, [1] * 400, padding=40_000), psutil.Process()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (process.num_fds() + 200, hard))
    try:
        found = ids(tfs.TFRecordStream(files, ID, batch_size=50, shuffle="global", threads=8))
        found += ids(tfs.TFRecordStream(files, ID, batch_size=400, shuffle=True))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert sorted(found) == sorted([*range(400)] * 2)


@pytest.mark.usefixtures("forked")
def test_more_workers_under_the_same_seed_agree_on_the_epoch(tmp_path):
    def wait_for_the_other(worker):
        assert worker or has_begun.wait(60)

    def announce(batch):
        has_begun.set()
        return batch

    has_begun = multiprocessing.Event()
    stream = tfs.TFRecordStream(
        mixture(tmp_path), ID, batch_size=4, shuffle=True, batch_transform=announce
    )
    ids(stock(stream, 1, generator=torch.Generator().manual_seed(0)))
    has_begun.clear()
    stream.set_epoch(1)
    seeded = torch.Generator().manual_seed(0)
    again = stock(stream, 2, generator=seeded, worker_init_fn=wait_for_the_other)
    assert sorted(ids(again)) == list(range(83))


def test_ctrl_c_is_not_swallowed_by_reading_ahead(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("tfrecord_stream._storage.records.reader.Reader.will_need", interrupt)
    stream = tfs.TFRecordStream(shards(tmp_path, [3], padding=40_000), ID, shuffle=True, threads=0)
    with pytest.raises(KeyboardInterrupt):
        list(stream)
