import copy
import gc
import multiprocessing
import os
import pickle
import random
import resource
import threading
import warnings
from collections import Counter
from itertools import chain, islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset

import tfrecord_stream as tfs
from tests import data
from tfrecord_stream._storage.index import offsets as loading
from tfrecord_stream.compat.torch.dataset import MultiTFRecordDataset, TFRecordDataset

from .helpers import first_ids


def loader(dataset, workers, **options):
    if workers:
        options = {"multiprocessing_context": "fork", "timeout": 60, **options}
    return DataLoader(dataset, batch_size=4, num_workers=workers, **options)


@pytest.mark.parametrize(("workers", "queue"), [(0, None), (0, 8), (3, None), (3, 8)])
@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("indexed", [False, True])
def test_a_pass_gives_each_record_once(make_splits, workers, queue, compression, indexed):
    files = make_splits([40, 0, 1, 2, 300], compression or "none", indexed=indexed)
    dataset = MultiTFRecordDataset(*files, data.ID, queue, None, None, compression, False)
    assert sorted(data.ids(loader(dataset, workers))) == list(range(343))


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("count", [3, 50])
def test_workers_divide_one_file(make_file, indexed, count):
    dataset = TFRecordDataset(*make_file(count, indexed=indexed))
    assert sorted(data.ids(loader(dataset, 4))) == list(range(count))


@pytest.mark.parametrize("indexed", [False, True])
def test_ratios_hold_over_workers(make_splits, indexed):
    pattern, index, _ = make_splits([30, 1, 5], indexed=indexed)
    dataset = MultiTFRecordDataset(pattern, index, {"00000": 99, "00001": 1, "00002": 0})
    counts = Counter(first_ids(loader(dataset, 2), 500))
    assert 17 <= counts[30] <= 23
    assert set(counts) == set(range(31))


@pytest.mark.filterwarnings("ignore:The source that starts with")
@pytest.mark.parametrize("indexed", [False, True])
def test_an_endless_mix_of_empty_files_is_an_error(make_splits, indexed):
    with pytest.raises(ValueError, match=r"No source holds a record.*infinite=True"):
        next(iter(MultiTFRecordDataset(*make_splits([0, 0], indexed=indexed))))


@pytest.mark.parametrize("queue", [None, 0, 1])
def test_without_an_index_or_a_queue_a_file_keeps_its_order(make_file, queue):
    dataset = TFRecordDataset(*make_file(30, indexed=False), shuffle_queue_size=queue)
    assert data.ids(dataset) == list(range(30))


def test_a_queue_far_larger_than_the_file_shuffles_it(make_file):
    ids = data.ids(TFRecordDataset(*make_file(30, indexed=False), shuffle_queue_size=10**12))
    assert sorted(ids) == list(range(30)) != ids


def test_each_pass_has_a_new_order_that_a_seed_repeats(make_splits):
    files = make_splits([40, 40])

    def passes(workers, **options):
        dataset = MultiTFRecordDataset(*files, shuffle_queue_size=16, infinite=False, seed=5)
        batches = loader(dataset, workers, **options)
        return [tuple(data.ids(batches)) for _ in range(3)]

    alone, fresh = passes(0), passes(2)
    assert len(set(alone)) == len(set(fresh)) == 3
    assert alone == passes(0)
    assert fresh == passes(2, persistent_workers=True)


def test_set_epoch_chooses_the_order(make_file):
    dataset = TFRecordDataset(*make_file(40), shuffle_queue_size=16)
    passes = [data.ids(dataset) for _ in range(3)]
    dataset.set_epoch(1)
    assert [data.ids(dataset), data.ids(dataset)] == passes[1:]


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 2, "persistent_workers": True}])
def test_a_look_uses_up_no_epoch_but_a_short_loop_does(make_file, options):
    files = make_file(80)

    def loops(*steps):
        batches = loader(TFRecordDataset(*files, shuffle_queue_size=16, seed=5), **options)
        return [data.ids(islice(batches, each)) for each in steps]

    first, second, third = loops(None, None, None)
    assert loops(1, 2, None) == [first[:4], first[:8], second]
    assert loops(1, 1, 1, 1) == [first[:4], first[:4], second[:4], third[:4]]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_look_on_one_rank_costs_no_record(make_file, workers):
    files = make_file(80)
    loaders = [
        loader(TFRecordDataset(*files, shuffle_queue_size=16, rank=rank, world_size=2), workers)
        for rank in range(2)
    ]
    for _ in range(3):
        next(iter(loaders[0]))
        assert sorted(data.ids(chain(*loaders))) == list(range(80))


def test_global_generators_are_neither_read_nor_changed(make_splits):
    files = make_splits([40, 40])

    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = states()
    first, second = (first_ids(MultiTFRecordDataset(*files, None, 16), 80) for _ in range(2))
    assert first != second
    assert states() == before


def test_ranks_are_split_only_on_request(make_file, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    dataset, orders = TFRecordDataset(*make_file(40), shuffle_queue_size=16), []
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        orders.append(data.ids(copy.deepcopy(dataset)))
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(40))
    assert orders[0] != orders[1]


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("workers", [0, 2])
def test_ranks_without_a_seed_get_equal_disjoint_parts(make_splits, compression, workers):
    files = make_splits([31, 9], compression or "none", indexed=False)
    options = {"compression_type": compression, "infinite": False, "world_size": 2}
    first, second = (
        data.ids(loader(MultiTFRecordDataset(*files, None, 8, rank=rank, **options), workers))
        for rank in range(2)
    )
    assert len(first) == len(second)
    assert sorted(first + second) == list(range(40))


def test_a_repeat_for_equal_steps_is_announced(make_file):
    dataset = TFRecordDataset(*make_file(3), rank=1, world_size=2)
    with pytest.warns(UserWarning, match="repeats 1 of the records"):
        assert len(data.ids(dataset)) == 2


def test_a_rank_needs_a_world_size():
    with pytest.raises(ValueError, match="together"):
        TFRecordDataset("file", None, rank=0)


class BuildsInWorker(IterableDataset):
    def __init__(self, paths):
        self.paths = paths

    def __iter__(self):
        return iter(TFRecordDataset(*self.paths, shuffle_queue_size=8))


def test_datasets_that_workers_build_agree_on_the_split(make_file):
    batches = loader(BuildsInWorker(make_file(60)), 2, persistent_workers=True)
    first, second = data.ids(batches), data.ids(batches)
    assert sorted(first) == sorted(second) == list(range(60))
    assert first != second


class ReportsWarnings(BuildsInWorker):
    def __iter__(self):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            super().__iter__()
        return (str(each.message) for each in caught)


@pytest.mark.parametrize("indexed", [False, True])
def test_a_worker_that_builds_a_dataset_without_an_index_is_told_of_the_split(make_file, indexed):
    batches = list(loader(ReportsWarnings(make_file(4, indexed=indexed)), 2))
    assert ["only 1/2 of the records" in message for (message,) in batches] == (
        [] if indexed else [True, True]
    )


@pytest.mark.parametrize("indexed", [False, True])
def test_gzip_files_are_not_scanned(make_splits, monkeypatch, indexed):
    files = make_splits([5, 5], "gzip", indexed=indexed)
    monkeypatch.setattr(loading, "scan", lambda *_: pytest.fail("A file was scanned."))
    dataset = MultiTFRecordDataset(*files, compression_type="gzip", infinite=False)
    assert len(data.ids(dataset)) == 10


def test_each_pass_sees_the_files_and_attributes_as_they_are(tmp_path):
    dataset = TFRecordDataset(tmp_path / "later", None)
    data.write(dataset.data_path, [{"id": 1}])
    assert data.ids(dataset) == [1]
    data.write(dataset.data_path, [{"id": 2, "x": 0}, {"id": 3, "x": 0}])
    dataset.description, dataset.transform = ["x"], list
    assert list(dataset) == [["x"], ["x"]]


def test_a_dataset_pickles_in_the_middle_of_a_pass(make_splits):
    files = make_splits([9, 9])
    for dataset in (
        TFRecordDataset(files[0].format("00000"), None, shuffle_queue_size=4),
        MultiTFRecordDataset(*files, infinite=False),
    ):
        records = iter(dataset)
        next(records)
        twin = pickle.loads(pickle.dumps(dataset))
        assert data.ids(twin) == data.ids(dataset) != []


def test_an_iterator_goes_on_in_a_forked_child(make_file):
    records = iter(TFRecordDataset(*make_file(9000, "gzip", indexed=False)))
    next(records)
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(data.ids(records)))
    child.start()
    sender.close()
    assert receiver.recv() == data.ids(records) == list(range(1, 9000))
    child.join()


def test_abandoned_passes_leave_no_descriptor_or_thread(make_splits):
    dataset = MultiTFRecordDataset(*make_splits([5, 5, 5]))
    gc.collect()
    descriptors, threads = set(os.listdir("/dev/fd")), set(threading.enumerate())
    for _ in range(20):
        next(iter(dataset))
    # Those of earlier tests may end meanwhile.
    assert set(os.listdir("/dev/fd")) <= descriptors and set(threading.enumerate()) <= threads


def test_more_files_than_descriptors_can_be_mixed(make_splits):
    dataset = MultiTFRecordDataset(*make_splits([2] * 400, indexed=False), infinite=False)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 100, hard))
    try:
        assert sorted(data.ids(dataset)) == list(range(800))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.mark.parametrize(
    ("description", "flipped", "theirs", "ours"),
    [
        (["label"], False, KeyError, tfs.FeatureError),
        ({"id": "byte"}, False, TypeError, tfs.FeatureError),
        (None, True, RuntimeError, tfs.CorruptRecordError),
    ],
)
def test_errors_keep_both_types_through_a_worker(make_file, description, flipped, theirs, ours):
    path, _ = make_file(1)
    if flipped:
        data.flip(path, 14)
    batches = iter(loader(TFRecordDataset(path, None, description), 1))
    with pytest.raises(theirs, match="part-00000, record 0 at byte 0") as error:
        next(batches)
    assert isinstance(error.value, ours)
    assert list(batches) == []


def test_stopiteration_from_a_transform_is_not_the_end_of_the_data(tmp_path):
    dataset = TFRecordDataset(
        data.shards(tmp_path, [3])[0], None, transform=lambda _: next(iter(()))
    )
    with pytest.raises(RuntimeError, match="transform raised StopIteration"):
        list(dataset)
